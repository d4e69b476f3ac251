"""What one sentence assumes about an image: a ridge regression on how the encoder reads it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mirage_guard.detector.vectors import Array, normalized

_MEANING_SHARE = 0.6
_LINEAR_PENALTY = 0.5
_KERNEL_PENALTY = 0.15


@dataclass(frozen=True)
class Sentences:
    """One row a sentence. The mean of its tokens' vectors keeps words that pooling drops."""

    meanings: Array
    words: Array


@dataclass(frozen=True)
class Basis:
    """Describes a sentence by its place among the examples, and by its nearness to `centres`."""

    mean_meaning: Array
    mean_words: Array
    centres: Array

    def points(self, sentences: Sentences) -> Array:
        meanings = normalized(sentences.meanings - self.mean_meaning) * _MEANING_SHARE**0.5
        words = normalized(sentences.words - self.mean_words) * (1 - _MEANING_SHARE) ** 0.5
        return np.hstack([meanings, words])

    def expand(self, points: Array, cosines: Array) -> Array:
        """`cosines` are those of the points with the centres."""
        return np.hstack([points, np.ones_like(points[:, :1]), _nearness(cosines)])

    def equations(self, sentences: Sentences, targets: Array) -> tuple[Array, Array]:
        """The normal equations of these rows. Those of several sets of rows add up."""
        points = self.points(sentences)
        rows = self.expand(points, points @ self.centres.T)
        return rows.T @ rows, rows.T @ targets

    def solve(self, gram: Array, moments: Array) -> Array:
        count = len(self.centres)
        penalty = np.diag([_LINEAR_PENALTY] * (len(gram) - count) + [0.01] * count)
        penalty[-count:, -count:] += _KERNEL_PENALTY * _nearness(self.centres @ self.centres.T)
        return np.linalg.solve(gram + penalty, moments).astype(np.float32)


@dataclass(frozen=True)
class Reading:
    """One row a sentence."""

    strength: Array
    """About 1 for a sentence that plainly names a subject, and -1 for one that names none."""
    topics: Array
    specificity: Array
    """Near 0 if the sentence suits most images of its topic, near 1 if it suits only one."""


@dataclass(frozen=True)
class SentenceHead:
    basis: Basis
    weights: Array
    """Columns: one a topic, then general request, boilerplate and specificity."""
    families: Array
    """(topics, families), one-hot."""

    def read(self, sentences: Sentences) -> Reading:
        points = self.basis.points(sentences)
        # Not BLAS, so that no row depends on its batch and no thread competes with the encoder.
        rows = self.basis.expand(points, np.einsum("sd,cd->sc", points, self.basis.centres))
        outputs = np.einsum("sf,fo->so", rows, self.weights)
        topics, nothing = outputs[:, :-3], outputs[:, -3:-1]
        # A real subject is about something: scores spread thinly over many topics count for less.
        best_family = np.einsum("st,tf->sf", topics, self.families).max(axis=1)
        for_subject = topics.sum(axis=1) + best_family + topics.max(axis=1)
        against = nothing.sum(axis=1) + 2 * nothing.max(axis=1)
        return Reading((for_subject - against) / 3, topics, outputs[:, -1])


def _nearness(cosines: Array) -> Array:
    nearness: Array = np.exp(2.5 * (cosines - 1))
    return nearness
