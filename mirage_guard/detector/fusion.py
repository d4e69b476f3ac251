"""Stage 5: from features to the log-odds that a pair is related.

A linear model carries over to unfamiliar images; small boosted trees correct it. The trees are
fitted by XGBoost and kept as plain arrays, which no library's version can make unreadable.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mirage_guard.detector.vectors import Array
from mirage_guard.errors import CalibrationError


@dataclass(frozen=True)
class Fusion:
    """Each tree is complete, in heap order: node n has the children 2n + 1 and 2n + 2."""

    names: list[str]
    means: Array
    weights: Array
    bias: float
    split_features: NDArray[np.int32]
    split_points: Array
    node_values: Array

    def score(self, features: Mapping[str, float]) -> float:
        return self.baseline + sum(self.contributions(features).values())

    @property
    def baseline(self) -> float:
        """The score of an average pair."""
        return self.bias + float(self.node_values[:, 0].sum())

    def contributions(self, features: Mapping[str, float]) -> dict[str, float]:
        """What each feature adds to `baseline`. A split is credited with the change it makes."""
        if unknown := [name for name in self.names if name not in features]:
            raise CalibrationError(f"The calibration needs an unknown feature, '{unknown[0]}'.")
        row = np.array([features[name] for name in self.names], dtype=np.float32)
        parts = (self.weights * (row - self.means)).astype(np.float64)
        trees = np.arange(len(self.node_values))
        node = np.zeros_like(trees)
        for _ in range(self.split_features.shape[1].bit_length()):
            feature = self.split_features[trees, node]
            child = 2 * node + 1 + (row[feature] >= self.split_points[trees, node])
            np.add.at(
                parts, feature, self.node_values[trees, child] - self.node_values[trees, node]
            )
            node = child
        return dict(zip(self.names, parts.tolist(), strict=True))
