import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps

from benchmarks import ruins
from mirage_guard import GuardedVLM, Label, Reason
from mirage_guard.cli.demo import invoice, landscape
from mirage_guard.detector.legibility import Illegibility, illegibility, measure_legibility
from mirage_guard.detector.print_damage import WEIGHTS
from mirage_guard.detector.screening import Screen
from mirage_guard.images import open_images
from mirage_guard.testing import FakeDetector, FakeVLM
from tests.images.documents import pdf
from tests.images.samples import from_levels, is_blank, saved, seen, written

TOTAL, DESCRIBE = "What is the total on this receipt?", "Describe this image."
LINES = "\n".join(f"Item {n}, a few of these    {n} x 1.25    {n * 1.25:.2f}" for n in range(36))
PAGE = written((600, 900), paper=(240, 238, 230), ink="black", text=LINES, at=(40, 30), points=19)
RNG = np.random.default_rng(0)


def level(source, question):
    return illegibility(measure_legibility(seen(source)), question, question)


def tile(ground, ink, text, *, border=False):
    image = Image.new("RGB", (640, 480), ground)
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle((250, 130, 390, 240), 10, outline=ink, width=8)
    draw.ellipse((295, 160, 345, 210), fill=ink)
    draw.text((320, 310), text, ink, ImageFont.load_default(44), anchor="mm")
    if border:
        draw.rectangle((0, 0, 639, 479), outline=ink, width=4)
    return image


