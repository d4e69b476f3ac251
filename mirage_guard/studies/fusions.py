"""The studies that refit the paper's classifier: fewer features, other models, unseen data."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from mirage_guard.errors import require
from mirage_guard.evaluation.metrics import Figure, auroc
from mirage_guard.studies import fitted
from mirage_guard.studies.blocks import Block, NotEnough, Row, Table
from mirage_guard.studies.data import RATE_COLUMNS, StudyData, Values
from mirage_guard.studies.fitted import LAYER_WISE, PAPER_LOCAL, SEED

_RESAMPLES = 1000

_CLASSIFIERS: dict[str, Callable[[], Any]] = {
    "XGBoost": fitted.xgboost,
    "LightGBM": lambda: require("lightgbm", "report").LGBMClassifier(
        **fitted.BOOSTING, subsample_freq=1, verbose=-1
    ),
    "gradient boosting": lambda: ensemble.GradientBoostingClassifier(
        n_estimators=200, max_depth=5, learning_rate=0.05, subsample=0.8, random_state=SEED
    ),
    "AdaBoost": lambda: ensemble.AdaBoostClassifier(
        DecisionTreeClassifier(max_depth=3), n_estimators=200, learning_rate=0.5, random_state=SEED
    ),
    "random forest": lambda: ensemble.RandomForestClassifier(300, max_depth=8, random_state=SEED),
}


def ablation(data: StudyData) -> Iterator[Block]:
    fitted.folds(data)

    def held_out(names: tuple[str, ...], voter: str | None = None) -> Values:
        return fitted.cross_validate(data, fitted.matrix(data, names, voter))

    additions: dict[str, tuple[str, ...]] = {f"+ {name}": (name,) for name in LAYER_WISE}
    additions |= {"+ routing": fitted.ROUTING, "+ stage 1": fitted.STAGE_ONE}
    names: tuple[str, ...] = ("final_cos",)
    steps = {"final_cos": held_out(names)}
    for step, added in additions.items():
        names += added
        steps[step] = held_out(names)
    if data.main_voter:
        steps["+ vlm_class"] = held_out(names, data.main_voter)
    yield _compared(data, "The paper's features, one step at a time", "features", steps)
    yield _layer_wise_gain(data)


def classifiers(data: StudyData) -> Iterator[Block]:
    rows = fitted.matrix(data, PAPER_LOCAL, data.main_voter)
    found = {name: fitted.cross_validate(data, rows, make) for name, make in _CLASSIFIERS.items()}
    yield _compared(data, f"On the paper's {rows.shape[1]} features", "classifier", found)


def leave_domain_out(data: StudyData) -> Iterator[Block]:
    if len(domains := data.groups("domain")) < 2:
        raise NotEnough("This needs records of two domains or more.")
    for voter in dict.fromkeys([None, data.main_voter]):
        rows, p_related = fitted.matrix(data, PAPER_LOCAL, voter), np.empty(len(data.records))
        for own in domains.values():
            model = fitted.xgboost()
            p_related[own] = fitted.predict(model, rows[~own], data.related[~own], rows[own])
        outcomes = data.decided_by(p_related)
        table: list[Row] = [{"left out": "(each in turn)"} | data.figures(outcomes)]
        for domain in domains:
            chosen = [o for o in outcomes if (o.record.domain or "(none)") == domain]
            table.append({"left out": domain} | data.figures(chosen))
        title = f"With {voter}" if voter else "Local stages only"
        yield Table(title, "The paper's XGBoost, fitted on the other domains.", table, RATE_COLUMNS)


def leave_vlm_out(data: StudyData) -> Iterator[Block]:
    if len(data.votes) < 2:
        raise NotEnough("This needs two models or more; recorded votes count as one.")
    rows = {voter: fitted.matrix(data, PAPER_LOCAL, voter) for voter in data.votes}
    found = {}
    for voter in rows:
        others = [own for name, own in rows.items() if name != voter]
        found[voter] = np.empty(len(data.records))
        for train, test in fitted.folds(data):
            seen = np.concatenate([own[train] for own in others])
            related = np.tile(data.related[train], len(others))
            found[voter][test] = fitted.predict(fitted.xgboost(), seen, related, rows[voter][test])
    yield _compared(data, "XGBoost, fitted on the other models' classes", "left out", found)


def _compared(data: StudyData, title: str, column: str, p_related: dict[str, Values]) -> Table:
    rows: list[Row] = [
        {column: name} | data.figures(data.decided_by(p)) for name, p in p_related.items()
    ]
    return Table(title, f"Cross-validated in {fitted.FOLDS} folds.", rows, RATE_COLUMNS)


def _layer_wise_gain(data: StudyData) -> Table:
    """`ias` is half `final_cos`. Trees may gain from a second copy; a linear model can't."""
    plain = {"features": "final_cos, then ias", "classifier": "none"}
    scores = data.features.column("final_cos"), data.features.column("ias")
    rows: list[Row] = [{**plain, **_gain(data.related, *scores)}]
    for name, every in (("the paper's", PAPER_LOCAL), ("ours", tuple(data.features.rows[0]))):
        fewer = [feature for feature in every if feature not in LAYER_WISE]
        for classifier, make in (("XGBoost", fitted.xgboost), ("logistic", _logistic)):
            before, after = (
                fitted.cross_validate(data, fitted.matrix(data, names), make)
                for names in (fewer, every)
            )
            gain = _gain(data.related, before, after)
            rows.append({"features": name, "classifier": classifier, **gain})
    note = "Local features, without and with the layer-wise four. Intervals are a paired bootstrap."
    return Table("What late, gain, slope and ias add", note, rows)


def _logistic() -> Any:
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))


def _gain(related: Values, before: Values, after: Values) -> Row:
    rng, count = np.random.default_rng(SEED), int(related.sum())
    classes = np.flatnonzero(related), np.flatnonzero(~related)
    # The first row is the records as they are; the rest are resamples.
    draws = np.hstack([np.vstack([c, rng.choice(c, (_RESAMPLES, len(c)))]) for c in classes])

    def aurocs(scores: Values) -> Values:
        figures = (auroc(row[:count], row[count:]) for row in scores[draws])
        return np.array([figure.value for figure in figures if figure])

    without, with_layers = aurocs(before), aurocs(after)
    gains = with_layers - without
    low, high = np.percentile(gains[1:], [2.5, 97.5]).tolist()
    return {
        "AUROC without": float(without[0]),
        "AUROC with": float(with_layers[0]),
        "gain": Figure(float(gains[0]), low, high, len(related)),
    }
