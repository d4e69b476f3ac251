"""Image files that Pillow decodes, recognised by content."""

import io
import itertools
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NoReturn

from PIL import ExifTags, Image, TiffImagePlugin
from PIL import ImageFile as pillow_files
from PIL.ImageFile import ImageFile as PillowFile

from mirage_guard.errors import require
from mirage_guard.images import limits
from mirage_guard.images.deep_colour import rescaled_colour
from mirage_guard.images.export import ImageFile, ProviderLimits
from mirage_guard.images.jpeg import LargeJpeg
from mirage_guard.images.reader import Reader, spread
from mirage_guard.images.render import Page, reduction, render, with_square_pixels
from mirage_guard.images.tags import png_to_decode, without_tags
from mirage_guard.images.unusable import UnusableImage, decoding

# Named one by one because some of Pillow's other plugins, such as EPS, start programs.
_COMMON_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF")
_OTHER_FORMATS = ("WEBP", "AVIF", "JPEG2000", "ICO", "PSD", "QOI", "PCX")
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_NOT_IMAGES = {
    b"<svg": "an SVG drawing; render it to an image first",
    b"<html": "a web page, not an image",
    b"<!doctype html": "a web page, not an image",
}
_PREVIEW_OR_MASK = 0b101  # Bits of a TIFF directory's NewSubfileType.


class EncodedReader(Reader):
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.kind = image_format(data) or _reject(data)
        self.is_lossy = self.kind in ("JPEG", "HEIC", "AVIF")
        with decoding(self.kind):
            image = self.open()
            self.positions = self._find_positions(image)

    def content(self) -> Iterator[bytes]:
        yield self._data

    def open(self) -> PillowFile:
        """Parse the header."""
        stream = io.BytesIO(png_to_decode(self._data) if self.kind == "PNG" else self._data)
        image: PillowFile
        if self.kind == "HEIC":
            image = require("pillow_heif", "heic").HeifImageFile(stream)
        elif self.kind == "JPEG":  # Not the factory: a phone's extra MPO frames are no pages.
            image = LargeJpeg(self._data)
        else:
            image = Image.OPEN[self.kind][0](stream, "")
        limits.check_size(*image.size)
        return image

    def render(self, positions: Sequence[int], side: int | None) -> Iterator[Page]:
        image = self.open()
        if pillow_files.LOAD_TRUNCATED_IMAGES:
            self._insist_on_whole(image)
        for position in positions:
            while self.kind == "GIF" and image.tell() < position:  # Its canvas can grow.
                image.seek(image.tell() + 1)
                limits.check_size(*image.size)
                limits.check_animation(*image.size, self.positions[-1] + 1)
            image.seek(position)
            if self.kind == "JPEG":  # A HEIC's draft is a separate picture, which may differ.
                factor = reduction(image.size, side)
                image.draft(None, (max(1, image.width // factor), max(1, image.height // factor)))
            is_coarse_fax = _is_coarse_fax(image)  # Loading removes the orientation tag.
            scaled = rescaled_colour(image, self.open)
            image.load()
            page = render(scaled or image, side)
            if scaled:
                page = page._replace(is_as_stored=False)
            if is_coarse_fax:
                page = Page(with_square_pixels(page.image, 2), False)
            yield page

    def original(self, limits: ProviderLimits) -> ImageFile | None:
        media_type = f"image/{self.kind.lower()}"
        if media_type not in limits.media_types or len(self._data) > limits.max_bytes:
            return None
        image = self.open()
        if getattr(image, "n_frames", 1) > 1 or limits.scale_for(image.size) < 1:
            return None
        data = without_tags(self.kind, self._data)
        return ImageFile(data, media_type) if data else None

    def _insist_on_whole(self, image: PillowFile) -> None:
        """Raise as Pillow does by default, although the host has told it to accept damage."""
        if self.kind == "PNG":
            self.open().verify()
        elif self.kind == "HEIC":
            _ = require("pillow_heif", "heic").open_heif(io.BytesIO(self._data)).data
        read_more = getattr(image, "load_read", None)

        def read_or_raise(count: int) -> bytes:
            with suppress(IndexError, struct.error):  # Pillow would take these for the end too.
                if data := (read_more or image.fp.read)(count):  # type: ignore[union-attr]
                    return data
            raise OSError("The file is cut short.")

        image.load_read = read_or_raise  # type: ignore[attr-defined]

    def _find_positions(self, image: PillowFile) -> list[int]:
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            return _tiff_pages(image)
        if self.kind not in _ANIMATED_FORMATS:
            return [image.tell()]
        count = getattr(image, "n_frames", 1)
        limits.check_animation(*image.size, count)
        return spread(count)


def _tiff_pages(image: TiffImagePlugin.TiffImageFile) -> list[int]:
    pages = []
    for position in itertools.count():
        try:
            image.seek(position)
        except EOFError:
            break
        if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _PREVIEW_OR_MASK:
            limits.check_size(*image.size)
            pages.append(position)
        limits.check_image_count(max(len(pages), position // 4))
    return pages or [0]


def _is_coarse_fax(image: PillowFile) -> bool:
    """A fax in standard mode has 204 by 98 dots an inch, so each of its rows stands for two."""
    tags = getattr(image, "tag_v2", {})
    if image.mode != "1" or tags.get(ExifTags.Base.Orientation, 1) > 4:
        return False
    across, down = tags.get(ExifTags.Base.XResolution), tags.get(ExifTags.Base.YResolution)
    return bool(across and down and 1.9 * down < across < 2.2 * down)


def image_format(data: bytes) -> str | None:
    """Pillow's name for the format, told from the first 48 bytes."""
    if data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS and b"avif" not in data[16:48]:
        return "HEIC"
    for register, names in ((Image.preinit, _COMMON_FORMATS), (Image.init, _OTHER_FORMATS)):
        register()
        for name in names:
            accepts = Image.OPEN[name][1] if name in Image.OPEN else None
            if accepts and accepts(data[:16].ljust(16)) is True:
                return name
    return None


def _reject(data: bytes) -> NoReturn:
    start = data[:512].lower()
    what = next(
        (what for marker, what in _NOT_IMAGES.items() if marker in start),
        "not an image, PDF or video in a format that we read",
    )
    raise UnusableImage(f"The file is {what}.", "undecodable")
