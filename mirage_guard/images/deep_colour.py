"""16-bit colour in PNG and TIFF files, of which Pillow keeps only each sample's high byte."""

import io
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin, TiffTags
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile as PillowFile

from mirage_guard.images.render import SENSOR_DEPTHS, stretch, tone_map

_RAW_MODE = re.compile(r"(RGB[AX]?|[RGBA]);16[BLN]")  # Big-endian, little-endian or native.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_SENSOR_WHITES = [2**depth - 1 for depth in SENSOR_DEPTHS]
_FULL_RANGE = 64  # A high byte that no 14-bit value reaches.
_LAYOUT_TAGS = (
    *(Tag.ImageWidth, Tag.ImageLength, Tag.Orientation, Tag.Compression, Tag.Predictor),
    *(Tag.FillOrder, Tag.RowsPerStrip, Tag.TileWidth, Tag.TileLength),
)


def rescaled_colour(image: PillowFile, reopen: Callable[[], PillowFile]) -> Image.Image | None:
    """A page whose 16-bit colour holds a camera's 8 to 14 bits, scaled as grey is. Else None.

    `image` is not loaded yet, and `reopen` opens its file again.
    """
    if not _is_deep_colour(image):
        return None
    high = np.asarray(image)
    if high[..., :3].max() >= _FULL_RANGE:
        return None
    again = reopen()
    again.seek(image.tell())
    if _has_compressed_planes(again):
        samples = np.dstack([_plane(again, band) for band in range(high.shape[2])])
    else:
        samples = high.astype(np.uint16) << 8 | _low_bytes(again)
    levels = high.copy()
    levels[..., :3] = tone_map(samples[..., :3])
    if image.mode == "RGBA" and (opaque := int(samples[..., 3].max())) in _SENSOR_WHITES:
        levels[..., 3] = stretch(samples[..., 3], 0, opaque)
    if np.array_equal(levels, high):
        return None
    scaled = Image.fromarray(levels)
    scaled.info = image.info  # A PNG's orientation is there.
    return scaled


def _is_deep_colour(image: PillowFile) -> bool:
    # An animation's frames are drawn over each other, so their bytes can't be paired.
    if image.format not in ("PNG", "TIFF") or getattr(image, "custom_mimetype", None):
        return False
    return bool(image.tile and _RAW_MODE.fullmatch(_arguments(image.tile[0].args)[0]))


def _low_bytes(image: PillowFile) -> NDArray[np.uint8]:
    """Told the opposite byte order, Pillow keeps the other byte."""
    for number, tile in enumerate(image.tile):
        mode, *rest = _arguments(tile.args)
        image.tile[number] = tile._replace(args=(mode[:-1] + _OTHER_ORDER[mode[-1]], *rest))
    return np.asarray(image)


def _has_compressed_planes(image: Any) -> bool:
    """For these, Pillow ignores the byte order that it is told."""
    is_compressed = getattr(image, "use_load_libtiff", False)
    return bool(is_compressed and image.tag_v2.get(Tag.PlanarConfiguration) == 2)


def _plane(image: Any, band: int) -> NDArray[np.uint16]:
    """One colour of a TIFF that stores them apart, read through a header that calls it grey."""
    tags = image.tag_v2
    grey = TiffImagePlugin.ImageFileDirectory_v2(prefix=tags.prefix)
    grey.update({tag: tags[tag] for tag in _LAYOUT_TAGS if tag in tags})
    grey.update({Tag.BitsPerSample: 16, Tag.PhotometricInterpretation: 1})
    # Pillow moves the offsets of strips past the new header, and libtiff takes them for tiles too.
    for strips, tiles in (
        (Tag.StripOffsets, Tag.TileOffsets),
        (Tag.StripByteCounts, Tag.TileByteCounts),
    ):
        values = tags.get(strips) or tags[tiles]
        count = len(values) // tags[Tag.SamplesPerPixel]
        grey.tagtype[strips] = TiffTags.LONG
        grey[strips] = values[band * count : (band + 1) * count]
    file = io.BytesIO()
    grey.save(file)
    file.write(image.fp.getvalue())
    file.seek(0)
    return np.asarray(TiffImagePlugin.TiffImageFile(file))


def _arguments(args: Any) -> tuple[Any, ...]:
    """A decoder's arguments, of which the first is the raw mode."""
    return args if isinstance(args, tuple) else (args,)
