import json
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import xgboost
from safetensors.numpy import save_file
from sklearn.linear_model import LogisticRegression

from mirage_guard import Detector, Label
from mirage_guard.detector import calibration_file
from mirage_guard.errors import ArgumentTypeError, CalibrationError, UsageError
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


def test_a_repeated_pair_counts_once(samples, cache, tmp_path):
    once, often = (
        calibrate(samples[:2] * count, tmp_path / "mine", encoder="fast", cache=cache)
        for count in (1, 60)
    )
    assert often.calibration_id == once.calibration_id
    assert "it has 2 of the 100" in often.warnings[0]
    assert "118 records are left out" in often.warnings[1]


def test_general_prompts_do_not_push_the_refusals_onto_other_questions(
    detector, samples, cache, tmp_path
):
    general = [replace(sample, question="Describe this image.") for sample in samples]
    report = calibrate(general, tmp_path / "mine", encoder="fast", cache=cache)
    release = Detector(calibration=report.path).scorer.rule.release
    assert release == pytest.approx(detector.scorer.rule.release, abs=0.05)


def test_empty_vote_cells_do_not_weigh_on_the_backend(detector, samples, cache, tmp_path):
    def weights(good, bad):
        records = [replace(s, vote="related" if n < good else None) for n, s in enumerate(samples)]
        records += [
            Record(s.images, f"Is rib {n % 2} broken?", None, "unrelated", vote="unrelated")
            for n, s in enumerate(samples[:bad])
        ]
        return calibrate(records, tmp_path / "mine", encoder="fast", cache=cache).vote_weights

    assert weights(1, 30) == detector.scorer.calibration.vote_weights
    found = weights(30, 30)
    assert found["related"] == -found["unrelated"] > 3


@pytest.mark.parametrize(("images", "is_tried"), [(24, True), (1, False)])
def test_a_refit_is_tried_only_with_both_labels_outside_each_fold(
    samples, cache, tmp_path, monkeypatch, images, is_tried
):
    def check_folds(encoded, *args, **kwargs):
        for fold in range(8):
            assert {s.related for s in encoded if s.question_fold != fold} == {True, False}
        raise StopIteration

    monkeypatch.setattr(calibrating, "_ENOUGH_FOR_A_NEW_FIT", 5)
    monkeypatch.setattr(calibrating, "PromptTrainer", lambda *args: None)
    monkeypatch.setattr(calibrating, "FromScratch", check_folds)
    # One prompt for many images, or many prompts for one.
    records = [
        Record(s.images, f"Is item {n // images} on this receipt?", None, list(Label)[n % 2])
        for n, s in enumerate((samples[::2][:images] * 24)[:24])
    ]
    with pytest.raises(StopIteration) if is_tried else nullcontext():
        calibrate(records, tmp_path / "mine", encoder="fast", cache=cache)


def test_bad_arguments_fail_before_any_work(tmp_path, monkeypatch):
    def read_only(dir):
        raise PermissionError(13, "Permission denied")

    with pytest.raises(ArgumentTypeError, match="not str"):
        calibrate("absent.csv", tmp_path / "mine", backend="openai")
    with pytest.raises(UsageError, match="no split"):
        calibrate([Record("absent.png", "Total?")], tmp_path / "mine", split="train")
    monkeypatch.setattr("tempfile.TemporaryFile", read_only)
    with pytest.raises(CalibrationError, match="Permission denied"):
        calibrate("absent.csv", tmp_path / "mine")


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
