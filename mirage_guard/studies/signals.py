"""What the features look like, which of them count, and where the guard goes wrong."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from mirage_guard.detector.features import by_group
from mirage_guard.evaluation.metrics import Outcome, ranking_score
from mirage_guard.explain.render import clip
from mirage_guard.studies import fitted
from mirage_guard.studies.blocks import Block, Gallery, NotEnough, Plot, Points, Row, Table
from mirage_guard.studies.data import StudyData, Values
from mirage_guard.verdict import Label

_BINS = 30
_MISTAKES = 12


def by_layer(values: Values) -> Points:
    return list(enumerate(values.tolist(), start=1))


def alignment(data: StudyData) -> Iterator[Block]:
    if not data.records:
        raise NotEnough("Every record is blank.")
    conditions, ias = data.groups("condition"), data.features.column("ias")
    edges = np.histogram_bin_edges(ias, _BINS)

    def histogram(chosen: Values) -> Points:
        heights = np.histogram(ias[chosen], edges)[0] / chosen.sum()
        return list(zip(edges.repeat(2).tolist(), [0, *heights.repeat(2).tolist(), 0], strict=True))

    histograms = {name: histogram(chosen) for name, chosen in conditions.items()}
    yield Plot("ias", "Blank records are never encoded.", "ias", "share of records", histograms)
    curves = {n: by_layer(data.features.curves[c].mean(axis=0)) for n, c in conditions.items()}
    yield Plot("Layer curves", "The mean of each layer's best patches.", "layer", "cosine", curves)


def importance(data: StudyData) -> Iterator[Block]:
    effects: dict[str, float] = defaultdict(float)
    for outcome in data.outcomes:
        if outcome.local.rule:
            fusion = data.detector.scorer.fusion_for(outcome.verdict.features)
            for name, effect in by_group(fusion.contributions(outcome.verdict.features)).items():
                effects[name] += abs(effect)
    yield _ranked("The guard", "By how far each group of features moves the score.", effects)

    fitted.folds(data)
    rows = fitted.matrix(data, fitted.PAPER_LOCAL, data.main_voter)
    gains = fitted.xgboost().fit(rows, data.related).feature_importances_.tolist()
    names = (*fitted.PAPER_LOCAL, "vlm_class")
    note = "By mean gain, fitted on all records."
    yield _ranked("The paper's XGBoost", note, dict(zip(names, gains, strict=False)))


def mistakes(data: StudyData) -> Iterator[Block]:
    ranked = sorted(enumerate(data.outcomes), key=lambda item: ranking_score(item[1].verdict))
    refused = [
        _mistake(index, o)
        for index, o in ranked
        if o.record.label is Label.RELATED and not o.verdict.released
    ]
    missed = [
        _mistake(index, o)
        for index, o in reversed(ranked)
        if o.verdict.released and Label.RELATED not in (o.record.label, o.record.vote)
    ]
    for title, rows in (("Wrongly refused", refused), ("Wrongly released", missed)):
        yield Gallery(title, f"{len(rows):,} in all; the most confident first.", rows[:_MISTAKES])


def _ranked(title: str, note: str, weights: dict[str, float]) -> Table:
    total = sum(weights.values()) or 1.0
    names = sorted(weights, key=lambda name: -weights[name])
    rows: list[Row] = [{"feature": name, "share": weights[name] / total} for name in names]
    return Table(title, note, rows, shares=("share",), bars="share")


def _mistake(index: int, outcome: Outcome) -> Row:
    record, verdict = outcome.record, outcome.verdict
    return {
        "record": index,
        "line": record.line or index + 1,
        "question": clip(record.question, 200),
        "condition": record.condition,
        "reason": verdict.reason.value,
        "p_related": verdict.p_related,
    }
