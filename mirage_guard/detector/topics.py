"""Does the kind of image suit the kind of prompt? These features ignore an encoder's scale."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mirage_guard.detector.vectors import Array, blend, dots, softmax

FAMILIES = ("scan", "clinical", "page", "figure", "screen", "photo", "art")
_WELL_KNOWN = ("scan", "page", "figure", "photo")
"""The families that the fusion has seen enough images of to treat each in its own way."""
_SHARPNESS = 2.5


@dataclass(frozen=True)
class TopicModel:
    captions: Array
    """(captions, dim): what the topics' images look like."""
    caption_topics: Array
    """(captions, topics), one-hot."""
    suits: Array
    """(topics, topics): 1 where a prompt of the row suits an image of the column."""
    kin: Array
    """The same, with whole families counted in."""
    prompts: Array
    """(prompts, dim): specific prompts on all topics, which show how an image scores by chance."""

    def of_image(self, image: Array) -> Array:
        cosines = dots(self.captions, image)
        return blend(softmax(_SHARPNESS * cosines / (cosines.std() + 1e-9)), self.caption_topics)


def topic_features(
    image: Array, text: Array, asked: Array, model: TopicModel, families: Array
) -> dict[str, float]:
    """`asked` is the text's share of each topic."""
    shown = model.of_image(image)
    cosine, others = float(dots(image, text)), dots(model.prompts, image)
    spread = float(others.std()) + 1e-9
    similar = np.argsort(dots(model.prompts, text - model.prompts.mean(axis=0)))[-10:]
    features = {
        "topic_same": math.log(asked @ shown + 0.003),
        "topic_suits": math.log(blend(asked, model.suits) @ shown + 0.01),
        "topic_kin": math.log(blend(asked, model.kin) @ shown + 0.01),
        "topic_certainty": asked.max(),
        "prompt_z": (cosine - others.mean()) / spread,
        "prompt_top_margin": (cosine - np.sort(others)[-10:].mean()) / spread,
        "prompt_near_margin": (cosine - others[similar].mean()) / spread,
        "caption_margin": (cosine - dots(model.captions, image).max()) / spread,
    }
    for side, topics in (("asks", asked), ("shows", shown)):
        shares = blend(topics, families)
        features |= {f"{side}_{name}": shares[FAMILIES.index(name)] for name in _WELL_KNOWN}
    return {name: float(value) for name, value in features.items()}
