"""PDFs and video, with the real detector."""

import pytest
from PIL import Image

from mirage_guard import GuardedVLM, Label, Reason
from mirage_guard.cli.demo import landscape
from mirage_guard.detector.pages import text_overlap
from mirage_guard.errors import UsageError
from mirage_guard.evaluation import Record, evaluate
from mirage_guard.explain import explain
from mirage_guard.testing import FakeVLM
from tests.images.documents import INVOICE_TEXT, RECIPE_TEXT, TOTAL, black, fading_in, pdf, video
from tests.images.samples import scene

X_RAY = "Is there a fracture in this wrist X-ray?"
WHITE = Image.new("RGB", (300, 400), "white")


def pages_seen(verdict):
    return [image.frame for image in verdict.images]


def test_a_short_pdf_is_read_in_full(detector):
    document = pdf(RECIPE_TEXT, "", INVOICE_TEXT)
    assert detector.check(document, TOTAL).reason is Reason.LOCAL_MATCH
    verdict = detector.check(document, X_RAY)
    assert (verdict.reason, pages_seen(verdict)) == (Reason.LOCAL_MISMATCH, [0, 2])


def test_the_text_layer_finds_the_page_among_a_thousand(detector):
    document = pdf(*[RECIPE_TEXT] * 699, INVOICE_TEXT, *[RECIPE_TEXT] * 300)
    verdict = detector.check(document, TOTAL)
    assert verdict.reason is Reason.LOCAL_MATCH
    assert max(verdict.images, key=lambda image: image.p_related).frame == 699
    assert "1,000 pages, these were seen: 1, 501, 700" in verdict.explanation


@pytest.mark.parametrize("mode", ["auto", "always"])
@pytest.mark.parametrize("page", [RECIPE_TEXT, landscape()], ids=["text", "scan"])
def test_nothing_refuses_a_mismatch_while_pages_are_unread(page, mode, detector):
    vlm = GuardedVLM(FakeVLM(vote="unrelated"), detector=detector, self_assessment=mode)
    assert detector.check(pdf(*[page] * 10), X_RAY).reason is Reason.LOCAL_MISMATCH
    verdict = vlm.ask(pdf(*[page] * 11), X_RAY).verdict
    assert (verdict.reason, len(verdict.images)) == (Reason.NOT_CHECKED, 3)


def test_empty_pages_cost_nothing_and_blank_scans_are_passed_over(detector):
    assert detector.check(pdf(*[""] * 500), TOTAL).reason is Reason.BLANK_IMAGE
    assert detector.check(pdf(*[WHITE] * 24), TOTAL).reason is Reason.BLANK_IMAGE
    assert detector.check(pdf(*[WHITE] * 25), TOTAL).reason is Reason.NOT_CHECKED
    assert pages_seen(detector.check(pdf(*[""] * 300, RECIPE_TEXT), X_RAY)) == [300]


def test_the_text_layer_is_evidence(detector):
    note = "Minutes\nThe board noted the wrist fracture seen in last week's X-ray."
    assert not detector.check(
        pdf(note.replace("wrist fracture", "delay"), points=8), X_RAY
    ).released
    verdict = detector.check(pdf(note, points=8), X_RAY)
    assert (verdict.reason, verdict.features["text_overlap"]) == (Reason.LOCAL_MATCH, 1)


@pytest.mark.parametrize(
    ("text", "question", "overlap"),
    [
        ("Termination needs 30 days' notice.", "How do I terminate? What notice?", 1),
        ("A category of colours", "What colour is the cat?", 0.5),
        ("本发票总金额为42元", "发票总金额", 1),
        ("What is this?", "What is this?", 0),
    ],
)
def test_overlap(text, question, overlap):
    assert text_overlap(text, question) == overlap


@pytest.mark.parametrize(
    "document",
    [pdf(INVOICE_TEXT, prefix=b"3 Tr "), pdf(scene(), codec=b"JPXDecode")],
    ids=["font", "codec"],
)
def test_what_we_fail_to_draw_is_not_refused(document, detector):
    verdict = detector.check(document, X_RAY)
    assert verdict.reason is Reason.NOT_CHECKED
    assert "could not be drawn" in verdict.explanation


def test_a_long_pdf_does_not_exempt_a_black_image_after_it(detector):
    vlm = GuardedVLM(FakeVLM(vote="blank"), detector=detector)
    files = [pdf(*[RECIPE_TEXT] * 11), Image.new("RGB", (64, 64))]
    assert vlm.ask(files, "What animal is in this photo?").verdict.reason is Reason.BLANK_IMAGE


def test_a_clip_is_judged_by_its_best_frame(detector):
    clip = video(fading_in(landscape()))
    verdict = detector.check(clip, "How many mountains are there?")
    assert verdict.reason is Reason.LOCAL_MATCH
    assert verdict.images[0].label is Label.BLANK
    assert detector.check(clip, TOTAL).reason is Reason.LOCAL_MISMATCH


def test_a_long_video_is_never_a_mismatch_but_can_be_blank(detector):
    assert detector.check(video([landscape()] * 8, rate=1 / 16), TOTAL).reason is Reason.NOT_CHECKED
    assert detector.check(video(black(), rate=1 / 16), TOTAL).reason is Reason.BLANK_IMAGE


@pytest.mark.parametrize(
    ("loudness", "question", "released"),
    [
        (0.1, "What does the speaker say about the sign?", True),
        (0.1, "Summarize this.", True),
        (0.1, "What colour is the car?", False),
        (0.1, "Welche Farbe hat das Auto?", False),
        (0.1, "Was sagt er über die Farbe?", True),
        (0.0, "What does the speaker say?", False),
    ],
)
def test_a_black_video_passes_for_its_sound(loudness, question, released, detector):
    assert detector.check(video(black(), loudness=loudness), question).released is released


def test_a_video_is_not_refused_for_frames_that_were_out_of_reach(detector):
    frames = [Image.new("RGB", (64, 48), (n // 700, 0, 0)) for n in range(1400)]
    verdict = detector.check(video(frames, rate=30, keys=2000), TOTAL)
    assert verdict.reason is Reason.NOT_CHECKED
    assert "key frame" in verdict.explanation


def test_ask_does_not_send_black_frames_in_place_of_sound(detector):
    with pytest.raises(UsageError, match=r"takes only images.*use a backend that takes the whole"):
        GuardedVLM(FakeVLM(), detector=detector).ask(video(black(), loudness=0.1), "What is said?")


def test_evaluate_and_explain_take_them(detector, tmp_path):
    document, clip = pdf(RECIPE_TEXT, "", INVOICE_TEXT), video(fading_in(landscape()))
    records = [
        Record((document,), TOTAL),
        Record((clip,), TOTAL, label="unrelated"),
        Record((pdf(""),), TOTAL, label="blank"),
    ]
    outcomes = evaluate(records, detector=detector, cache=False).outcomes
    assert [outcome.verdict.label for outcome in outcomes] == [r.label for r in records]
    explain(document, TOTAL, detector=detector).save(tmp_path / "why.html")
    assert "frame 3: related" in (tmp_path / "why.html").read_text("utf-8")
