"""PDFs through `check` and `evaluate`, with the real detector."""

import json

import pytest

from tests.images.documents import INVOICE_TEXT, LOCK, LUNG, RECIPE_TEXT, TOTAL, pdf


@pytest.fixture(autouse=True)
def _files(folder, detector, monkeypatch):
    monkeypatch.setattr("mirage_guard.cli.options.detector_from", lambda *_: detector)
    (folder / "invoice.pdf").write_bytes(pdf(INVOICE_TEXT))
    (folder / "long.pdf").write_bytes(pdf(*[RECIPE_TEXT] * 9, INVOICE_TEXT, RECIPE_TEXT))
    (folder / "empty.pdf").write_bytes(pdf("", ""))
    (folder / "locked.pdf").write_bytes(pdf(INVOICE_TEXT, trailer=LOCK))


@pytest.mark.parametrize(
    ("name", "question", "status", "reason"),
    [
        ("invoice.pdf", TOTAL, 0, "local_match"),
        ("invoice.pdf", LUNG, 1, "local_mismatch"),
        ("long.pdf", LUNG, 0, "not_checked"),
        ("empty.pdf", TOTAL, 1, "blank_image"),
        ("locked.pdf", TOTAL, 1, "unreadable_image"),
    ],
)
def test_check(cli, name, question, status, reason):
    run = cli("check", name, question, "--json")
    assert (run.status, json.loads(run.out)["reason"], run.err) == (status, reason, "")


def test_check_finds_the_page_that_the_question_is_about(cli):
    verdict = json.loads(cli("check", "long.pdf", TOTAL, "--json").out)
    best = max(verdict["images"], key=lambda page: page["p_related"])
    assert (verdict["reason"], best["frame"]) == ("local_match", 9)


def test_check_over_a_file_of_pdfs(cli, folder):
    (folder / "a.csv").write_text("image\ninvoice.pdf\nempty.pdf\nlocked.pdf\n")
    run = cli("check", "a.csv", "--expect", "an invoice")
    starts = "line 2: released", "line 3: refused (blank_image", "line 4: error: The PDF is encr"
    lines = zip(run.out.splitlines(), starts, strict=True)
    assert tuple(line[: len(start)] for line, start in lines) == starts
    assert run.status == 2


def test_evaluate(cli, folder):
    (folder / "a.csv").write_text(
        "image,question,label\n"
        f"invoice.pdf,{TOTAL},related\n"
        f"invoice.pdf,{LUNG},unrelated\n"
        f"long.pdf,{LUNG},unrelated\n"
        f"empty.pdf,{TOTAL},blank\n"
    )
    run = cli("evaluate", "a.csv", "--json")
    figures = json.loads(run.out)["overall"]
    values = [figures[name]["value"] for name in ("wrong_refusals", "missed_mismatches")]
    assert (run.status, values, figures["accuracy"]["value"]) == (0, [0, 0.5], 0.75)
    assert "1 of 4 records passed unchecked" in cli("evaluate", "a.csv").out
