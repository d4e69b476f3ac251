import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from mirage_guard import Detector, Reason
from mirage_guard.detector import calibration_file
from mirage_guard.detector.calibration_file import read_calibration, write_calibration
from mirage_guard.detector.features import second_look_features
from mirage_guard.detector.features.second_look import ReadoutScore
from mirage_guard.detector.frames import averaged, most_promising, refined
from mirage_guard.detector.prompt.subject import Subject
from mirage_guard.encoders import presets
from mirage_guard.encoders.vlm_runner import GREY
from mirage_guard.errors import CalibrationError, EncoderError
from mirage_guard.evaluation import Record, calibrate, evaluate
from mirage_guard.explain import explain

UNSURE = "What breed is the dog on the lawn?"


@pytest.fixture
def detector(default_detector):
    return default_detector


def test_only_a_pair_that_the_first_look_leaves_unsure_gets_the_second(detector, drawings):
    fast, questions = Detector("fast"), [UNSURE, "What is the total on this receipt?", "Any tax?"]
    pairs = [(drawings[kind], q) for kind in ("receipt", "invoice") for q in questions]
    looked = []
    for pair in pairs:
        first, final = fast.check(*pair), detector.check(*pair)
        score = math.log(first.p_related / (1 - first.p_related))
        looked.append("second_look" in final.features)
        assert "second_look" not in first.features
        assert looked[-1] == (score < detector.scorer.calibration.sure_above)
        assert (final.p_related != first.p_related) == looked[-1]
    assert set(looked) == {True, False}


def test_fast_shares_the_encoder_and_has_thresholds_of_its_own(detector):
    fast = Detector("fast").scorer
    assert (fast.runner, fast.vlm) == (detector.scorer.runner, None)
    assert fast.rule.release != detector.scorer.rule.release


@pytest.mark.parametrize(
    "question", ["Could you tell me something about this lady?", "Which season was it there?"]
)
def test_a_prompt_that_assumes_something_slight_is_judged(detector, drawings, question):
    assert detector.check(drawings["table"], question).reason is Reason.LOCAL_MISMATCH


@pytest.mark.parametrize("question", ["Any tax?", "Wrist broken?", "which breed"])
def test_a_very_short_question_keeps_its_subject(detector, drawings, question):
    assert detector.check(drawings["slide"], question).reason is not Reason.GENERAL_PROMPT


@pytest.mark.parametrize(
    ("text", "names_subject"),
    [
        ("Estimate what it would cost to replace the furniture and fittings.", True),
        ("Flag any quarter in which the two series move in opposite directions.", True),
        ("Suggest three hashtags and keep the tone light.", False),
        ("Decide whether the upload is fit to publish, and give one reason.", False),
    ],
)
def test_the_second_look_tells_a_task_from_a_general_prompt(detector, text, names_subject):
    (states,) = detector.scorer.vlm.read_against_grey([(GREY, text)])
    score = detector.scorer.calibration.second_look.readout.score(states)
    assert (score.subject > 0) == names_subject


def test_expect_is_a_subject_to_the_second_look_whatever_its_words():
    read_as_general = ReadoutScore(whole=0.0, by_token=0.0, subject=-8.0)
    plain, declared = (
        second_look_features(read_as_general, Subject(("anything",), (0,), declared))
        for declared in (False, True)
    )
    assert plain["second_look_subject"] < 0 < declared["second_look_subject"]


def test_many_unrelated_images_are_refused_and_only_a_few_get_the_second_look(
    detector, drawings, monkeypatch
):
    vlm, looked_at = detector.scorer.vlm, []
    read = vlm.read_against_grey
    monkeypatch.setattr(vlm, "read_against_grey", lambda p: looked_at.extend(p) or read(p))
    verdict = detector.check(list(drawings.values()), UNSURE)
    assert [image.label for image in verdict.images] == ["unrelated"] * 12
    assert (verdict.released, len(looked_at)) == (False, 4)


