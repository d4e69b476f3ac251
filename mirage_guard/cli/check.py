"""`mirage-guard check`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from mirage_guard.cli import options as opt
from mirage_guard.cli import output
from mirage_guard.cli.output import ERROR, REFUSED, RELEASED, say, say_json, summary, warn
from mirage_guard.detector.detector import Detector
from mirage_guard.errors import LimitError, UsageError
from mirage_guard.evaluation import read_rows
from mirage_guard.verdict import Reason

_TABLES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt")
_NO_IMAGE = (Reason.NO_IMAGE, Reason.UNREADABLE_IMAGE)


def check(
    arguments: Annotated[list[str], typer.Argument(metavar="IMAGE... QUESTION | FILE")],
    choices: opt.Choices = None,
    expect: opt.Expect = None,
    as_json: opt.AsJson = False,
    encoder: opt.Encoder = opt.ENCODER,
    calibration: opt.Calibration = None,
    device: opt.Device = None,
    max_false_refusals: opt.MaxFalseRefusals = opt.MAX_FALSE_REFUSALS,
) -> None:
    """Say whether an image bears on a question, with no provider.

    An image may also be a PDF or a video.
    FILE is JSONL or CSV, with an image and a question in each row.
    With --expect, the question may be left out.
    Exits with 0 if all is released, 1 for a refusal and 2 for an error.
    """
    detector = opt.detector_from(encoder, calibration, device, max_false_refusals)
    if len(arguments) == 1 and arguments[0].lower().endswith(_TABLES):
        if choices:
            raise UsageError('A file gives its own options, in an "options" column.')
        raise typer.Exit(_check_file(detector, Path(arguments[0]), expect, as_json))
    images, question = opt.images_and_question(arguments, expect)
    verdict = detector.check(images, question, options=choices, expect=expect)
    if as_json:
        say_json(verdict.to_dict())
    else:
        say(summary(verdict))
    raise typer.Exit(RELEASED if verdict.released else REFUSED)


def _check_file(detector: Detector, path: Path, expect: str | None, as_json: bool) -> int:
    """One line of output a row, as it is judged. A row without a usable image is an error."""
    rows = read_rows(path, needs_question=not expect)
    counts: Counter[int] = Counter()
    with output.progress_bars() as progress:
        for done, row in enumerate(rows):
            progress("Checking", done, len(rows))
            try:
                expected = expect or row.judged.expect
                verdict = detector.check(
                    row.images, row.question, options=row.options, expect=expected
                )
                problem = verdict.explanation if verdict.reason in _NO_IMAGE else None
            except LimitError as error:
                problem = str(error)
            if problem:
                status, fields, text = ERROR, {"error": problem}, f"error: {problem}"
            else:
                status = RELEASED if verdict.released else REFUSED
                fields, text = verdict.to_dict(), summary(verdict)
            counts[status] += 1
            if as_json:
                say_json({"line": row.line, "id": row.id or None, **fields})
            else:
                say(f"line {row.line}: {text}")
        progress("Checking", len(rows), len(rows))
    warn(f"{counts[RELEASED]} released, {counts[REFUSED]} refused, {counts[ERROR]} in error.")
    return max(counts)
