"""How a feature is declared. `explain` and reports sum contributions by group."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import SupportsFloat

QUESTION_KIND = "The kind of question"
IMAGE_KIND = "The kind of image"
LIKENESS = "Overall likeness"
LAYERS = "Patches, layer by layer"
TOPICS = "Topics agree"
OTHER_IMAGES = "Fit beside other images"
OTHER_QUESTIONS = "Fit beside other questions"
GOOD_PAIRS = "Like known good pairs"
SECOND_LOOK = "The second look"
OTHER = "Other"


@dataclass(frozen=True)
class Feature[Inputs]:
    """Saved calibrations refer to a feature by `name`: never rename one or change its formula."""

    name: str
    group: str
    compute: Callable[[Inputs], SupportsFloat]


def compute[Inputs](features: Iterable[Feature[Inputs]], inputs: Inputs) -> dict[str, float]:
    return {feature.name: float(feature.compute(inputs)) for feature in features}
