"""Image files for a provider."""

from __future__ import annotations

import base64
import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from PIL import Image

from mirage_guard.errors import LimitError, UsageError

THUMBNAIL_SIDE = 768
_STRIP_THUMBNAIL = (256, 2048)  # A long screenshot keeps this width, up to this length.
_ENCODERS: dict[str, tuple[str, dict[str, Any]]] = {
    "image/bmp": ("BMP", {}),  # For backends in this process, where compression only costs time.
    "image/png": ("PNG", {"compress_level": 3}),
    "image/jpeg": ("JPEG", {"quality": 95, "subsampling": 0}),
    "image/webp": ("WEBP", {"quality": 95}),
}
_MAX_ENCODER_SIDE = 16383  # WebP's, the smallest of them.


@dataclass(frozen=True, repr=False)
class ImageFile:
    """An encoded image and its true media type."""

    data: bytes
    media_type: str

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode("ascii")

    @property
    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"

    def __repr__(self) -> str:
        return f"ImageFile({self.media_type}, {len(self.data)} bytes)"


@dataclass(frozen=True)
class ProviderLimits:
    """What a provider takes for one image. `max_bytes` counts bytes before base64."""

    media_types: frozenset[str] = frozenset(_ENCODERS) - {"image/bmp"}
    max_bytes: int = 20_000_000
    max_side: int = 8000


def convert(image: Image.Image, limits: ProviderLimits, *, is_lossy: bool) -> ImageFile:
    """Encode a rendered image, giving up exactness before size, and size only as needed."""
    media_types = [media_type for media_type in _ENCODERS if media_type in limits.media_types]
    if not media_types:
        raise UsageError("A provider must take at least one of PNG, JPEG and WebP.")
    if is_lossy:  # PNG would spend megabytes on preserving a photograph's artefacts.
        media_types.sort(key="image/png".__eq__)
    scale = min(1, min(limits.max_side, _MAX_ENCODER_SIDE) / max(image.size))
    while True:
        scaled = _scaled(image, scale)
        smallest = math.inf
        for file in _candidates(scaled, media_types[: 1 if is_lossy else 2]):
            if len(file.data) <= limits.max_bytes:
                return file
            smallest = min(smallest, len(file.data))
        if scaled.size == (1, 1):
            raise LimitError(f"No image fits the provider's limit of {limits.max_bytes} bytes.")
        scale *= 0.95 * math.sqrt(limits.max_bytes / smallest)


def thumbnail(image: Image.Image) -> ImageFile:
    short, long = sorted(image.size)
    width, length = _STRIP_THUMBNAIL
    scale = min(1, max(THUMBNAIL_SIDE / long, width / short), length / long)
    return _encode(_scaled(image, scale), "image/jpeg", quality=85)


def _candidates(image: Image.Image, media_types: list[str]) -> Iterator[ImageFile]:
    for media_type in media_types:
        yield _encode(image, media_type)
    if media_types[-1] != "image/png":
        yield _encode(image, media_types[-1], quality=85, subsampling=2)


def _scaled(image: Image.Image, scale: float) -> Image.Image:
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    if size == image.size:
        return image
    return image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)


def _encode(image: Image.Image, media_type: str, **overrides: int) -> ImageFile:
    name, options = _ENCODERS[media_type]
    buffer = io.BytesIO()
    image.save(buffer, name, **options | overrides)
    return ImageFile(buffer.getvalue(), media_type)
