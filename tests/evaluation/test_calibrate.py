import json

import numpy as np
import pytest
import xgboost
from safetensors.numpy import save_file
from sklearn.linear_model import LogisticRegression

from mirage_guard import Detector, Label
from mirage_guard.detector import calibration_file
from mirage_guard.errors import CalibrationError
from mirage_guard.evaluation import Record, calibrate, evaluate, four_conditions
from mirage_guard.fitting import boosting, prompt_trainer
from mirage_guard.fitting import calibrate as calibrating
from mirage_guard.fitting.calibrate import _writable
from mirage_guard.fitting.thresholds import vote_weights
from mirage_guard.testing import FakeVLM
from training.drawn import draw_samples


@pytest.fixture(scope="module")
def samples():
    return [
        Record((drawing.image,), question, domain=drawing.topic)
        for drawing in draw_samples(24, seed=7)
        for question in drawing.questions[:2]
    ]


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def test_known_good_pairs_are_enough_and_thin_data_is_said_to_be(
    detector, samples, cache, tmp_path
):
    report = calibrate(samples, tmp_path / "mine", encoder="fast", cache=cache)
    mine = Detector(calibration=report.path)

    assert (
        mine.check(samples[0].images, samples[0].question).calibration_id == report.calibration_id
    )
    assert report.method == "adapted"
    assert "thin" in report.warnings[0]
    assert report.held_out["wrong_refusals"] <= 0.15
    assert report.shipped["missed_mismatches"] is None
    assert len(mine.scorer.calibration.reference.texts) > len(
        detector.scorer.calibration.reference.texts
    )
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["method"] == "adapted"


@pytest.mark.parametrize(
    "backend", [FakeVLM(vote="related"), FakeVLM(vote="unrelated"), lambda images, prompt: "Eh?"]
)
def test_a_useless_backend_ends_up_ignored(detector, samples, cache, tmp_path, backend):
    records = four_conditions(samples)
    report = calibrate(records, tmp_path / "mine", encoder="fast", backend=backend, cache=cache)
    mine = Detector(calibration=report.path)

    with_backend = evaluate(records, detector=mine, backend=backend, cache=cache)

    assert set(report.vote_weights.values()) == {0}
    assert with_backend.overall == evaluate(records, detector=mine, cache=cache).overall


def test_too_few_mismatches_leave_the_probe_as_it_was(detector, samples, cache, tmp_path):
    backend = FakeVLM(vote="related")
    report = calibrate(samples, tmp_path / "mine", encoder="fast", backend=backend, cache=cache)
    rule = Detector(calibration=report.path).scorer.rule

    assert (rule.vote_weights, rule.is_measured) == (detector.scorer.rule.vote_weights, False)
    assert any("not weighed" in warning for warning in report.warnings)
    assert not backend.calls


def test_votes_are_weighed_by_how_well_they_tell_the_labels_apart():
    def votes(label, right, wrong, condition=""):
        other = Label.UNRELATED if label is Label.RELATED else Label.RELATED
        cast = [label] * right + [other] * wrong
        return [Record((), "q", label=label, vote=vote, condition=condition) for vote in cast]

    good = votes(Label.RELATED, 950, 50) + votes(Label.UNRELATED, 900, 100)
    expected = {"related": np.log(0.95 / 0.1), "unrelated": np.log(0.05 / 0.9), "blank": 0}
    assert vote_weights(good) == pytest.approx(expected, abs=0.03)
    assert vote_weights(good + votes(Label.UNRELATED, 100, 400, "in_domain")) == vote_weights(good)


def test_another_encoder_gets_a_fusion_of_its_own(
    tiny_open_clip, samples, cache, tmp_path, monkeypatch
):
    monkeypatch.setattr(calibrating, "_ENOUGH_FOR_A_NEW_FIT", 20)
    monkeypatch.setattr(prompt_trainer, "_CENTRES", 64)
    # Labels that random weights can learn: one question is always good, and another never.
    records = [
        Record(sample.images, f"Read the {word} on receipt {number}", label=label)
        for number, sample in enumerate(samples)
        for word, label in (("total", Label.RELATED), ("lung x-ray", Label.UNRELATED))
    ]
    report = calibrate(records, tmp_path / "mine", encoder=tiny_open_clip, cache=cache)

    assert report.method == "refitted"
    assert report.held_out["auroc"] > report.shipped["auroc"]
    mine = Detector(tiny_open_clip, calibration=report.path)
    assert "ias" in mine.scorer.calibration.fusion.names
    with pytest.raises(CalibrationError, match="other weights"):
        Detector(calibration=report.path).load()


def test_some_other_file_is_never_overwritten(samples, tmp_path):
    (path := tmp_path / "pairs.jsonl").write_text("precious")
    with pytest.raises(CalibrationError, match="not a calibration"):
        calibrate(samples, path)
    assert path.read_text() == "precious"


@pytest.mark.parametrize(
    "damage", [lambda d: d[:200], lambda d: d[:-9] + b"?" * 9, lambda d: bytes(len(d))]
)
def test_a_damaged_calibration_may_be_replaced_but_not_a_models_weights(tmp_path, damage):
    (path := tmp_path / "mine").write_bytes(damage(calibration_file.PORTABLE.read_bytes()))
    with pytest.raises(CalibrationError, match="calibrate again"):
        calibration_file.read_calibration(path)
    assert _writable(path) == path
    save_file({"weight": np.ones(3)}, path, {"format": "pt"})
    with pytest.raises(CalibrationError, match="not a calibration"):
        _writable(path)


def test_the_exported_fusion_scores_as_its_libraries_do():
    random = np.random.default_rng(0)
    rows = random.normal(size=(600, 4)).astype(np.float32)
    related = rows[:, 0] * rows[:, 1] + rows[:, 2] > 0
    fusion = boosting.fit_fusion(list("abcd"), rows, related, np.ones(600))

    standard = (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-6)
    margin = LogisticRegression(alpha=1 / 0.3).fit(standard, related).decision_function(standard)
    data = xgboost.DMatrix(rows, related, base_margin=margin)
    expected = xgboost.train(boosting._BOOSTING, data, boosting._TREES).predict(
        data, output_margin=True
    )
    scores = [fusion.score(dict(zip("abcd", row, strict=True))) for row in rows]
    assert scores == pytest.approx(expected, abs=1e-3)
