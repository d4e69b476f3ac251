"""Stage 1 over a whole request: the frames worth looking at, each decoded and measured once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from PIL import Image

from mirage_guard.concurrency.cache import BatchCache
from mirage_guard.concurrency.process import Caller
from mirage_guard.detector.blank import Blankness, measure_blankness
from mirage_guard.detector.legibility import Legibility, confirm_damage, measure_legibility
from mirage_guard.detector.pages import PageRanking, rank_pages
from mirage_guard.images import Loaded, Picture
from mirage_guard.images.pdf import PdfReader
from mirage_guard.images.video import VideoReader
from mirage_guard.verdict import ImageResult, Label, Verdict

_PAGES_IN_FULL = 10  # A PDF with more, empty ones aside, is only sampled.
_SAMPLED_PAGES = 3
_MAX_BLANK_PAGES = 24  # Passed over on the way to pages with content.
_SECONDS_A_FRAME = 10  # With frames further apart, a whole scene may lie between two.

_Measures = tuple[Blankness, Legibility | None]


@dataclass(frozen=True)
class Frame:
    """An image, or one page of it. Its pixels are decoded only if a cache misses."""

    picture: Picture
    index: int
    number: int
    blankness: Blankness
    legibility: Legibility | None = field(default=None, compare=False)
    """None if it is blank, or a PDF page that has a text layer."""
    is_sample: bool = False
    """Its PDF has other pages, or its video other scenes, which were not looked at."""

    @property
    def key(self) -> tuple[bytes, int]:
        return self.picture.key, self.number

    @property
    def pixels(self) -> Image.Image:
        return self.picture.frame(self.number)

    @property
    def features(self) -> dict[str, float]:
        return {name: float(value) for name, value in vars(self.blankness).items()}


class Screen:
    def __init__(self) -> None:
        self._measured: BatchCache[_Measures] = BatchCache(4096)
        self._rankings: BatchCache[PageRanking] = BatchCache(256)

    def frames(self, images: Sequence[Loaded], question: str = "") -> list[Frame]:
        """Each frame's `index` counts all of `images`, usable or not."""
        frames: list[Frame] = []
        for index, picture in enumerate(images):
            if not isinstance(picture, Picture):
                continue
            if isinstance(picture.reader, PdfReader):
                frames += self._pages(picture, picture.reader, index, question)
            else:
                measured = self._measure(picture, range(picture.frame_count))
                seconds = picture.reader.seconds if isinstance(picture.reader, VideoReader) else 0
                is_sample = seconds > _SECONDS_A_FRAME * len(measured)
                frames += [Frame(picture, index, n, *m, is_sample) for n, m in measured.items()]
        return frames

    def _pages(self, picture: Picture, reader: PdfReader, index: int, question: str) -> list[Frame]:
        key = picture.key, hash(question)
        ranking = self._rankings.fill(
            {key: question}, lambda _: [rank_pages(reader, question, _MAX_BLANK_PAGES)]
        )[key]
        wanted = _PAGES_IN_FULL if len(ranking.numbers) <= _PAGES_IN_FULL else _SAMPLED_PAGES
        measured: dict[int, _Measures] = {}
        for number in ranking.numbers:
            measured |= self._measure(picture, [number])
            if sum(not blankness.is_blank for blankness, _ in measured.values()) == wanted:
                break
        is_whole = ranking.is_exhaustive and len(measured) == len(ranking.numbers)
        return [
            Frame(
                picture, index, n, blank, None if n in ranking.with_text else legible, not is_whole
            )
            for n, (blank, legible) in sorted(measured.items())
        ]

    def _measure(self, picture: Picture, numbers: Sequence[int]) -> dict[int, _Measures]:
        found = self._measured.fill(
            {(picture.key, number): number for number in numbers},
            lambda new: [
                *map(partial(_measures, picture), new, picture.each_frame(new), strict=True)
            ],
        )
        return {number: found[picture.key, number] for number in numbers}


def image_results(
    frames: Sequence[Frame], verdicts: Mapping[Frame, Verdict]
) -> tuple[ImageResult, ...]:
    """Each frame's own result. One that is blank, or was not scored, needs no verdict."""

    def result(frame: Frame) -> tuple[Label, float | None]:
        if frame.blankness.is_blank:
            return Label.BLANK, 0.0
        verdict = verdicts.get(frame)
        return (verdict.label, verdict.p_related) if verdict else (Label.RELATED, None)

    return tuple(ImageResult(frame.index, frame.number, *result(frame)) for frame in frames)


def _measures(picture: Picture, number: int, frame: Image.Image) -> _Measures:
    Caller().raise_if_gone()
    blankness = measure_blankness(frame)
    if blankness.is_blank:
        return blankness, None
    return blankness, confirm_damage(measure_legibility(frame), picture, number)