def spinner():
    image = Image.new("RGB", (1280, 800), "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 1280, 56), fill="navy")
    draw.arc((610, 370, 670, 430), 0, 270, "steelblue", 6)
    return image


def half_decoded():
    data = saved(landscape(), "JPEG", quality=90)
    return data[: len(data) // 3] + b"\xff\xd9"


def filled_below(fill):
    """A photo whose decoder gave up a third of the way down."""
    rows = RNG.integers(256, size=(24, 32, 3), dtype=np.uint8)
    pixels = np.array(ruins.exposed(Image.fromarray(rows).resize((640, 480)), RNG, 1, 0, 8))
    pixels[160:] = pixels[160] if fill is None else fill
    return Image.fromarray(pixels)


def taskbar_only():
    image = Image.new("RGB", (3840, 2160), "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 2116, 3840, 2160), "gainsboro")
    draw.text((12, 2127), "Start   12:41", "gray", ImageFont.load_default(22))
    return image


def covered_lens():
    y, x = np.indices((480, 640))
    glow = np.exp(-((x - 500) ** 2 + (y - 100) ** 2) / 3e4)[..., None] * (170, 50, 30)
    return from_levels(glow + 15 + RNG.normal(0, 3, glow.shape))


def show_through(depth, blur):
    back = ImageOps.mirror(written((900, 1200), ink=255 - depth, text=LINES, points=26))
    return ruins.exposed(ruins.blurred(back.convert("RGB"), blur), RNG, 0.95, 0, 2)


NOTHING_TO_SEE = {
    "total blur": ruins.blurred(landscape(), 50),
    "covered lens": covered_lens(),
    "spinner": spinner(),
    "half-decoded": half_decoded(),
    "half-decoded, then green": filled_below((0, 135, 0)),
    "half-decoded, then streaks": filled_below(None),
    "placeholder": tile("whitesmoke", "darkgray", "No image available", border=True),
    "stand-in frame": tile("black", "white", "Camera offline"),
    "faint show-through": show_through(15, 1),
    "deep show-through": show_through(40, 2),
}


@pytest.mark.parametrize("name", NOTHING_TO_SEE)
def test_a_general_prompt_is_no_excuse(name, detector):
    verdict = (
        GuardedVLM(FakeVLM(vote="illegible"), detector=detector)
        .ask(NOTHING_TO_SEE[name], DESCRIBE)
        .verdict
    )
    assert verdict.label is Label.BLANK
    if not is_blank(NOTHING_TO_SEE[name]):
        assert verdict.reason is Reason.ILLEGIBLE_IMAGE
        assert "retake" in verdict.advice


RUINS = ruins.TUNED | ruins.VALIDATION


@pytest.mark.parametrize("name", RUINS)
def test_a_ruined_page_is_doubted(name):
    assert level(RUINS[name](PAGE, np.random.default_rng(0)), TOTAL)


@pytest.mark.parametrize("name", ruins.MILD)
def test_a_readable_page_is_never_unmistakable(name):
    assert level(ruins.MILD[name](PAGE, RNG), TOTAL) < Illegibility.UNMISTAKABLE


@pytest.mark.parametrize("question", [TOTAL, DESCRIBE])
def test_clear_images_raise_no_doubt(question, drawings):
    assert not any(level(image, question) for image in (PAGE, invoice(), drawings["receipt"]))
    assert not level(landscape(), DESCRIBE)
    assert not level(written((800, 1000), text="INVOICE\nWidgets 24.00\nTotal 42.00"), question)


@pytest.mark.parametrize(
    ("image", "question", "refused"),
    [
        (ruins.shrunk(PAGE, 36), TOTAL, True),
        (ruins.shrunk(landscape(), 36), "What is this icon?", False),
        (written((70, 30), text="42.10", at=(2, 0), points=24), TOTAL, False),
        (written((36, 36), ink=90, text="$5", at=(4, 4), points=24), "What does it say?", False),
        (taskbar_only(), "What does it say?", False),
        (ruins.blurred(PAGE, 10), TOTAL, True),
        (ruins.blurred(PAGE, 10), "Warum ist das Foto der Quittung unscharf?", False),
        (ruins.shrunk(PAGE, 36), "このレシートの合計は？", True),
        (ruins.blurred(PAGE, 10), "Why is my photo of the receipt blurry?", False),
        (NOTHING_TO_SEE["total blur"], DESCRIBE, True),
        (NOTHING_TO_SEE["total blur"], "Why is my photo blurry?", False),
        (ruins.exposed(ruins.blurred(landscape(), 8), RNG, 0.2, 170, 2), DESCRIBE, False),
        (ruins.exposed(landscape(), RNG, 0.1, 0, 3), DESCRIBE, False),
        (NOTHING_TO_SEE["placeholder"], DESCRIBE, False),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_without_a_probe_only_the_unmistakable_is_refused(image, question, refused, detector):
    assert (detector.check(image, question).reason is Reason.ILLEGIBLE_IMAGE) is refused


@pytest.mark.parametrize("blur", [3, 12])
@pytest.mark.parametrize("mode", ["auto", "always"])
def test_the_probe_decides_with_enough_pixels(blur, mode, detector):
    photo = ruins.blurred(PAGE.resize((1400, 2100)), blur)
    for vote, released in (("illegible", False), ("related", True)):
        backend = FakeVLM(vote=vote)
        answer = GuardedVLM(backend, detector=detector, self_assessment=mode).ask(photo, TOTAL)
        assert answer.verdict.released is released
        assert Image.open(io.BytesIO(backend.calls[0].images[0].data)).height == 1536


def test_the_vote_needs_no_control_to_confirm_a_doubt_but_does_to_overturn_a_mismatch(detector):
    def judged(vote, question):
        calls = []

        def model(images, prompt):
            calls.append(prompt)
            return f"IMAGE_CLASS: {vote}"

        soft = ruins.blurred(PAGE, 3)
        return GuardedVLM(model, detector=detector).ask(soft, question).verdict.reason, len(calls)

    assert judged("ILLEGIBLE", TOTAL) == (Reason.ILLEGIBLE_IMAGE, 1)
    assert judged("RELATED", "What breed is this dog?") == (Reason.LOCAL_MISMATCH, 2)


def test_one_legible_page_or_image_is_enough(detector):
    ruined = ruins.blurred(PAGE, 10)
    assert detector.check(pdf(ruined), TOTAL).reason is Reason.ILLEGIBLE_IMAGE
    assert detector.check(pdf(ruined, PAGE), TOTAL).released
    assert detector.check([PAGE, ruined], TOTAL).released


def test_small_print_is_not_damaged_by_our_own_halving():
    prose = "\n".join(["Opening hours, prices and the way there are on the next page. " * 4] * 55)
    screenshot = written((1024, 768), text=prose, at=(10, 10), points=8)
    assert measure_legibility(seen(screenshot)).damage > 1
    (frame,) = Screen().frames(open_images(screenshot))
    assert frame.legibility.damage < 0


def test_the_network_stays_small():
    assert WEIGHTS.stat().st_size < 40_000


def test_a_fake_detectors_label_is_final():
    assert FakeDetector().check(ruins.blurred(PAGE, 10), TOTAL).released


@pytest.mark.parametrize("size", [(1, 2), (2, 2), (3, 500), (5000, 2), (17, 17)])
def test_any_shape_is_measured(size):
    assert level(landscape().resize(size), DESCRIBE) < Illegibility.UNMISTAKABLE


def test_what_is_soft_by_nature_is_doubted_only_if_there_is_something_to_read():
    soft = measure_legibility(seen(ruins.blurred(landscape(), 8)))
    assert illegibility(soft, "Is there a mass?", "")
    assert not illegibility(soft, "Is there a mass?", "", is_soft_by_nature=True)
    assert illegibility(soft, "What date is printed?", "", is_soft_by_nature=True)


def test_a_smooth_scan_that_fits_its_question_is_left_to_the_probe():
    smooth = measure_legibility(seen(NOTHING_TO_SEE["total blur"]))
    assert illegibility(smooth, "Is there a mass?", "") is Illegibility.UNMISTAKABLE
    assert (
        illegibility(smooth, "Is there a mass?", "", is_soft_by_nature=True) is Illegibility.DOUBT
    )