def test_more_frames_do_not_raise_a_score_by_chance():
    assert averaged({"only": 1.5}) == {"only": 1.5}
    assert max(averaged(dict.fromkeys(range(40), -1.0)).values()) == pytest.approx(-1.0)
    assert averaged({0: 0.0, 1: -math.log(2)})[0] == pytest.approx(math.log(0.75))


def test_unrelated_frames_do_not_sink_a_related_one(detector):
    scorer = detector.scorer
    typical = float(np.median(scorer.calibration.second_look.related_scores))
    one_in_forty = averaged({0: typical} | dict.fromkeys(range(1, 40), -30.0))
    assert scorer.rule.release < one_in_forty[0] < typical


def test_a_frame_that_was_passed_over_never_decides():
    first = dict(enumerate([0.1, 0.5, 0.4, 0.3, 0.2, -9.0]))
    scores = refined(first, dict.fromkeys(most_promising(first), -4.0))
    assert (max(scores, key=scores.get), scores[0], scores[5]) == (1, -4.0, -9.0)


def test_a_folder_has_the_second_look_only_if_it_holds_the_model(detector, tmp_path, drawings):
    pair = drawings["receipt"], UNSURE
    for file in presets.download(presets.DEFAULT).iterdir():
        (tmp_path / file.name).symlink_to(file)
    assert Detector(tmp_path).check(*pair) == Detector("fast").check(*pair)

    own = tmp_path / presets.SECOND_LOOK_FOLDER
    shutil.copytree(presets.download(presets.SECOND_LOOK), own, copy_function=_link)
    assert Detector(tmp_path).check(*pair) == detector.check(*pair)


def _link(source, target):
    Path(target).symlink_to(Path(source).resolve())


def test_a_missing_download_names_the_ways_out(detector, monkeypatch):
    def offline(preset):
        raise OSError("offline")

    monkeypatch.setattr("mirage_guard.encoders.loading._loaded_vlms", {})
    monkeypatch.setattr("mirage_guard.encoders.loading.download", offline)
    with pytest.raises(EncoderError, match=r'mirage-guard download.*"fast"'):
        Detector().load()
    Detector("fast").load()


def test_a_read_out_is_never_applied_to_another_model(detector, tmp_path):
    shipped = read_calibration(calibration_file.DEFAULT)
    other = replace(shipped, second_look=replace(shipped.second_look, fingerprint="other"))
    write_calibration(other, tmp_path / "other")
    with pytest.raises(CalibrationError, match="second look"):
        Detector(calibration=tmp_path / "other").load()


def test_an_explanation_adds_up_with_the_second_look_and_several_images(detector, drawings):
    images = [drawings["receipt"], drawings["form"]]
    scoring = explain(images, UNSURE, detector=detector)._findings.breakdown
    assert scoring.factors["The second look"] < 0
    assert scoring.baseline + sum(scoring.factors.values()) == pytest.approx(scoring.score)


def test_evaluate_keeps_the_second_look_on_disk(detector, drawings, tmp_path, monkeypatch):
    records = [Record((drawings["ticket"],), UNSURE, label="unrelated")]
    (first,) = evaluate(records, detector=detector, cache=tmp_path).outcomes
    monkeypatch.setattr(detector.scorer.vlm.model(), "read", None)
    (again,) = evaluate(records, detector=detector, cache=tmp_path).outcomes
    assert first.verdict == again.verdict
    assert "second_look" in again.verdict.features


@pytest.mark.parametrize("encoder", ["default", "fast"])
def test_calibrate_moves_the_thresholds_of_each_look(detector, drawings, tmp_path, encoder):
    odd_but_good = [Record((drawings["ticket"],), f"Is dog number {n} asleep?") for n in range(8)]
    report = calibrate(odd_but_good, tmp_path / "mine", encoder=encoder, cache=False)
    mine = Detector(calibration=report.path).scorer
    assert (mine.vlm is None) == (encoder == "fast")
    assert mine.rule.release < Detector(encoder).scorer.rule.release
