import base64
import io
import re
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from PIL import Image

from mirage_guard.cli import main
from mirage_guard.detector.features import group_of
from mirage_guard.detector.features.feature import OTHER
from mirage_guard.errors import MissingExtraError, UsageError
from mirage_guard.explain import explain, panels, sheet
from mirage_guard.explain.findings import Breakdown, Findings
from mirage_guard.testing import FakeDetector, blank_image, force_verdict

QUESTION = "What is the total amount on this invoice?"
MARKUP = '<script>alert(1)</script> {{ 7*7 }} $\\frac{$ "& \x00\ud800'


@pytest.fixture(scope="module")
def why(detector, drawings):
    return explain(drawings["invoice"], QUESTION, detector=detector)


def test_the_verdict_is_that_of_check(why, detector, drawings):
    assert why.verdict == detector.check(drawings["invoice"], QUESTION)
    assert QUESTION not in repr(why)


def test_the_factors_add_up_to_the_score(why):
    breakdown = why._findings.breakdown
    total = breakdown.baseline + sum(breakdown.factors.values())
    assert 1 / (1 + np.exp(-total)) == pytest.approx(why.verdict.p_related)


def test_every_feature_has_a_plain_name(why):
    assert [name for name in why.verdict.features if group_of(name) == OTHER] == []


def test_the_page_is_self_contained(why, tmp_path):
    page = why.save(tmp_path / "new" / "why.html").read_text(encoding="utf-8")
    sources = re.findall(r'(?:src|href)="(.{0,11})', page)
    assert sources == ["data:image/"] * 4
    assert f"<mark>{QUESTION}</mark>" in page
    assert all(f">{name}<" in page for name in why.verdict.features)


@pytest.mark.parametrize(
    ("prompt", "lines"),
    [
        ("invoice " * 13, ["Question:" + " invoice" * 12, "invoice"]),
        ("票" * 60, ["Question:", "票" * 52, "票" * 8]),
    ],
)
def test_the_png_breaks_lines_between_words_where_it_can(why, prompt, lines):
    assert sheet._lines(Findings(why.verdict, prompt, ""))[1:] == lines


def test_the_png_ignores_and_keeps_the_hosts_style(why, tmp_path):
    with matplotlib.rc_context({"figure.facecolor": "black", "text.usetex": True}):
        before = dict(matplotlib.rcParams)
        image = Image.open(why.save(tmp_path / "why.PNG"))
        assert dict(matplotlib.rcParams) == before
    assert image.format == "PNG"
    assert image.convert("RGB").getpixel((0, 0)) == (255, 255, 255)


def test_a_long_prompt_shows_its_subject(detector, drawings):
    prompt = f"{'Be brief and polite. ' * 200}{QUESTION} Reply in JSON."
    page = explain(drawings["invoice"], prompt, detector=detector)._repr_html_()
    assert f"<mark>{QUESTION}</mark>" in page
    assert page.count("Be brief") < 30


def test_of_several_images_the_deciding_one_is_shown(detector, drawings):
    images = [blank_image(), drawings["code_screenshot"], drawings["invoice"]]
    several = explain(images, QUESTION, detector=detector)
    assert panels.image_panel(several._findings).note.startswith("Image 3: related")
    assert "Image 1: blank" in several._repr_html_()


def test_a_general_prompt_has_no_score(detector, drawings):
    general = explain(drawings["invoice"], "Describe this image.", detector=detector)
    assert general.verdict.reason == "general_prompt"
    assert "It was not compared with the question." in general._repr_html_()


def test_the_best_patch_is_outlined_where_the_encoder_saw_it():
    patches = np.arange(64, dtype=np.float32).reshape(8, 8)  # The best are along the bottom.
    breakdown = Breakdown(0, None, 0, {}, {}, patches, (50, 0, 150, 100), None, None)
    pixels = np.asarray(panels._with_patches(Image.new("RGB", (200, 100), "white"), breakdown))
    rows, columns = np.nonzero((pixels == (255, 138, 0)).all(axis=-1))
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == (225, 675, 337, 449)


@pytest.mark.parametrize(
    ("image", "reason"),
    [(blank_image(), "blank_image"), (b"not an image", "unreadable_image"), (None, "no_image")],
)
def test_what_is_never_scored_is_still_explained(image, reason, tmp_path):
    refused = explain(image, QUESTION, detector=FakeDetector())
    assert reason in refused.save(tmp_path / "why.html").read_text(encoding="utf-8")
    assert Image.open(refused.save(tmp_path / "why.png")).width == 1300


def test_a_forced_verdict_is_explained():
    with force_verdict("unrelated"):
        assert ">Refused<" in explain(blank_image(), QUESTION)._repr_html_()


@pytest.mark.filterwarnings("ignore:Glyph")
def test_users_text_stays_text(drawings, tmp_path):
    odd = explain(drawings["menu"], f"这张发票的总额？{MARKUP}", detector=FakeDetector())
    page = odd.save(tmp_path / "why.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "这张发票的总额？&lt;script&gt;alert(1)&lt;/script&gt; {{ 7*7 }} $\\frac{$" in page
    assert Image.open(odd.save(tmp_path / "why.png")).format == "PNG"


def test_a_notebook_gets_a_fragment_that_styles_only_itself(drawings):
    fragment = explain(drawings["menu"], QUESTION, detector=FakeDetector())._repr_html_()
    assert "<body" not in fragment
    assert all(rule.startswith(".mirage-guard") for rule in re.findall(r"(?m)^\S.*\{", fragment))


def test_a_stream_is_read_once(drawings):
    stream = io.BytesIO()
    drawings["menu"].save(stream, "PNG")
    stream.seek(0)
    page = explain(stream, QUESTION, detector=FakeDetector())._repr_html_()
    shown = Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,(.*?)"', page)[1])))
    assert shown.size == drawings["menu"].size


def test_another_format_is_an_error(tmp_path):
    with pytest.raises(UsageError, match=r"\.html or \.png"):
        explain(None, QUESTION).save(tmp_path / "why.pdf")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(MissingExtraError, match=r"mirage-guard\[report\]"):
        explain(None, QUESTION)


def test_plotting_is_imported_late_and_pyplot_never(tmp_path):
    script = """
import sys, mirage_guard.cli, mirage_guard.explain
assert not {"matplotlib", "jinja2", "torch"} & set(sys.modules)
mirage_guard.explain.explain(None, "Why?").save("why.png")
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("out", "status", "files"), [("why.html", 1, 2), ("./black.png", 2, 1), ("why.txt", 2, 1)]
)
def test_the_command_exits_as_check_does_and_keeps_the_image(
    out, status, files, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    blank_image().save("black.png")
    with pytest.raises(SystemExit) as caught:
        main(["explain", "black.png", QUESTION, "--out", out])
    assert (caught.value.code, len(list(tmp_path.iterdir()))) == (status, files)
    assert Image.open("black.png").size == blank_image().size


def test_the_image_is_never_saved_over(drawings, tmp_path):
    drawings["receipt"].save(image := tmp_path / "a.png")
    (tmp_path / "link.png").hardlink_to(image)
    before, why = image.read_bytes(), explain(image, "Total?", detector=FakeDetector())
    for name in ("a.png", "link.png"):
        with pytest.raises(UsageError, match="overwritten"):
            why.save(tmp_path / name)
    assert image.read_bytes() == before
