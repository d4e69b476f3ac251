"""Reads each record's images, once for all the records that share them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mirage_guard.detector.detector import Detector
from mirage_guard.detector.screening import Frame, Screen
from mirage_guard.errors import LimitError
from mirage_guard.evaluation.progress import Progress, quiet
from mirage_guard.evaluation.records import Record, group_by_image
from mirage_guard.evaluation.tables import DataError
from mirage_guard.gate.request import Request
from mirage_guard.images import UnusableImage, open_images
from mirage_guard.verdict import Label


def frames_by_image(
    records: Sequence[Record], allow_private_urls: bool = False
) -> Iterator[tuple[list[int], list[Frame]]]:
    """The indexes of records that are judged on the same frames, and those with content.

    The question chooses the pages of a long PDF. An unusable image is a `DataError`.
    """
    screen = Screen()
    for indexes in group_by_image(records):
        by_frames: dict[tuple[Frame, ...], list[int]] = defaultdict(list)
        with _naming_line(records, indexes[0]):
            images = open_images(records[indexes[0]].images, allow_private_urls=allow_private_urls)
            for index in indexes:
                by_frames[tuple(screen.frames(images, records[index].judged.prompt))].append(index)
        for frames, own in by_frames.items():
            yield own, [frame for frame in frames if not frame.blankness.is_blank]


def for_each_request[Result](
    run: Callable[[Record, Request], Result],
    records: Sequence[Record],
    detector: Detector,
    step: str,
    progress: Progress | None,
) -> list[Result]:
    """`run` on each record, in the records' order. An unusable image is a `DataError`."""
    results: dict[int, Result] = {}
    progress = progress or quiet
    progress(step, 0, len(records))
    for indexes in group_by_image(records):
        images = None
        for index in indexes:
            record = records[index]
            with _naming_line(records, index):
                images = images or detector.read(record.images)
                question = record.judged
                if record.label is not Label.BLANK or any(i is not None for i in record.images):
                    detector.frames(images, question)
                results[index] = run(record, Request(images, question))
            progress(step, len(results), len(records))
    return [results[index] for index in range(len(records))]


@contextmanager
def _naming_line(records: Sequence[Record], index: int) -> Iterator[None]:
    try:
        yield
    except (LimitError, UnusableImage) as error:
        raise DataError([(records[index].line or index + 1, str(error))]) from None
