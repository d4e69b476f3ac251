import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from mirage_guard import Label, Reason, Verdict
from mirage_guard.evaluation import Outcome, Record
from mirage_guard.evaluation.metrics import auroc, measure, proportion
from mirage_guard.policy import Assessment


def outcome(truth, said, p_related, probed=False, **record):
    verdict = Verdict(Label(said), Reason.FORCED, "", p_related)
    return Outcome(Record((), "?", label=truth, **record), Assessment(verdict), verdict, probed)


OUTCOMES = [
    outcome("related", "related", None),
    outcome("related", "related", 0.9),
    outcome("related", "related", 0.6, probed=True),
    outcome("related", "unrelated", 0.3),
    outcome("unrelated", "related", 0.95, condition="in_domain", vote="related"),
    outcome("unrelated", "related", 0.7, condition="in_domain", vote="unrelated"),
    outcome("unrelated", "unrelated", 0.1, probed=True, condition="out_of_domain"),
    outcome("blank", "blank", 0.0),
]


def test_each_figure_follows_its_definition():
    truth, said = zip(*((o.record.label, o.verdict.label) for o in OUTCOMES), strict=True)
    figures = measure(OUTCOMES, at_recall=0.5)
    assert {name: figure.value for name, figure in figures.items()} == pytest.approx(
        {
            "wrong_refusals": 1 / 4,
            "missed_mismatches": 1 / 2,
            "probe_rate": 1 / 4,
            "accuracy": 5 / 8,
            "macro_f1": f1_score(truth, said, average="macro"),
            "mirage_rate": 2 / 8,
            "related_recall": 3 / 4,
            "mirage_rate_at_recall": 1 / 8,
            "auroc": 7 / 12,
            "auroc_in_domain": 3 / 8,
            "auroc_out_of_domain": 1,
        }
    )
    assert all(0 <= f.low <= f.value <= f.high <= 1 and f.low < f.high for f in figures.values())
    assert figures == measure(OUTCOMES, at_recall=0.5)


def test_a_blank_verdict_is_refused_at_every_threshold():
    outcomes = [outcome("related", "blank", 0.0), outcome("blank", "blank", 0.0)]
    assert measure(outcomes, at_recall=1)["mirage_rate_at_recall"].value == 0


def test_a_figure_without_records_is_none():
    measured = {name for name, figure in measure(OUTCOMES[-1:]).items() if figure}
    assert measured == {"accuracy", "macro_f1", "mirage_rate"}


def test_wilsons_interval():
    figure = proportion(np.arange(10) < 1)
    assert (figure.low, figure.high) == pytest.approx((0.0179, 0.4042), abs=1e-4)


def test_auroc_with_ties_is_scikit_learns():
    rng = np.random.default_rng(0)
    related, unrelated = rng.integers(2, 8, 50), rng.integers(0, 6, 70)
    expected = roc_auc_score(np.arange(120) < 50, np.concatenate([related, unrelated]))
    assert auroc(related, unrelated).value == pytest.approx(expected)


def test_the_auroc_interval_covers_the_truth_95_times_in_100():
    rng, truth = np.random.default_rng(0), 0.76025  # Unit normals, one apart.
    figures = [auroc(rng.normal(1, 1, 100), rng.normal(0, 1, 200)) for _ in range(1000)]
    assert 0.92 < np.mean([figure.low < truth < figure.high for figure in figures]) < 0.98
