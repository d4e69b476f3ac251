"""Image files for a provider."""

import base64
import io
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from PIL import Image

from mirage_guard.errors import LimitError, UsageError

THUMBNAIL_SIDE = 768
_ENCODERS: dict[str, tuple[str, dict[str, Any]]] = {
    "image/bmp": ("BMP", {}),  # For backends in this process, where compression only costs time.
    "image/png": ("PNG", {"compress_level": 3}),
    "image/jpeg": ("JPEG", {"quality": 95, "subsampling": 0}),
    "image/webp": ("WEBP", {"quality": 95}),
}
_LEGIBLE_WIDTH = 1024  # A strip that scaling would make narrower is cut instead.
_PIECE_LENGTH = 2000  # Providers shrink whatever is longer.
_OVERLAP = 64  # So that a line of text at a cut is whole in one of the pieces.
_MAX_ENCODER_SIDE = 16383  # WebP's, the smallest of them.


@dataclass(frozen=True, repr=False)
class ImageFile:
    """An encoded image, PDF or video, and its true media type."""

    data: bytes
    media_type: str

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")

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
    """What a provider takes. Bytes are counted before base64.

    A PDF or video is sent as it is if its type is among `media_types`.
    """

    media_types: frozenset[str] = frozenset(_ENCODERS) - {"image/bmp"}
    max_bytes: int = 20_000_000
    max_side: int = 8000
    max_pixels: int = sys.maxsize
    max_images: int = sys.maxsize
    max_request_bytes: int = sys.maxsize
    many_images: tuple[int, int] | None = None
    """With more images in a request than the first number, the second is their `max_side`."""

    def scale_for(self, size: tuple[int, int]) -> float:
        """What brings an image of that size within the limits: 1 if it is already."""
        return min(1, self.max_side / max(size), math.sqrt(self.max_pixels / math.prod(size)))


def pieces(image: Image.Image, limits: ProviderLimits) -> Iterator[Image.Image]:
    """The image; or, of a strip that is too long to stay legible, overlapping parts in order."""
    short, long = sorted(image.size)
    length = max(short, min(_PIECE_LENGTH, limits.max_side))
    scale = limits.scale_for(image.size)
    if scale == 1 or long <= 3 * short or short * scale >= _LEGIBLE_WIDTH:
        yield image
        return
    overlap = min(_OVERLAP, length // 8)
    count = math.ceil((long - overlap) / (length - overlap))
    for number in range(count):
        start = (long - overlap) * number // count
        end = (long - overlap) * (number + 1) // count + overlap
        is_tall = image.height == long
        yield image.crop((0, start, short, end) if is_tall else (start, 0, end, short))


def convert(image: Image.Image, limits: ProviderLimits, *, is_lossy: bool) -> ImageFile:
    """Encode a rendered image, giving up exactness before size, and size only as needed."""
    media_types = [media_type for media_type in _ENCODERS if media_type in limits.media_types]
    if not media_types:
        raise UsageError("A provider must take at least one of PNG, JPEG and WebP.")
    if is_lossy:  # PNG would spend megabytes on preserving a photograph's artefacts.
        media_types.sort(key="image/png".__eq__)
    scale = min(limits.scale_for(image.size), _MAX_ENCODER_SIDE / max(image.size))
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


def thumbnail(image: Image.Image, side: int) -> ImageFile:
    short, long = sorted(image.size)
    scale = min(1, max(side / long, side / 3 / short), 8 / 3 * side / long)  # A strip gets more.
    return _encode(_scaled(image, scale), "image/jpeg", quality=85)


def _candidates(image: Image.Image, media_types: list[str]) -> Iterator[ImageFile]:
    for media_type in media_types:
        yield _encode(image, media_type)
    if media_types[-1] != "image/png":
        yield _encode(image, media_types[-1], quality=85, subsampling=2)


def _scaled(image: Image.Image, scale: float) -> Image.Image:
    # Rounded down, to stay within a limit on pixels.
    size = max(1, int(image.width * scale + 1e-6)), max(1, int(image.height * scale + 1e-6))
    if size == image.size:
        return image
    return image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)


def _encode(image: Image.Image, media_type: str, **overrides: int) -> ImageFile:
    name, options = _ENCODERS[media_type]
    buffer = io.BytesIO()
    image.save(buffer, name, **options | overrides)
    return ImageFile(buffer.getvalue(), media_type)
