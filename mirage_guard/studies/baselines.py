"""The guard beside the paper's detectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from mirage_guard.evaluation.metrics import Outcome, _score, auroc
from mirage_guard.studies import fitted
from mirage_guard.studies.blocks import Block, NotEnough, Plot, Points, Row, Table
from mirage_guard.studies.trial import SHARE_COLUMNS, Trial, Values
from mirage_guard.verdict import Label

OURS = "mirage_guard"


def baselines(trial: Trial) -> Iterator[Block]:
    note = (
        f"Baselines are cross-validated on these records, in {fitted.FOLDS} folds; the guard is "
        "not fitted here. Stage 1 refuses blanks for all. "
        f"Equal recall is {trial.evaluation.at_recall:.0%}."
    )
    yield _table(trial, "Local stages only", note, None)
    for voter in trial.votes:
        votes = trial.votes_of(voter)
        readable = sum(vote is not None for vote in votes)
        note = (
            f"{readable:,} of {len(votes):,} records have a readable class. Without one, VLM only "
            "releases. The rule releases what TC-LIA passes and the class does not refuse. "
            "The guard asks only when unsure."
        )
        if votes == [record.vote for record in trial.records]:
            note += " These votes define missed mismatches, so they never miss one themselves."
        yield _table(trial, f"With {voter}", note, voter)


def trade_off(trial: Trial) -> Iterator[Block]:
    if not trial.related.any():
        raise NotEnough("There are no related records.")
    for voter in dict.fromkeys([None, trial.main_voter]):
        detectors = _detectors(trial, voter)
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


def domains(trial: Trial) -> Iterator[Block]:
    scores = {"cosine": trial.features.column("final_cos"), "ias": trial.features.column("ias")}
    with suppress(NotEnough):
        scores["XGBoost"] = fitted.cross_validate(trial, fitted.matrix(trial, fitted.PAPER_LOCAL))
    local = [trial.outcomes[place].local for place in trial.features.places]
    scores[OURS] = np.array([_score(found.verdict) for found in local])
    groups = trial.groups("domain")
    groups = {"(all)": np.ones(len(local), bool)} | (groups if len(groups) > 1 else {})
    for condition, swapped in trial.groups("condition").items():
        if (unrelated := swapped & ~trial.related).any():
            rows: list[Row] = [
                {"domain": domain}
                | {n: auroc(s[own & trial.related], s[own & unrelated]) for n, s in scores.items()}
                for domain, own in groups.items()
            ]
            yield Table(f"Related against {condition}", "Local stages only.", rows)


def _table(trial: Trial, title: str, note: str, voter: str | None) -> Table:
    rows: list[Row] = [
        {"detector": name} | trial.figures(outcomes, probes=voter is not None)
        for name, outcomes in _detectors(trial, voter).items()
    ]
    try:
        fitted.folds(trial)
    except NotEnough as why:
        note += f" {why}"
    return Table(title, note, rows, SHARE_COLUMNS)


def _detectors(trial: Trial, voter: str | None) -> dict[str, list[Outcome]]:
    p_related: dict[str, Values] = {}
    if voter:
        allowed = np.array([vote in (None, Label.RELATED) for vote in trial.votes_of(voter)], float)
        p_related["VLM only"] = allowed
    with suppress(NotEnough):
        tc_lia = fitted.thresholded(trial, "ias", by="domain")
        if voter:
            p_related["rule"] = tc_lia * allowed
        else:
            p_related |= {"cosine only": fitted.thresholded(trial, "final_cos")}
            p_related |= {"TC-LIA only": tc_lia}
        rows = fitted.matrix(trial, fitted.PAPER_LOCAL, voter)
        p_related[f"XGBoost, {rows.shape[1]} features"] = fitted.cross_validate(trial, rows)
    rivals = {name: trial.decided_by(p, probed=bool(voter)) for name, p in p_related.items()}
    return {OURS: trial.guarded(voter), **rivals}


def _errors(outcomes: Sequence[Outcome]) -> tuple[float, float]:
    related = np.array([o.record.label is Label.RELATED for o in outcomes])
    released = np.array([o.verdict.released for o in outcomes])
    return float(np.mean(~released[related])), float(np.mean(released & ~related))


def _frontier(outcomes: Sequence[Outcome]) -> Points:
    related = np.array([o.record.label is Label.RELATED for o in outcomes])
    scores = np.array([_score(o.verdict) for o in outcomes])
    good, bad = np.sort(scores[related]), np.sort(scores[~related])
    cuts = np.unique(np.r_[0, good[good >= 0], np.inf])
    refusals = np.searchsorted(good, cuts) / len(good)
    mirages = (len(bad) - np.searchsorted(bad, cuts)) / len(outcomes)
    return list(zip(refusals.tolist(), mirages.tolist(), strict=True))
