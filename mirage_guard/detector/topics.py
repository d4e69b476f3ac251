"""Does the kind of image suit the kind of prompt? These features ignore an encoder's scale."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mirage_guard.detector.subject import SubjectHead
from mirage_guard.detector.vectors import Array, blend, dots, softmax

FAMILIES = ("scan", "page", "figure", "photo")
_SHARPNESS = 2.5


@dataclass(frozen=True)
class TopicModel:
    weights: Array
    """(centres, topics): from a text's nearness to the subject head's centres, to its topic."""
    captions: Array
    """(captions, dim): what the topics' images look like."""
    caption_topics: Array
    """(captions, topics), one-hot."""
    suits: Array
    """(topics, topics): 1 where a prompt of the row suits an image of the column."""
    kin: Array
    """The same, with whole families counted in."""
    families: Array
    """(topics, FAMILIES), one-hot."""
    prompts: Array
    """(prompts, dim): specific prompts on all topics, which show how an image scores by chance."""

    def of_text(self, nearness: Array) -> Array:
        shares = blend(nearness, self.weights).clip(1e-3) ** 2
        topics: Array = shares / shares.sum()
        return topics

    def of_image(self, image: Array) -> Array:
        cosines = dots(self.captions, image)
        return blend(softmax(_SHARPNESS * cosines / (cosines.std() + 1e-9)), self.caption_topics)


def topic_features(
    image: Array, text: Array, head: SubjectHead, model: TopicModel
) -> dict[str, float]:
    asked, shown = model.of_text(head.nearness(text)), model.of_image(image)
    cosine, others = float(dots(image, text)), dots(model.prompts, image)
    spread = float(others.std()) + 1e-9
    similar = np.argsort(dots(model.prompts - head.mean, text - head.mean))[-10:]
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
        shares = blend(topics, model.families)
        features |= {f"{side}_{name}": share for name, share in zip(FAMILIES, shares, strict=True)}
    return {name: float(value) for name, value in features.items()}
