from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import ortho_group
from sklearn.metrics import roc_auc_score

from mirage_guard import REFUSAL
from mirage_guard.evaluation import Evaluation
from mirage_guard.evaluation.cache import DiskCache
from mirage_guard.evaluation.report import Backend
from mirage_guard.studies import baselines, encoders, fitted, fusions, replies, signals
from mirage_guard.studies.blocks import NotEnough
from mirage_guard.testing import FakeVLM
from tests.report.made_up import column, study_data


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    monkeypatch.setitem(fitted.BOOSTING, "n_estimators", 20)
    monkeypatch.setitem(fitted.BOOSTING, "min_child_samples", 2)
    monkeypatch.setitem(fitted.BOOSTING, "verbosity", 0)


def test_a_questions_records_share_a_fold():
    data = study_data()
    questions = np.array([record.question for record in data.records])
    splits = fitted.folds(data)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(40))
    assert not any(set(questions[train]) & set(questions[test]) for train, test in splits)


def test_one_prompt_for_all_records_can_still_be_fitted():
    data = study_data()
    alike = [replace(o, record=replace(o.record, question="Total?")) for o in data.outcomes]
    assert len(fitted.folds(replace(data, evaluation=Evaluation(tuple(alike))))) == 5


def test_noise_is_not_memorised():
    data = study_data(signal=None, questions=100)
    held_out = fitted.cross_validate(data, fitted.matrix(data, fitted.PAPER_LOCAL))
    assert 0.35 < roc_auc_score(data.related, held_out) < 0.65


def test_tc_lia_has_a_threshold_for_each_routed_domain():
    data = study_data("ias")
    for row in data.features.rows:
        row["ias"] += 5 * row["domain"]
    assert np.array_equal(fitted.thresholded(data, "ias", by="domain") >= 0.5, data.related)
    assert not np.array_equal(fitted.thresholded(data, "ias") >= 0.5, data.related)


def test_baselines_use_their_own_evidence():
    local, right, silent = baselines.baselines(study_data("final_cos", voters=["right", "silent"]))
    accuracy = column(local, "accuracy")
    assert accuracy["cosine only"] == accuracy["XGBoost, 10 features"] == 1
    assert accuracy["TC-LIA only"] < 0.8
    assert accuracy["mirage_guard"] == 58 / 60
    assert column(right, "accuracy")["mirage_guard"] == column(right, "accuracy")["VLM only"] == 1
    assert column(right, "probe rate") == {
        "mirage_guard": 1 / 20,
        "VLM only": 1,
        "rule": 1,
        "XGBoost, 11 features": 1,
    }
    assert column(silent, "mirage rate")["VLM only"] == 20 / 60
    assert column(silent, "accuracy")["rule"] == accuracy["TC-LIA only"]


def test_too_few_records_leave_out_only_what_is_fitted():
    (table,) = baselines.baselines(study_data(questions=3))
    assert list(column(table, "accuracy")) == ["mirage_guard"]
    assert "Fitting needs 5 related" in table.note


def test_the_trade_off_runs_over_every_threshold():
    (plot,) = baselines.trade_off(study_data())
    assert plot.series["mirage_guard"] == [(0, 20 / 60), (0, 1 / 60), (1 / 20, 0), (1, 0)]
    assert plot.series["mirage_guard as set"] == [(1 / 20, 1 / 60)]


def test_auroc_is_given_for_each_domain():
    (table,) = baselines.domains(study_data())
    assert column(table, "mirage_guard") == {"(all)": pytest.approx(399 / 400), "a": 1, "b": 1}


def test_each_histogram_adds_up_to_one():
    histograms, curves = signals.alignment(study_data())
    assert list(histograms.series) == list(curves.series) == ["related", "in_domain"]
    assert sum(y for _, y in histograms.series["related"]) / 2 == pytest.approx(1)


def test_the_mistakes_are_the_wrong_verdicts():
    refused, released = signals.mistakes(study_data())
    assert [(row["question"], row["record"]) for row in refused.rows] == [("q0", 0)]
    assert [(row["question"], row["record"]) for row in released.rows] == [("q1", 4)]


def test_the_ablation_finds_the_feature_that_matters():
    steps, layers = fusions.ablation(study_data("slope"))
    auroc = column(steps, "AUROC")
    assert auroc["+ gain"] < 0.75 and auroc["+ slope"] == 1
    unfitted, *fitted_rows = layers.rows
    assert unfitted["gain"].low < 0 < unfitted["gain"].high
    for row in fitted_rows:
        assert row["gain"].value == pytest.approx(1 - row["AUROC without"])
        assert 0 < row["gain"].low < row["gain"].value < row["gain"].high


