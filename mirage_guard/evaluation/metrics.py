"""The paper's figures and ours, each with a 95% interval."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mirage_guard.evaluation.records import IN_DOMAIN, OUT_OF_DOMAIN, Record
from mirage_guard.policy import Assessment, decide, wants_probe
from mirage_guard.verdict import Label, Verdict, Vote

PAPER_RECALL = 0.62
"""The related recall of the paper's recipe on our corpus: mirage rates compare at equal recall."""

_RESAMPLES = 1000
_Z = NormalDist().inv_cdf(0.975)
_LABELS = list(Label)

_Array = NDArray[Any]


@dataclass(frozen=True)
class Outcome:
    """What the guard made of one record."""

    record: Record
    local: Assessment
    verdict: Verdict
    probed: bool = False

    @classmethod
    def replayed(cls, record: Record, local: Assessment, vote: Label | None) -> Outcome:
        """Under default settings, had a probe got this vote."""
        probed = wants_probe(local, "auto")
        return cls(record, local, decide(local, Vote.of(vote if probed else None)), probed)


@dataclass(frozen=True)
class Figure:
    """A value and its 95% interval, over `count` records."""

    value: float
    low: float
    high: float
    count: int


type Metrics = dict[str, Figure | None]
"""A figure is None if there are no records to measure it on."""


def measure(outcomes: Sequence[Outcome], at_recall: float = PAPER_RECALL) -> Metrics:
    truth = np.array([_LABELS.index(o.record.label) for o in outcomes])
    said = np.array([_LABELS.index(o.verdict.label) for o in outcomes])
    scores = np.array([ranking_score(o.verdict) for o in outcomes])
    released = np.array([o.verdict.released for o in outcomes])
    probed = np.array([o.probed for o in outcomes])
    condition = np.array([o.record.condition for o in outcomes])
    related = truth == _LABELS.index(Label.RELATED)
    unrelated = truth == _LABELS.index(Label.UNRELATED)
    disputed = np.array([o.record.vote is Label.RELATED for o in outcomes])

    def mirages_at_recall(rows: _Array) -> float:
        return _mirage_rate_at(at_recall, scores[rows], related[rows])

    return {
        "wrong_refusals": proportion(~released[related]),
        "missed_mismatches": proportion(released[unrelated & ~disputed]),
        "probe_rate": proportion(probed[related]),
        "accuracy": proportion(truth == said),
        "macro_f1": _bootstrap(lambda rows: _macro_f1(truth[rows], said[rows]), len(outcomes)),
        "mirage_rate": proportion(released & ~related),
        "related_recall": proportion(released[related]),
        "mirage_rate_at_recall": _bootstrap(mirages_at_recall, len(outcomes)),
        "auroc": auroc(scores[related], scores[unrelated]),
        **{
            f"auroc_{name}": auroc(scores[related], scores[unrelated & (condition == name)])
            for name in (IN_DOMAIN, OUT_OF_DOMAIN)
        },
    }


def proportion(hits: _Array) -> Figure | None:
    """With Wilson's interval."""
    if not len(hits):
        return None
    return Figure(float(hits.mean()), *_wilson(float(hits.mean()), len(hits)), len(hits))


def auroc(related: _Array, unrelated: _Array) -> Figure | None:
    """With DeLong's interval."""
    m, n = len(related), len(unrelated)
    if not m or not n:
        return None
    placements = _share_below(related, unrelated), _share_below(unrelated, related)
    value = float(placements[0].mean())
    variance = sum(p.var(ddof=1) / len(p) for p in placements) if min(m, n) > 1 else 0.0
    margin = _Z * math.sqrt(variance)
    return _figure(value, value - margin, value + margin, m + n, evidence=min(m, n))


def _share_below(scores: _Array, others: _Array) -> _Array:
    """For each score, the share of `others` that are lower. A tie counts half."""
    others = np.sort(others)
    below: _Array = others.searchsorted(scores, "left") + others.searchsorted(scores, "right")
    return below / (2 * len(others))


def ranking_score(verdict: Verdict) -> float:
    """`p_related`. A verdict with no score ranks first or last, so no threshold changes it."""
    if verdict.label is Label.BLANK:
        return -1.0
    return float(verdict.released) if verdict.p_related is None else verdict.p_related


def _macro_f1(truth: _Array, said: _Array) -> float:
    """As scikit-learn's, which is too slow to resample."""
    right, actual, claimed = (
        np.bincount(labels, minlength=len(_LABELS))
        for labels in (truth[truth == said], truth, said)
    )
    present = actual + claimed > 0
    return float(np.mean(2 * right[present] / (actual + claimed)[present]))


def _mirage_rate_at(recall: float, scores: _Array, related: _Array) -> float:
    """At the highest threshold that releases at least that share of the related records."""
    if not related.any():
        return math.nan
    needed = max(1, math.ceil(round(recall * related.sum(), 9)))
    threshold = np.partition(scores[related], -needed)[-needed]
    return float(np.mean(~related & (scores >= max(threshold, 0.0))))


def _bootstrap(statistic: Callable[[_Array], float], count: int) -> Figure | None:
    value = statistic(np.arange(count))
    if math.isnan(value):
        return None
    rng = np.random.default_rng(42)
    values = [statistic(rng.integers(count, size=count)) for _ in range(_RESAMPLES)]
    low, high = np.nanpercentile(values, [2.5, 97.5])
    return _figure(value, float(low), float(high), count, evidence=count)


def _figure(value: float, low: float, high: float, count: int, *, evidence: int) -> Figure:
    if math.isclose(low, high):  # A few flawless records show no spread, yet prove little.
        low, high = _wilson(value, evidence)
    return Figure(value, max(0.0, min(low, value)), min(1.0, max(high, value)), count)


def _wilson(value: float, count: int) -> tuple[float, float]:
    hits = round(value * count)
    centre = hits + _Z**2 / 2
    margin = _Z * math.sqrt(hits * (count - hits) / count + _Z**2 / 4)
    low, high = ((centre + sign * margin) / (count + _Z**2) for sign in (-1, 1))
    return (low if hits > 0 else 0.0), (high if hits < count else 1.0)  # Exact, despite rounding.
