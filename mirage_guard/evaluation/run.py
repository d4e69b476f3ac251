"""Reads each record's images, once for all the records that share them."""

from collections.abc import Callable, Iterator, Sequence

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
    """For each distinct set of images: the indexes of its records, and its frames with content."""
    screen = Screen()
    for indexes in group_by_image(records):
        images = open_images(records[indexes[0]].images, allow_private_urls=allow_private_urls)
        yield indexes, [frame for frame in screen.frames(images) if not frame.blankness.is_blank]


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
            try:
                images = images or detector.read(record.images)
                question = record.judged
                if record.label is not Label.BLANK or any(i is not None for i in record.images):
                    detector.frames(images, question)
                results[index] = run(record, Request(images, question))
            except (LimitError, UnusableImage) as error:
                raise DataError([(record.line or index + 1, str(error))]) from None
            progress(step, len(results), len(records))
    return [results[index] for index in range(len(records))]
