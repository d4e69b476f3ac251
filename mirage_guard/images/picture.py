"""One source of images, decoded when and as far as it is needed."""

from __future__ import annotations

import hashlib

from PIL import Image

from mirage_guard.images import export
from mirage_guard.images.export import ImageFile, ProviderLimits
from mirage_guard.images.reader import Reader
from mirage_guard.images.render import ANALYSIS_SIDE
from mirage_guard.images.unusable import decoding


class Picture:
    """An image file or an image in memory. Made by `open_images`; safe to share among threads."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        # Not `cached_property`: before Python 3.12 it holds one lock across all instances.
        self._key: bytes | None = None
        self._frames: tuple[Image.Image, ...] | None = None
        self._is_as_stored = False

    @property
    def key(self) -> bytes:
        """A SHA-256 hash of the content."""
        if self._key is None:
            digest = hashlib.sha256(self._reader.kind.encode())
            for part in self._reader.content():
                digest.update(part)
            self._key = digest.digest()
        return self._key

    @property
    def frame_count(self) -> int:
        """The length of `frames()`, known without decoding."""
        return len(self._reader.positions)

    def frames(self) -> tuple[Image.Image, ...]:
        """Every page, or a few frames of an animation: RGB, upright and reduced for analysis."""
        if self._frames is None:
            with decoding(self._reader.kind):
                pages = list(self._reader.render(self._reader.positions, ANALYSIS_SIDE))
            self._is_as_stored = pages[0].is_as_stored
            self._frames = tuple(page.image.convert("RGB") for page in pages)
        return self._frames

    def export(self, limits: ProviderLimits) -> list[ImageFile]:
        """The files that show a provider what `frames()` shows, one a frame, at full size."""
        self.frames()  # Bytes that we can't decode are never passed on.
        reader = self._reader
        with decoding(reader.kind):
            if self._is_as_stored and (original := reader.original(limits)):
                return [original]
            pages = reader.render(reader.positions, None)
            return [export.convert(page.image, limits, is_lossy=reader.is_lossy) for page in pages]

    def thumbnail(self, frame: int = 0) -> ImageFile:
        """A small JPEG of `frames()[frame]`, without tags."""
        position = self._reader.positions[frame]
        with decoding(self._reader.kind):
            (page,) = self._reader.render([position], export.THUMBNAIL_SIDE)
            return export.thumbnail(page.image)

    def __repr__(self) -> str:
        return f"Picture({self._reader.kind}, frames={self.frame_count})"
