"""The paper's classifiers and thresholds, cross-validated on the records."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.metrics import roc_curve
from sklearn.model_selection import StratifiedGroupKFold
from xgboost import XGBClassifier

from mirage_guard.evaluation.tables import word
from mirage_guard.policy import VLM_CLASS
from mirage_guard.studies.blocks import NotEnough
from mirage_guard.studies.data import StudyData, Values

SEED = 42
FOLDS = 5

LAYER_WISE = ("late", "gain", "slope", "ias")
ROUTING = ("p_medical", "p_natural", "domain")
STAGE_ONE = ("is_blank", "grey_std")
PAPER_LOCAL = ("final_cos", *LAYER_WISE, *ROUTING, *STAGE_ONE)
"""With `vlm_class`, these are the paper's eleven."""

BOOSTING: dict[str, Any] = {
    "n_estimators": 300,
    "max_depth": 6,
    "learning_rate": 0.05,
    "subsample": 0.8,
    "colsample_bytree": 0.8,
    "random_state": SEED,
    "n_jobs": 1,  # The same result on any machine, and no slower on data this small.
}

_NO_CLASS = len(VLM_CLASS)

type Split = tuple[Values, Values]


def xgboost() -> Any:
    return XGBClassifier(**BOOSTING, eval_metric="logloss")


def folds(data: StudyData) -> list[Split]:
    """Stratified. A question's records stay in one fold; with few questions, an image's do."""
    if "folds" not in data.memo:
        if min(data.related.sum(), (~data.related).sum()) < FOLDS:
            raise NotEnough(f"Fitting needs {FOLDS} related and {FOLDS} unrelated records.")
        groups = _numbered(word(record.question) for record in data.records)
        if groups.max() + 1 < FOLDS:
            groups = _numbered(record.image_names for record in data.records)
        if groups.max() + 1 < FOLDS:
            raise NotEnough(f"Fitting needs {FOLDS} different questions or images.")
        splitter = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=SEED)
        splits = splitter.split(groups, data.related, groups)
        data.memo["folds"] = [(train, test) for train, test in splits if len(test)]
    found: list[Split] = data.memo["folds"]
    return found


def matrix(data: StudyData, names: Sequence[str], voter: str | None = None) -> Values:
    columns = [data.features.column(name) for name in names]
    if voter is not None:
        votes = data.votes_of(voter)
        columns.append(np.array([VLM_CLASS[vote] if vote else _NO_CLASS for vote in votes]))
    return np.column_stack(columns)


def predict(model: Any, rows: Values, related: Values, unseen: Values) -> Values:
    if len(set(related)) < 2:
        raise NotEnough("Some part of the records to fit on has only one label.")
    p_related: Values = model.fit(rows, related).predict_proba(unseen)[:, 1]
    return p_related


def cross_validate(data: StudyData, rows: Values, model: Callable[[], Any] = xgboost) -> Values:
    """Each record's `p_related`, from a model that did not see its fold."""
    key = rows.tobytes(), model
    if key not in data.memo:
        held_out = np.empty(len(rows))
        for train, test in folds(data):
            held_out[test] = predict(model(), rows[train], data.related[train], rows[test])
        data.memo[key] = held_out
    p_related: Values = data.memo[key]
    return p_related


def thresholded(data: StudyData, name: str, *, by: str | None = None) -> Values:
    """One feature against its most accurate threshold, or one threshold for each value of `by`."""
    values = data.features.column(name).astype(np.float64)
    groups = data.features.column(by) if by else np.zeros(len(values))
    margins = np.empty(len(values))
    for train, test in folds(data):
        for group in np.unique(groups[test]):
            peers, chosen = train[groups[train] == group], test[groups[test] == group]
            peers = peers if len(set(data.related[peers])) == 2 else train
            margins[chosen] = values[chosen] - _best_threshold(values[peers], data.related[peers])
    p_related: Values = expit(margins)
    return p_related


def _best_threshold(values: Values, related: Values) -> float:
    if len(set(related)) < 2:
        raise NotEnough("Some part of the records to fit on has only one label.")
    passed_wrongly, passed_rightly, cuts = roc_curve(related, values, drop_intermediate=False)
    best = np.argmax(passed_rightly * related.sum() - passed_wrongly * (~related).sum())
    # Halfway to the next value down. The first cut is infinite, and the last has no next.
    return float(cuts[max(best, 1) : best + 2].mean())


def _numbered(keys: Iterable[object]) -> Values:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
