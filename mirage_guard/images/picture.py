"""One source of images, decoded when and as far as it is needed."""

import hashlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property

from PIL import Image

from mirage_guard.errors import LimitError
from mirage_guard.images import export
from mirage_guard.images.export import THUMBNAIL_SIDE, ImageFile, ProviderLimits
from mirage_guard.images.reader import Reader
from mirage_guard.images.render import ANALYSIS_SIDE
from mirage_guard.images.unusable import decoding

_MAX_KEPT_PIXELS = 8_000_000  # Frames past these are decoded again at each use.
_MAX_UNCOMPRESSED = 8  # Frames.


class Picture:
    """An image, PDF or video. Made by `open_images`; safe to share among threads."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._kept: dict[int, Image.Image] = {}
        self._kept_pixels = 0
        self._thumbnails: dict[tuple[int, int], ImageFile] = {}
        self._is_as_stored: bool | None = None

    @cached_property
    def key(self) -> bytes:
        """A SHA-256 hash of the content."""
        digest = hashlib.sha256(self.reader.kind.encode())
        with decoding(self.reader.kind):
            for part in self.reader.content():
                digest.update(part)
        return digest.digest()

    @property
    def frame_count(self) -> int:
        """The length of `frames()`, known without decoding."""
        return len(self.reader.positions)

    def frames(self) -> tuple[Image.Image, ...]:
        """Every page, or a few frames of a moving picture: RGB, upright and reduced."""
        return tuple(self.each_frame(range(self.frame_count)))

    def frame(self, number: int) -> Image.Image:
        """`frames()[number]`, without decoding the others."""
        (frame,) = self.each_frame([number])
        return frame

    def each_frame(self, numbers: Sequence[int]) -> Iterator[Image.Image]:
        """Those of `frames()`, in rising order, with one in memory at a time."""
        kept = self._kept.copy()
        positions = [self.reader.positions[number] for number in numbers if number not in kept]
        with closing(self._decoded(positions)) as decoded:
            for number in numbers:
                if number in kept:
                    yield kept[number]
                    continue
                frame = next(decoded)
                if self._kept_pixels + frame.width * frame.height <= _MAX_KEPT_PIXELS:
                    self._kept[number] = frame
                    self._kept_pixels += frame.width * frame.height
                yield frame

    def export(self, limits: ProviderLimits) -> list[ImageFile]:
        """The files that show a provider this picture at full size: itself, or one a frame."""
        reader = self.reader
        if self._is_as_stored is None:
            self.frame(0)  # Bytes that we can't decode are never passed on.
        with decoding(reader.kind):
            if self._is_as_stored and (original := reader.original(limits)):
                return [original]
            _check_count(len(reader.sent_positions), limits)
            if len(reader.sent_positions) > _MAX_UNCOMPRESSED:
                limits = replace(limits, media_types=limits.media_types - {"image/bmp"})
            return [
                export.convert(piece, limits, is_lossy=reader.is_lossy)
                for page in reader.render(reader.sent_positions, None)
                for piece in export.pieces(page.image, limits)
            ]

    def thumbnail(self, frame: int = 0, side: int = THUMBNAIL_SIDE) -> ImageFile:
        """A JPEG of `frames()[frame]` without tags, up to `side` pixels long."""
        if (frame, side) not in self._thumbnails:  # A probe is built after each look.
            self._thumbnails[frame, side] = export.thumbnail(self.reduced(frame, side), side)
        return self._thumbnails[frame, side]

    def reduced(self, frame: int, side: int) -> Image.Image:
        """`frames()[frame]`, but halved only while its short side stays at least `side`."""
        with decoding(self.reader.kind):
            (page,) = self.reader.render([self.reader.positions[frame]], side)
        return page.image

    def _decoded(self, positions: Sequence[int]) -> Generator[Image.Image]:
        with decoding(self.reader.kind):
            for page in self.reader.render(positions, ANALYSIS_SIDE):
                self._is_as_stored = page.is_as_stored
                yield page.image.convert("RGB")

    def __repr__(self) -> str:
        return f"Picture({self.reader.kind}, frames={self.frame_count})"


def export_all(pictures: Sequence[Picture], limits: ProviderLimits) -> list[ImageFile]:
    """The files of one request, within the provider's limits for each and for all together."""

    def exported(limits: ProviderLimits) -> list[ImageFile]:
        files = [file for picture in pictures for file in picture.export(limits)]
        _check_count(len(files), limits)
        return files

    files = exported(limits)
    if limits.many_images and len(files) > limits.many_images[0]:
        limits = replace(limits, max_side=min(limits.max_side, limits.many_images[1]))
        files = exported(limits)
    if sum(len(file.data) for file in files) > limits.max_request_bytes:
        files = exported(replace(limits, max_bytes=_fair_share(files, limits.max_request_bytes)))
    return files


def _check_count(count: int, limits: ProviderLimits) -> None:
    if count > limits.max_images:
        raise LimitError(
            f"Sending all of it takes {count} images, and the provider takes "
            f"{limits.max_images} in a request. Pass the pages or frames that matter."
        )


def _fair_share(files: Sequence[ImageFile], budget: int) -> int:
    """The most bytes that an image may keep, so that all fit. A PDF or video can't shrink."""
    sizes = sorted(len(file.data) for file in files if file.is_image)
    left = budget - sum(len(file.data) for file in files if not file.is_image)
    for done, size in enumerate(sizes):
        if left > 0 and size > (share := left // (len(sizes) - done)):
            return share
        left -= size
    raise LimitError(f"The files pass the provider's limit of {budget / 1e6:.0f} MB a request.")
