"""PDFs named in a data file, with the real detector."""

import pytest

from mirage_guard.evaluation import evaluate
from mirage_guard.evaluation.tables import DataError
from tests.evaluation.toy import write
from tests.images.documents import INVOICE_TEXT, LOCK, LUNG, RECIPE_TEXT, TOTAL, pdf


def test_samples_get_swapped_pdfs_and_black_twins(folder, detector):
    (folder / "invoice.pdf").write_bytes(pdf(INVOICE_TEXT, INVOICE_TEXT))
    (folder / "recipe.pdf").write_bytes(pdf(RECIPE_TEXT))
    rows = [
        {"image": "invoice.pdf", "question": TOTAL},
        {"image": "recipe.pdf", "question": "How long does the lentil soup simmer?"},
    ]
    outcomes = evaluate(write(folder / "a.jsonl", rows), detector=detector).outcomes
    pages = [(o.record.condition, len(o.verdict.images)) for o in outcomes]
    assert pages[:4] == [("related", 2), ("in_domain", 1), ("related", 1), ("in_domain", 2)]
    assert [o.verdict.reason for o in outcomes[:4:2]] == ["local_match"] * 2
    assert [o.verdict.reason for o in outcomes[4:]] == ["blank_image"] * 2


def test_a_long_pdf_that_passes_unchecked_is_a_missed_mismatch_with_a_note(folder, detector):
    (folder / "short.pdf").write_bytes(pdf(INVOICE_TEXT))
    (folder / "long.pdf").write_bytes(pdf(*[INVOICE_TEXT] * 11))
    rows = [
        {"image": name, "question": LUNG, "label": "unrelated", "vote": "unrelated"}
        for name in ("short.pdf", "long.pdf")
    ]
    result = evaluate(write(folder / "a.jsonl", rows), detector=detector)
    assert [o.verdict.reason for o in result.outcomes] == ["local_mismatch", "not_checked"]
    assert result.overall["missed_mismatches"].value == 0.5
    assert [note.partition(",")[0] for note in result.notes] == ["1 of 2 records passed unchecked"]


def test_an_encrypted_pdf_stops_the_run_at_its_line(folder, detector):
    (folder / "locked.pdf").write_bytes(pdf(INVOICE_TEXT, trailer=LOCK))
    rows = [{"image": "locked.pdf", "question": TOTAL}]
    with pytest.raises(DataError, match="line 1: The PDF is encrypted"):
        evaluate(write(folder / "a.jsonl", rows), detector=detector)
