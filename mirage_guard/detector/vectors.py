"""Small array helpers that the stages share."""

import numpy as np

from mirage_guard.encoders.base import Array as Array


def dots(rows: Array, vector: Array) -> Array:
    """`rows @ vector` without BLAS, whose threads would go on spinning on the encoder's cores."""
    products: Array = np.einsum("...d,d->...", rows, vector)
    return products


def softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    probabilities: Array = weights / weights.sum(axis=-1, keepdims=True)
    return probabilities


def normalized(vectors: Array) -> Array:
    units: Array = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
    return units


def blend(weights: Array, rows: Array) -> Array:
    """`weights @ rows` without BLAS, for the same reason as `dots`."""
    mixed: Array = np.einsum("r,rd->d", weights, rows)
    return mixed