@pytest.mark.parametrize(("signal", "low", "high"), [("final_cos", 0.99, 1), (None, 0.25, 0.75)])
def test_all_five_classifiers_learn_a_signal_and_not_noise(monkeypatch, signal, low, high):
    monkeypatch.setattr(fitted, "FOLDS", 2)
    (table,) = fusions.classifiers(study_data(signal, questions=60))
    assert [low <= auroc <= high for auroc in column(table, "AUROC").values()] == [True] * 5


def test_a_domain_left_out_is_not_learnt_from():
    data = study_data(questions=40)
    for row in data.features.rows:
        row["final_cos"] = abs(row["final_cos"] - row["domain"])  # The two domains disagree.
    (table,) = fusions.leave_domain_out(data)
    assert column(table, "AUROC") == {"(each in turn)": 0, "a": 0, "b": 0}


@pytest.mark.parametrize(("other", "auroc"), [("twin", 1), ("contrary", 0)])
def test_a_vlm_left_out_is_not_learnt_from(other, auroc):
    (table,) = fusions.leave_vlm_out(study_data(signal=None, voters=["right", other]))
    assert column(table, "AUROC") == {"right": auroc, other: auroc}


def test_one_vlm_is_not_enough_to_leave_one_out():
    with pytest.raises(NotEnough, match="two models"):
        list(fusions.leave_vlm_out(study_data(voters=["right"])))


@pytest.mark.parametrize("compare", [encoders.linear_cka, encoders.rsa])
def test_similarity_ignores_rotation_and_scale(compare):
    first, other = np.random.default_rng(0).normal(size=(2, 80, 6))
    assert compare(first, 3 * first @ ortho_group.rvs(6, random_state=0)) == pytest.approx(1)
    assert abs(compare(first, other)) < 0.2


@pytest.mark.parametrize(
    ("judgement", "unguarded", "guarded", "unreadable"),
    [("**No.**", 40 / 60, 1 / 60, 0), ("Yes, it does.", 0, 0, 0), ("Nothing", 0, 0, 40)],
)
def test_the_judge_decides_what_is_a_mirage(judgement, unguarded, guarded, unreadable):
    backends, judge = {"silent": Backend(FakeVLM("A van."))}, Backend(FakeVLM(judgement))
    (table,) = replies.mirages(study_data(voters=["silent"], backends=backends, judge=judge))
    (row,) = table.rows
    assert (row["unguarded"].value, row["guarded"].value) == (unguarded, guarded)
    assert row["judge unreadable"] == unreadable
    assert '"A van."' in judge.client.calls[0].prompt


def test_replies_are_asked_for_once(tmp_path):
    vlm = FakeVLM("No")
    for _ in range(2):
        more = {"backends": {"silent": Backend(vlm)}, "replies": DiskCache(tmp_path)}
        list(replies.mirages(study_data(questions=2, voters=["silent"], **more)))
        assert [call.prompt[:7] for call in vlm.calls] == ["q0", "q1", "A model"]


def test_answers_are_scored_with_and_without_the_guard(monkeypatch):
    bert = SimpleNamespace(score=lambda texts, _: (None, None, np.ones(len(texts))))
    monkeypatch.setattr(replies, "_load_bert", lambda device: bert)
    data = study_data(voters=["silent"], backends={"silent": Backend(FakeVLM("A red van"))})
    (table,) = replies.answers(data)
    for name in ("BLEU", "ROUGE-L"):
        scores = [row[name] for row in table.rows]
        assert scores == pytest.approx([1, 19 / 20, 0, 39 / 40], abs=0.01)
    chinese = replies.TextScorers(None).means(["左肺", ""], [["左肺"], ["右肺"]])
    assert chinese == pytest.approx({"BLEU": 0.5, "ROUGE-L": 0.5, "BERTScore": 0.5})


@pytest.mark.slow
def test_bertscore_prefers_the_closer_text():
    scorers = replies.TextScorers("cpu")
    same, close, far = (
        scorers.means([text], [replies.REFUSALS])["BERTScore"]
        for text in (REFUSAL, "I can't tell from the picture.", "$252.50")
    )
    assert same == pytest.approx(1, abs=1e-4) and same > close > far
