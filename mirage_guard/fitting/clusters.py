"""Summaries of many embeddings. A calibration keeps cluster means, and never the images."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from mirage_guard.detector.features.reference import Reference
from mirage_guard.detector.vectors import Array, normalized
from mirage_guard.fitting.samples import Sample

_MAX_PAIR_CLUSTERS = 1024


def cluster(points: Array, count: int) -> NDArray[np.int32]:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # repeats leave some clusters empty
        means = KMeans(count, init="random", n_init=1, max_iter=10, random_state=0).fit(points)
    labels: NDArray[np.int32] = means.labels_
    return labels


def cluster_means(points: Array, labels: NDArray[np.int32]) -> Array:
    _, dense, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    sums = np.zeros((len(sizes), points.shape[1]), dtype=np.float32)
    np.add.at(sums, dense, points)
    means: Array = (sums / sizes[:, None]).astype(np.float32)
    return means


class GoodPairs:
    """Clustered once, so that a reference without any given part of the data is cheap to make."""

    def __init__(self, samples: Sequence[Sample], base: Reference | None = None) -> None:
        good = [sample for sample in samples if sample.related and not sample.subject.is_general]
        best = [max(sample.frames, key=lambda frame: frame.paper["ias"]) for sample in good]
        self._good, self._base = good, base
        if good:
            self._sides = np.stack([e.text for e in best]), np.stack([e.image for e in best])
            points = np.hstack([normalized(side - side.mean(axis=0)) for side in self._sides])
            self._labels = cluster(points, min(_MAX_PAIR_CLUSTERS, (len(good) + 2) // 3))

    def reference(self, without: Callable[[Sample], bool] = lambda _: False) -> Reference | None:
        kept = np.array([not without(sample) for sample in self._good], dtype=bool)
        if not kept.any():
            return self._base
        texts, images = (cluster_means(side[kept], self._labels[kept]) for side in self._sides)
        if self._base:
            texts, images = np.r_[self._base.texts, texts], np.r_[self._base.images, images]
        return Reference(texts, images)
