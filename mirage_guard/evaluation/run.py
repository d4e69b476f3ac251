"""Takes records through the guard's own `Gate`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cache, partial

from mirage_guard.errors import LimitError
from mirage_guard.evaluation.progress import Progress, quiet
from mirage_guard.evaluation.records import Record
from mirage_guard.evaluation.tables import DataError
from mirage_guard.gate import Case, Gate, Request
from mirage_guard.verdict import Label, Reason, Verdict


def lacks_image(verdict: Verdict) -> bool:
    return verdict.reason in (Reason.NO_IMAGE, Reason.UNREADABLE_IMAGE)


def assess_all(
    gate: Gate, records: Sequence[Record], step: str, progress: Progress | None
) -> Iterator[tuple[int, Case]]:
    """Each record's position and case, image by image, so that each is read and encoded once."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for position, record in enumerate(records):
        groups[record.image_names].append(position)
    done, progress = 0, progress or quiet
    progress(step, done, len(records))
    for positions in groups.values():
        open_images = cache(partial(gate.local.open, records[positions[0]].images))
        for position in positions:
            record = records[position]
            line = record.line or position + 1
            try:
                case = gate.assess(Request(open_images, record.question, record.options))
            except LimitError as error:
                raise DataError([(line, str(error))]) from None
            is_meant_empty = record.label is Label.BLANK and not any(
                image is not None for image in record.images
            )
            if lacks_image(case.local.verdict) and not is_meant_empty:
                raise DataError([(line, case.local.verdict.explanation)])
            yield position, case
            done += 1
            progress(step, done, len(records))
