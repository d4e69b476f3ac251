"""The guard beside the paper's detectors."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from mirage_guard.evaluation.metrics import Outcome, auroc, ranking_score
from mirage_guard.studies import fitted
from mirage_guard.studies.blocks import Block, NotEnough, Plot, Points, Row, Table
from mirage_guard.studies.data import RATE_COLUMNS, StudyData, Values
from mirage_guard.verdict import Label

OURS = "mirage_guard"


def baselines(data: StudyData) -> Iterator[Block]:
    note = (
        f"Baselines are cross-validated on these records, in {fitted.FOLDS} folds; the guard is "
        "not fitted here. Stage 1 refuses blanks for all. "
        f"Equal recall is {data.evaluation.at_recall:.0%}."
    )
    yield _table(data, "Local stages only", note, None)
    for voter in data.votes:
        votes = data.votes_of(voter)
        readable = sum(vote is not None for vote in votes)
        note = (
            f"{readable:,} of {len(votes):,} records have a readable class. Without one, VLM only "
            "releases. The rule releases what TC-LIA passes and the class does not refuse. "
            "The guard asks only when unsure."
        )
        if votes == [record.vote for record in data.records]:
            note += " These votes define missed mismatches, so they never miss one themselves."
        yield _table(data, f"With {voter}", note, voter)


def trade_off(data: StudyData) -> Iterator[Block]:
    if not data.related.any():
        raise NotEnough("There are no related records.")
    for voter in dict.fromkeys([None, data.main_voter]):
        detectors = _detectors(data, voter)
        series = {name: _frontier(outcomes) for name, outcomes in detectors.items()}
        series[f"{OURS} as set"] = [_errors(detectors[OURS])]
        yield Plot(
            f"With {voter}" if voter else "Local stages only",
            "Over all thresholds. Lower is better.",
            "wrong refusals",
            "mirage rate",
            series,
            shares=True,
        )


def domains(data: StudyData) -> Iterator[Block]:
    scores = {"cosine": data.features.column("final_cos"), "ias": data.features.column("ias")}
    with suppress(NotEnough):
        scores["XGBoost"] = fitted.cross_validate(data, fitted.matrix(data, fitted.PAPER_LOCAL))
    local = [data.outcomes[index].local for index in data.features.indexes]
    scores[OURS] = np.array([ranking_score(found.verdict) for found in local])
    groups = data.groups("domain")
    groups = {"(all)": np.ones(len(local), bool)} | (groups if len(groups) > 1 else {})
    for condition, swapped in data.groups("condition").items():
        if (unrelated := swapped & ~data.related).any():
            rows: list[Row] = [
                {"domain": domain}
                | {n: auroc(s[own & data.related], s[own & unrelated]) for n, s in scores.items()}
                for domain, own in groups.items()
            ]
            yield Table(f"Related against {condition}", "Local stages only.", rows)


def _table(data: StudyData, title: str, note: str, voter: str | None) -> Table:
    rows: list[Row] = [
        {"detector": name} | data.figures(outcomes, probes=voter is not None)
        for name, outcomes in _detectors(data, voter).items()
    ]
    try:
        fitted.folds(data)
    except NotEnough as why:
        note += f" {why}"
    return Table(title, note, rows, RATE_COLUMNS)


def _detectors(data: StudyData, voter: str | None) -> dict[str, list[Outcome]]:
    p_related: dict[str, Values] = {}
    if voter:
        allowed = np.array([vote in (None, Label.RELATED) for vote in data.votes_of(voter)], float)
        p_related["VLM only"] = allowed
    with suppress(NotEnough):
        tc_lia = fitted.thresholded(data, "ias", by="domain")
        if voter:
            p_related["rule"] = tc_lia * allowed
        else:
            p_related |= {"cosine only": fitted.thresholded(data, "final_cos")}
            p_related |= {"TC-LIA only": tc_lia}
        rows = fitted.matrix(data, fitted.PAPER_LOCAL, voter)
        p_related[f"XGBoost, {rows.shape[1]} features"] = fitted.cross_validate(data, rows)
    others = {name: data.decided_by(p, probed=bool(voter)) for name, p in p_related.items()}
    return {OURS: data.guarded(voter), **others}


def _errors(outcomes: Sequence[Outcome]) -> tuple[float, float]:
    related = np.array([o.record.label is Label.RELATED for o in outcomes])
    released = np.array([o.verdict.released for o in outcomes])
    return float(np.mean(~released[related])), float(np.mean(released & ~related))


def _frontier(outcomes: Sequence[Outcome]) -> Points:
    related = np.array([o.record.label is Label.RELATED for o in outcomes])
    scores = np.array([ranking_score(o.verdict) for o in outcomes])
    good, bad = np.sort(scores[related]), np.sort(scores[~related])
    cuts = np.unique(np.r_[0, good[good >= 0], np.inf])
    refusals = np.searchsorted(good, cuts) / len(good)
    mirages = (len(bad) - np.searchsorted(bad, cuts)) / len(outcomes)
    return list(zip(refusals.tolist(), mirages.tolist(), strict=True))
