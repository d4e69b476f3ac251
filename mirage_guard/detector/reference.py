"""How a pair compares with known-good pairs. A cosine alone means little: its scale depends on
both the question and the image."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mirage_guard.detector.vectors import Array, blend, dots, normalized, softmax

_TOP = 8
_NEAR = 20


@dataclass(frozen=True)
class Reference:
    """Row by row, the mean text and the mean image of a cluster of known-good pairs."""

    texts: Array
    images: Array

    @cached_property
    def text_side(self) -> _Side:
        return _Side(self.texts)

    @cached_property
    def image_side(self) -> _Side:
        return _Side(self.images)

    @cached_property
    def regression(self) -> Array:
        """Kernel ridge weights from a text to the direction of the image that it expects."""
        texts = self.text_side.directions
        gram = _kernel(texts @ texts.T) + 0.4 * np.eye(len(texts), dtype=np.float32)
        return np.linalg.solve(gram, self.image_side.directions)


class _Side:
    def __init__(self, rows: Array) -> None:
        self.mean = rows.mean(axis=0)
        self.directions = normalized(rows - self.mean)

    def direction(self, vector: Array) -> Array:
        return normalized(vector - self.mean)


def reference_features(image: Array, text: Array, reference: Reference) -> dict[str, float]:
    cosine = float(dots(image, text))
    direction = reference.image_side.direction(image)
    like_image = dots(reference.image_side.directions, direction)
    like_text = dots(reference.text_side.directions, reference.text_side.direction(text))

    usual_image = blend(softmax(15 * like_image), reference.images)
    usual_text = blend(softmax(15 * like_text), reference.texts)
    expected = blend(_kernel(like_text), reference.regression)
    features: dict[str, Any] = {
        **_rivals("images", cosine, dots(reference.images, text), like_image),
        **_rivals("texts", cosine, dots(reference.texts, image), like_text),
        # Do such texts go with such images?
        "together_broadly": _together(10 * like_text, 5 * like_image),
        "together_closely": _together(20 * like_text, 10 * like_image),
        "expected_match": dots(expected, direction),
        "expected_cos": dots(normalized(expected), direction),
        "expected_strength": np.linalg.norm(expected),
        # What is left of each side after its neighbours is what is particular to this pair.
        "particular_match": dots(image - usual_image, text - usual_text),
        "particular_cos": dots(normalized(image - usual_image), normalized(text - usual_text)),
        "usual_match": dots(usual_image, usual_text),
        "usual_image_match": dots(usual_image, text),
        "usual_text_match": dots(image, usual_text),
    }
    return {name: float(value) for name, value in features.items()}


def _rivals(kind: str, cosine: float, rivals: Array, likeness: Array) -> dict[str, float]:
    """The pair's cosine against those that one side gets with the other side's rivals."""
    nearest = np.argsort(likeness)[-_NEAR:]
    return {
        f"{kind}_z": float((cosine - rivals.mean()) / (rivals.std() + 1e-9)),
        f"{kind}_spread": float(rivals.std()),
        f"{kind}_top_margin": float(cosine - np.sort(rivals)[-_TOP:].mean()),
        f"{kind}_near_margin": float(cosine - rivals[nearest].mean()),
        f"{kind}_near_spread": float(rivals[nearest].std()),
        f"{kind}_familiarity": float(likeness[nearest].mean()),
    }


def _kernel(cosines: Array) -> Array:
    return np.exp(2 * (cosines - 1))


def _together(text_logits: Array, image_logits: Array) -> float:
    """Pointwise mutual information, with the clusters as the shared cause."""
    overlap = dots(softmax(text_logits), softmax(image_logits))
    return math.log(overlap * len(text_logits) + 0.02)
