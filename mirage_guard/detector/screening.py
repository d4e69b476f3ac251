"""Stage 1 over a whole request: every frame of every image, decoded and measured once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from PIL import Image

from mirage_guard.cache import BatchCache
from mirage_guard.detector.blank import Blankness, measure_blankness
from mirage_guard.errors import LimitError
from mirage_guard.images import Loaded, Picture
from mirage_guard.images.limits import MAX_IMAGES
from mirage_guard.process import Caller
from mirage_guard.verdict import ImageResult, Label, Verdict


@dataclass(frozen=True)
class Frame:
    """An image, or one page of it. Its pixels are decoded only if a cache misses."""

    picture: Picture
    index: int
    number: int
    blankness: Blankness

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
        self._measured: BatchCache[list[Blankness]] = BatchCache(4096, len)

    def frames(self, images: Sequence[Loaded]) -> list[Frame]:
        """Each frame's `index` counts all of `images`, usable or not."""
        frames: list[Frame] = []
        for index, picture in enumerate(images):
            if not isinstance(picture, Picture):
                continue
            Caller().raise_if_gone()
            measured = self._measured.fill({picture.key: picture}, _measure)[picture.key]
            frames += [Frame(picture, index, *numbered) for numbered in enumerate(measured)]
            if len(frames) > MAX_IMAGES:
                raise LimitError(f"A request may hold {MAX_IMAGES} images, pages included.")
        return frames


def image_results(
    frames: Sequence[Frame], verdicts: Mapping[Frame, Verdict]
) -> tuple[ImageResult, ...]:
    """Each frame's own result. Blank frames need no verdict."""
    return tuple(
        ImageResult(frame.index, frame.number, Label.BLANK, 0.0)
        if frame.blankness.is_blank
        else ImageResult(
            frame.index, frame.number, verdicts[frame].label, verdicts[frame].p_related
        )
        for frame in frames
    )


def _measure(pictures: list[Picture]) -> list[list[Blankness]]:
    return [list(map(measure_blankness, p.each_frame(range(p.frame_count)))) for p in pictures]
