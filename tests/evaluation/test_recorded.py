"""From `record=`, through a spreadsheet, back to the verdicts that the guard gave."""

import csv
import json

import pytest

from mirage_guard import GuardedVLM, Reason
from mirage_guard.evaluation import calibrate, evaluate, read_records
from mirage_guard.testing import FakeDetector, FakeVLM
from tests.evaluation.toy import card


def labelled(folder, label="related"):
    """The folder's rows, all with that label, as a CSV file."""
    lines = (folder / "records.jsonl").read_text("utf-8").splitlines()
    rows = [json.loads(line) | {"label": label} for line in lines]
    with (folder / "labelled.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return folder / "labelled.csv"


def test_an_expect_is_judged_as_one_again(detector, drawings, tmp_path):
    settings = {"detector": detector, "self_assessment": "never", "record": tmp_path}
    vlm = GuardedVLM(FakeVLM(), expect="a photo", **settings)
    served = vlm.ask(drawings["code_screenshot"], "Hello").verdict
    file = labelled(tmp_path)
    again = evaluate(file, detector=detector, cache=False).outcomes[0].verdict
    report = calibrate(file, tmp_path / "mine", encoder="fast", cache=False)

    assert served.reason is not Reason.GENERAL_PROMPT
    assert (again.reason, again.p_related) == (served.reason, pytest.approx(served.p_related))
    assert report.shipped["wrong_refusals"] == (not served.released)


def test_a_request_is_not_replayed_without_one_of_its_images(tmp_path):
    vlm = GuardedVLM(FakeVLM(), detector=FakeDetector(), record=tmp_path)
    vlm.ask([card("red"), b"not an image"], "Damaged?")
    vlm.ask([card("red"), card("blue")], "Whole?")
    assert [r.question for r in read_records(labelled(tmp_path, "blank"))] == ["Whole?"]


def test_a_long_screenshot_is_kept_in_one_piece(tmp_path):
    vlm = GuardedVLM(FakeVLM(), detector=FakeDetector(), record=tmp_path)
    vlm.ask(card("red", (100, 9000)), "Red?")
    assert len(read_records(labelled(tmp_path))[0].images) == 1


def test_recording_goes_on_after_the_folder_is_moved_away(tmp_path):
    vlm = GuardedVLM(FakeVLM(), detector=FakeDetector(), record=tmp_path / "seen")
    vlm.ask(card("red"), "First?")
    (tmp_path / "seen").rename(tmp_path / "last week")
    vlm.ask(card("red"), "Second?")
    assert read_records(labelled(tmp_path / "seen"))[0].question == "Second?"


def test_a_sheet_with_the_verdict_spread_over_columns(tmp_path):
    card("red").save(tmp_path / "a.png")
    (tmp_path / "a.csv").write_text(
        "label,question,images,verdict.label,verdict.reason\n"
        ",Not reviewed?,a.png,related,local_match\n"
        "unrelated,,a.png,related,general_prompt\n"
    )
    assert [(r.question, r.label) for r in read_records(tmp_path / "a.csv")] == [("", "unrelated")]
