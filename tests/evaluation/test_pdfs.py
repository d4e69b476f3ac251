"""PDFs named in a data file, with the real detector."""

import pytest
from PIL import Image

from mirage_guard.evaluation import Record, calibrate, evaluate
from mirage_guard.evaluation.report import write_report
from mirage_guard.evaluation.run import frames_by_image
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


def test_fits_and_studies_take_the_pages_that_the_guard_takes(detector):
    file = pdf(*[INVOICE_TEXT] * 3, RECIPE_TEXT, *[INVOICE_TEXT] * 11)
    records = [Record(file, TOTAL), Record(file, "How long does the lentil soup simmer?")]
    taken = [[frame.number for frame in frames] for _, frames in frames_by_image(records)]
    judged = [[page.frame for page in detector.check(file, r.question).images] for r in records]
    assert taken == judged
    assert 3 in taken[1]


def test_a_report_takes_a_long_scan_of_blank_pages(folder, detector):
    records = [Record(pdf(*[Image.new("RGB", (60, 80), "white")] * 30), TOTAL, label="blank")]
    report = write_report(records, folder / "report", detector=detector)
    assert report.evaluation.outcomes[0].verdict.reason == "not_checked"


def test_calibrate_names_the_record_that_it_cannot_read(folder):
    records = [Record((), TOTAL, label="blank"), Record(pdf(INVOICE_TEXT, trailer=LOCK), TOTAL)]
    with pytest.raises(DataError, match="line 2: The PDF is encrypted"):
        calibrate(records, folder / "mine", encoder="fast")
