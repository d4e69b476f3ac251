"""For a guard that only watches: what the caller gave goes out, whatever we make of it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image

from mirage_guard.errors import LimitError
from mirage_guard.images import export
from mirage_guard.images.export import ImageFile, ProviderLimits
from mirage_guard.images.sources import (
    check_file_type,
    data_url_bytes,
    is_data_url,
    is_seekable,
    is_url,
    load_images,
    media_type_of,
    open_images,
)
from mirage_guard.images.unusable import UnusableImage, decoding


def rereadable(source: Any, *, allow_private_urls: bool) -> Any:
    """A pipe or a signed URL is good for one read only, so that is done here."""
    if hasattr(source, "read"):
        check_file_type(source)
        with suppress(OSError, ValueError):  # A closed file is reported when it is loaded.
            return source if is_seekable(source) else source.read()
    if is_url(source) and not is_data_url(source):
        with suppress(LimitError):
            return load_images(source, allow_private_urls=allow_private_urls)[0]
    return source


def export_as_given(sources: Sequence[Any], limits: ProviderLimits) -> list[ImageFile]:
    """Each source as usual if we can read it, and else as its own bytes, if it has any."""
    files = []
    for source in sources:
        try:
            files += [file for picture in open_images(source) for file in picture.export(limits)]
        except UnusableImage, LimitError:
            with suppress(OSError, ValueError, UnusableImage):
                files += _unread(source, limits)
    # Bytes in no known format would make the provider reject the real images too.
    known = [file for file in files if file.media_type]
    return known or [ImageFile(file.data, "image/jpeg") for file in files]


def _unread(source: Any, limits: ProviderLimits) -> list[ImageFile]:
    if isinstance(source, Image.Image):
        with decoding("PIL"):
            pixels = source.convert("RGB")
        return [export.convert(pixels, limits, is_lossy=True)]
    data = b""
    if isinstance(source, bytes | bytearray | memoryview):
        data = bytes(source)
    elif hasattr(source, "read"):
        position = source.tell()
        source.seek(0)
        data = source.read()
        source.seek(position)
    elif is_data_url(source):
        data = data_url_bytes(source.strip())
    elif isinstance(source, str | Path) and Path(source).expanduser().is_file():
        data = Path(source).expanduser().read_bytes()
    return [ImageFile(data, media_type_of(data[:1024]))] if data else []
