"""From the scores of a request's frames to the request's. Serving and fitting share this."""

import math
from collections.abc import Mapping

_FRAMES_LOOKED_AT = 4
_LARGEST_DROP = 0.6
"""Times the log of the number of frames. Chosen on train pairs: less lets more mismatches pass."""


def averaged[Key](scores: Mapping[Key, float]) -> dict[Key, float]:
    """The scores, all lowered so that the best is the log of the frames' mean odds.

    Those are the odds that one of the frames is related. The best frame's own would grow by
    chance with every frame added. The drop is capped, or unrelated frames would sink a related one.
    """
    best = max(scores.values())
    drop = -math.log(sum(math.exp(score - best) for score in scores.values()) / len(scores))
    drop = min(drop, _LARGEST_DROP * math.log(len(scores)))
    return {key: score - drop for key, score in scores.items()}


def most_promising[Key](scores: Mapping[Key, float]) -> list[Key]:
    """The frames that get a second look, which is too slow for every page of a long file."""
    return sorted(scores, key=lambda key: -scores[key])[:_FRAMES_LOOKED_AT]


def refined[Key](first: Mapping[Key, float], second: Mapping[Key, float]) -> dict[Key, float]:
    """A frame that was passed over can't outrank those that got the second look."""
    best = max(second.values())
    return {**second, **{key: min(first[key], best) for key in first if key not in second}}
