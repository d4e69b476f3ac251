"""Fit the fusion: a logistic model, then XGBoost trees on what it gets wrong."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mirage_guard.detector.fusion import Fusion
from mirage_guard.detector.vectors import Array

_DEPTH = 6
_TREES = 400
_BOOSTING = {
    "objective": "binary:logistic",
    "max_depth": _DEPTH,
    "eta": 0.06,
    "subsample": 0.8,
    "colsample_bytree": 0.5,
    "min_child_weight": 5,
    "max_bin": 64,
    "seed": 42,
}


def fit_fusion(
    names: Sequence[str], rows: Array, related: NDArray[np.bool_], weights: Array
) -> Fusion:
    import xgboost
    from sklearn.linear_model import LogisticRegression

    means, scales = rows.mean(axis=0), rows.std(axis=0) + 1e-6
    standard = (rows - means) / scales
    linear = LogisticRegression(alpha=1 / 0.3, max_iter=1000)
    linear.fit(standard, related, sample_weight=weights)
    data = xgboost.DMatrix(
        rows, related, weight=weights, base_margin=linear.decision_function(standard)
    )
    dumps = xgboost.train(_BOOSTING, data, _TREES).get_dump(with_stats=True, dump_format="json")

    fusion = Fusion(
        list(names),
        means.astype(np.float32),
        (linear.coef_[0] / scales).astype(np.float32),
        float(linear.intercept_[0]),
        split_features=np.zeros((_TREES, 2**_DEPTH - 1), dtype=np.int32),
        split_points=np.zeros((_TREES, 2**_DEPTH - 1), dtype=np.float32),
        node_values=np.zeros((_TREES, 2 ** (_DEPTH + 1) - 1), dtype=np.float32),
    )
    for tree, dump in enumerate(dumps):
        _copy_node(json.loads(dump), fusion, tree, 0)
    return fusion


def _copy_node(node: dict[str, Any], fusion: Fusion, tree: int, index: int) -> float:
    """Write a subtree in heap order, and return its mean value. An early leaf is repeated below."""
    value: float = node.get("leaf", 0.0)
    if index < fusion.split_features.shape[1]:
        children = [node, node]
        if "children" in node:
            children = sorted(node["children"], key=lambda child: child["nodeid"] != node["yes"])
            fusion.split_features[tree, index] = int(node["split"].removeprefix("f"))
            fusion.split_points[tree, index] = node["split_condition"]
        values = [
            _copy_node(c, fusion, tree, 2 * index + 1 + side) for side, c in enumerate(children)
        ]
        value = float(np.average(values, weights=[child["cover"] + 1e-9 for child in children]))
    fusion.node_values[tree, index] = value
    return value
