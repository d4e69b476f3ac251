"""What one sentence assumes about an image: a kernel ridge regression on its embeddings."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mirage_guard.detector.vectors import Array, normalized
from mirage_guard.encoders.base import SentenceEmbeddings

_POOLED_WEIGHT = 0.6
_LINEAR_PENALTY = 0.5
_KERNEL_PENALTY = 0.15
_ESTIMATE_PENALTY = 0.1


@dataclass(frozen=True)
class Basis:
    """The regression's inputs: a sentence's centred embeddings, and its kernel with `centres`."""

    mean_pooled: Array
    mean_words: Array
    centres: Array

    @classmethod
    def centred_on(cls, sentences: SentenceEmbeddings) -> Basis:
        """Without `centres`, which the caller chooses from `points`."""
        return cls(sentences.pooled.mean(axis=0), sentences.words.mean(axis=0), np.zeros(0))

    def points(self, sentences: SentenceEmbeddings) -> Array:
        pooled = normalized(sentences.pooled - self.mean_pooled) * _POOLED_WEIGHT**0.5
        words = normalized(sentences.words - self.mean_words) * (1 - _POOLED_WEIGHT) ** 0.5
        return np.hstack([pooled, words])

    def expand(self, points: Array, cosines: Array) -> Array:
        """`cosines` are those of the points with the centres."""
        return np.hstack([points, np.ones_like(points[:, :1]), _kernel(cosines)])

    def equations(self, sentences: SentenceEmbeddings, targets: Array) -> tuple[Array, Array]:
        """The normal equations of these rows. Those of several sets of rows add up."""
        points = self.points(sentences)
        rows = self.expand(points, points @ self.centres.T)
        return rows.T @ rows, rows.T @ targets

    def solve(self, gram: Array, moments: Array) -> Array:
        count = len(self.centres)
        penalty = np.diag([_LINEAR_PENALTY] * (len(gram) - count) + [0.01] * count)
        penalty[-count:, -count:] += _KERNEL_PENALTY * _kernel(self.centres @ self.centres.T)
        return np.linalg.solve(gram + penalty, moments).astype(np.float32)


@dataclass(frozen=True)
class SentenceScore:
    strength: float
    """About 1 for a sentence that plainly names a subject, and -1 for one that names none."""
    topics: Array
    specificity: float
    """Near 0 if the sentence suits most images of its topic, near 1 if it suits only one."""


@dataclass(frozen=True)
class SentenceHead:
    basis: Basis
    weights: Array
    """Columns: one a topic, then general request, boilerplate and specificity."""
    families: Array
    """(topics, families), one-hot."""

    def score(self, sentences: SentenceEmbeddings) -> list[SentenceScore]:
        points = self.basis.points(sentences)
        # Not BLAS, so that no row depends on its batch and no thread competes with the encoder.
        return self._score(points, np.einsum("sd,cd->sc", points, self.basis.centres))

    def estimate_strengths(self, words: Array) -> Array:
        """Rough strengths, less a constant, from `SentenceEmbeddings.words` alone."""
        centres, weights = self._estimator
        cosines = np.einsum("sd,cd->sc", normalized(words - self.basis.mean_words), centres)
        strengths: Array = np.einsum("sc,c->s", _kernel(cosines), weights)
        return strengths

    @cached_property
    def _estimator(self) -> tuple[Array, Array]:
        """A kernel ridge regression from the centres' words to their strengths."""
        basis = self.basis
        pooled, words = map(normalized, np.hsplit(basis.centres, [len(basis.mean_pooled)]))
        points = basis.points(
            SentenceEmbeddings(basis.mean_pooled + pooled, basis.mean_words + words)
        )
        strengths = np.array([s.strength for s in self._score(points, points @ basis.centres.T)])
        gram = _kernel(words @ words.T) + _ESTIMATE_PENALTY * np.eye(len(words))
        return words, np.linalg.solve(gram, strengths - strengths.mean())

    def _score(self, points: Array, cosines: Array) -> list[SentenceScore]:
        rows = self.basis.expand(points, cosines)
        outputs = np.einsum("sf,fo->so", rows, self.weights)
        topics, subjectless = outputs[:, :-3], outputs[:, -3:-1]
        # Scores that peak on one topic or family count for more than scores spread over many.
        best_family = np.einsum("st,tf->sf", topics, self.families).max(axis=1)
        for_subject = topics.sum(axis=1) + best_family + topics.max(axis=1)
        against = subjectless.sum(axis=1) + 2 * subjectless.max(axis=1)
        strengths = (for_subject - against) / 3
        return list(
            map(SentenceScore, strengths.tolist(), topics, outputs[:, -1].tolist(), strict=True)
        )


def _kernel(cosines: Array) -> Array:
    similarity: Array = np.exp(2.5 * (cosines - 1))
    return similarity
