"""Does the kind of image suit the kind of prompt? These features ignore an encoder's scale."""

from math import log

import numpy as np

from mirage_guard.detector.features.feature import (
    IMAGE_KIND,
    OTHER_QUESTIONS,
    QUESTION_KIND,
    TOPICS,
    Feature,
)
from mirage_guard.detector.prompt.examples import FAMILIES
from mirage_guard.detector.prompt.model import PromptModel
from mirage_guard.detector.prompt.subject import Subject
from mirage_guard.detector.vectors import Array, blend, dots

_COMMON_FAMILIES = ("scan", "page", "figure", "photo")
"""The families with enough training images to get features of their own."""
_TOP = 10


class TopicMatch:
    """What the topic features share. `asked` and `shown` are probabilities over the topics."""

    def __init__(self, image: Array, text: Array, asked: Array, model: PromptModel) -> None:
        self.asked, self.shown = asked, model.image_topics(image)
        self.model, self.cosine = model, float(dots(image, text))
        # The image's cosines with the example prompts, those most like the text, and the captions.
        self.prompts = dots(model.prompts, image)
        similarity = dots(model.prompts, text - model.prompts.mean(axis=0))
        self.near_prompts = self.prompts[np.argsort(similarity)[-_TOP:]]
        self.captions = dots(model.captions, image)

    def agreement(self, suits: Array) -> float:
        return log(blend(self.asked, suits) @ self.shown + 0.01)

    def margin(self, baseline: float | np.floating) -> float:
        """The pair's cosine above `baseline`, in standard deviations of the prompts' cosines."""
        return float((self.cosine - baseline) / (float(self.prompts.std()) + 1e-9))

    def family(self, topics: Array, name: str) -> float:
        return float(blend(topics, self.model.head.families)[FAMILIES.index(name)])


def _asks(family: str) -> Feature[TopicMatch]:
    return Feature(f"asks_{family}", QUESTION_KIND, lambda m: m.family(m.asked, family))


def _shows(family: str) -> Feature[TopicMatch]:
    return Feature(f"shows_{family}", IMAGE_KIND, lambda m: m.family(m.shown, family))


SUBJECT_FEATURES: list[Feature[Subject]] = [
    Feature("subject", QUESTION_KIND, lambda s: s.strength),
    Feature("specificity", QUESTION_KIND, lambda s: s.specificity),
    Feature("log_passages", QUESTION_KIND, lambda s: log(len(s.passages) or 1)),
]

TOPIC_FEATURES: list[Feature[TopicMatch]] = [
    Feature("topic_same", TOPICS, lambda m: log(m.asked @ m.shown + 0.003)),
    Feature("topic_suits", TOPICS, lambda m: m.agreement(m.model.suits)),
    Feature("topic_kin", TOPICS, lambda m: m.agreement(m.model.suits_family)),
    Feature("topic_certainty", QUESTION_KIND, lambda m: m.asked.max()),
    Feature("prompt_z", OTHER_QUESTIONS, lambda m: m.margin(m.prompts.mean())),
    Feature(
        "prompt_top_margin", OTHER_QUESTIONS, lambda m: m.margin(np.sort(m.prompts)[-_TOP:].mean())
    ),
    Feature("prompt_near_margin", OTHER_QUESTIONS, lambda m: m.margin(m.near_prompts.mean())),
    Feature("caption_margin", OTHER_QUESTIONS, lambda m: m.margin(m.captions.max())),
    *map(_asks, _COMMON_FAMILIES),
    *map(_shows, _COMMON_FAMILIES),
]
