"""How a pair compares with known-good pairs. A cosine alone means little: its scale depends on
both the question and the image."""

from dataclasses import dataclass
from functools import cached_property
from math import log

import numpy as np

from mirage_guard.detector.features.feature import (
    GOOD_PAIRS,
    IMAGE_KIND,
    LIKENESS,
    OTHER_IMAGES,
    OTHER_QUESTIONS,
    QUESTION_KIND,
    Feature,
)
from mirage_guard.detector.vectors import Array, blend, dots, normalized, softmax

_TOP = 8
_NEAR = 20


@dataclass(frozen=True)
class Reference:
    """Prototypes (clusters, dim): the mean text and mean image of each cluster of good pairs."""

    texts: Array
    images: Array

    @cached_property
    def centred_texts(self) -> tuple[Array, Array]:
        return _centred(self.texts)

    @cached_property
    def centred_images(self) -> tuple[Array, Array]:
        return _centred(self.images)

    @cached_property
    def regression(self) -> Array:
        """Kernel ridge weights that predict the centred image from the text."""
        (_, texts), (_, images) = self.centred_texts, self.centred_images
        gram = _kernel(texts @ texts.T) + 0.4 * np.eye(len(texts), dtype=np.float32)
        return np.linalg.solve(gram, images)


class Neighbours:
    """What the reference features share: one pair against every prototype."""

    def __init__(self, image: Array, text: Array, reference: Reference) -> None:
        self.image, self.text, self.cosine = image, text, float(dots(image, text))
        mean_image, images = reference.centred_images
        mean_text, texts = reference.centred_texts
        self.centred_image = normalized(image - mean_image)
        # How similar each prototype is to this image, and to this text.
        self.image_similarity = dots(images, self.centred_image)
        self.text_similarity = dots(texts, normalized(text - mean_text))
        self.near_images = np.argsort(self.image_similarity)[-_NEAR:]
        self.near_texts = np.argsort(self.text_similarity)[-_NEAR:]
        # The pair's cosine with its image, or its text, replaced by each prototype's.
        self.other_images = dots(reference.images, text)
        self.other_texts = dots(reference.texts, image)
        # Similarity-weighted means of the prototypes, and what they leave unexplained.
        self.usual_image = blend(softmax(15 * self.image_similarity), reference.images)
        self.usual_text = blend(softmax(15 * self.text_similarity), reference.texts)
        self.residuals = image - self.usual_image, text - self.usual_text
        self.expected = blend(_kernel(self.text_similarity), reference.regression)

    def z_score(self, others: Array) -> float:
        return float((self.cosine - others.mean()) / (others.std() + 1e-9))

    def margin(self, others: Array) -> float:
        return float(self.cosine - others.mean())

    def mutual_information(self, sharpness: float) -> float:
        """Pointwise, of the text and the image, with the cluster as their common cause."""
        by_text = softmax(2 * sharpness * self.text_similarity)
        by_image = softmax(sharpness * self.image_similarity)
        return log(dots(by_text, by_image) * len(by_text) + 0.02)


REFERENCE_FEATURES: list[Feature[Neighbours]] = [
    Feature("images_z", OTHER_IMAGES, lambda n: n.z_score(n.other_images)),
    Feature("images_spread", QUESTION_KIND, lambda n: n.other_images.std()),
    Feature("images_top_margin", OTHER_IMAGES, lambda n: n.margin(_top(n.other_images))),
    Feature("images_near_margin", OTHER_IMAGES, lambda n: n.margin(n.other_images[n.near_images])),
    Feature("images_near_spread", QUESTION_KIND, lambda n: n.other_images[n.near_images].std()),
    Feature("images_familiarity", IMAGE_KIND, lambda n: n.image_similarity[n.near_images].mean()),
    Feature("texts_z", OTHER_QUESTIONS, lambda n: n.z_score(n.other_texts)),
    Feature("texts_spread", IMAGE_KIND, lambda n: n.other_texts.std()),
    Feature("texts_top_margin", OTHER_QUESTIONS, lambda n: n.margin(_top(n.other_texts))),
    Feature("texts_near_margin", OTHER_QUESTIONS, lambda n: n.margin(n.other_texts[n.near_texts])),
    Feature("texts_near_spread", IMAGE_KIND, lambda n: n.other_texts[n.near_texts].std()),
    Feature("texts_familiarity", QUESTION_KIND, lambda n: n.text_similarity[n.near_texts].mean()),
    Feature("together_broadly", GOOD_PAIRS, lambda n: n.mutual_information(5)),
    Feature("together_closely", GOOD_PAIRS, lambda n: n.mutual_information(10)),
    Feature("expected_match", GOOD_PAIRS, lambda n: dots(n.expected, n.centred_image)),
    Feature("expected_cos", GOOD_PAIRS, lambda n: dots(normalized(n.expected), n.centred_image)),
    Feature("expected_strength", QUESTION_KIND, lambda n: np.linalg.norm(n.expected)),
    Feature("particular_match", LIKENESS, lambda n: dots(*n.residuals)),
    Feature("particular_cos", LIKENESS, lambda n: dots(*map(normalized, n.residuals))),
    Feature("usual_match", GOOD_PAIRS, lambda n: dots(n.usual_image, n.usual_text)),
    Feature("usual_image_match", GOOD_PAIRS, lambda n: dots(n.usual_image, n.text)),
    Feature("usual_text_match", GOOD_PAIRS, lambda n: dots(n.image, n.usual_text)),
]


def _centred(rows: Array) -> tuple[Array, Array]:
    """The mean row, and each row's unit direction from it."""
    mean = rows.mean(axis=0)
    return mean, normalized(rows - mean)


def _top(cosines: Array) -> Array:
    return np.sort(cosines)[-_TOP:]


def _kernel(cosines: Array) -> Array:
    return np.exp(2 * (cosines - 1))
