"""Decoded pixels of any mode to the 8-bit, opaque, upright image that a person would see."""

import io
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFilter

from mirage_guard.images import limits

ANALYSIS_SIDE = 384  # The largest input among the encoders.
MAX_REDUCED_PIXELS = 4_000_000
SENSOR_DEPTHS = (8, 10, 12, 14, 16)
_PLAIN_MODES = ("1", "L", "P", "RGB", "LA", "PA", "RGBA")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Page(NamedTuple):
    image: Image.Image  # L or RGB, without tags.
    is_as_stored: bool  # A viewer that ignores orientation, alpha and depth shows the same.


def render(image: Image.Image, side: int | None) -> Page:
    """Make a copy, halved for as long as its short side stays at least `side`."""
    turn = upright_turn(image)
    shown = _with_eight_bits(image)
    backdrop = _backdrop(shown) if shown.mode == "RGBA" else None
    if backdrop is not None:
        page = Image.new("RGB", shown.size, backdrop)
        page.paste(shown, mask=shown)
        shown = page
    shown = shown.reduce(reduction(shown.size, side))  # Always a copy.
    shown.info = {}
    is_as_stored = image.mode in _PLAIN_MODES and turn is None and backdrop is None
    return Page(shown if turn is None else shown.transpose(turn), is_as_stored)


def reduction(size: tuple[int, int], side: int | None) -> int:
    """A power of two, as JPEG offers, so that every format of a picture reduces alike."""
    factor = 1
    while side and (
        min(size) >= 2 * factor * side or size[0] * size[1] > MAX_REDUCED_PIXELS * factor**2
    ):
        factor *= 2
    return factor


def with_square_pixels(image: Image.Image, tallness: float) -> Image.Image:
    """Enlarge one side of an image whose pixels are `tallness` times as tall as they are wide."""
    size = round(image.width / min(tallness, 1)), round(image.height * max(tallness, 1))
    limits.check_size(*size)
    return image if size == image.size else image.resize(size)


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a picture whose EXIF block is damaged as it is stored.
        return None


def stretch(values: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    """Map `black` to 0 and `white` to 255."""
    with np.errstate(all="ignore"):
        scaled = np.subtract(values, black, dtype=np.float32)
        scaled *= 255 / (white - black or 1)
    np.nan_to_num(scaled, copy=False)
    return np.asarray(np.rint(scaled.clip(0, 255, out=scaled), out=scaled), np.uint8)


def tone_map(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Bring 16-bit, 32-bit or float samples, whose scale no header states, to 8 bits."""
    is_float = values.dtype.kind == "f"
    finite = values[np.isfinite(values)] if is_float else values
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    if is_float and low >= -0.05 and high <= 1.05:
        return stretch(values, 0, 1)
    if low < 0 or high > 65535:
        return stretch(values, low, high)
    if not is_float and high > 255 and not (values % 257).any():  # Widened from 8 bits.
        return stretch(values, 0, 65535)
    white = next(2**depth - 1 for depth in SENSOR_DEPTHS if high < 2**depth)
    # Measurements on an offset, such as CT numbers plus 32768, fill a sliver of their scale.
    if (is_float or white > 255) and 0 < high - low < white / 8:
        return stretch(values, low, high)
    return stretch(values, 0, white)


def _has_transparency(image: Image.Image) -> bool:
    if not image.has_transparency_data:
        return False
    with_alpha = image if "A" in image.getbands() else image.convert("RGBA")
    return with_alpha.getchannel("A").getextrema() != (255, 255)


def _with_eight_bits(image: Image.Image) -> Image.Image:
    """The image as L or RGB, or as RGBA where something shows through."""
    if image.mode.startswith(("I", "F")):
        grey = tone_map(np.asarray(image))
        # Pillow honours a TIFF's "white is zero" only up to 8 bits.
        is_negative = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0
        return Image.fromarray(255 - grey if is_negative else grey)
    if image.mode == "CMYK":
        return _from_print_colours(image)
    if image.mode == "La":
        image = image.convert("LA")
    mode = "RGBA" if _has_transparency(image) else "L" if image.mode in ("1", "L", "LA") else "RGB"
    if mode == "RGB" and image.mode == "P" and image.has_transparency_data:
        image = image.convert("RGBA")  # Pillow warns when a palette's alpha is dropped directly.
    return image if image.mode == mode else image.convert(mode)


def _from_print_colours(image: Image.Image) -> Image.Image:
    if profile := image.info.get("icc_profile"):
        from PIL import ImageCms

        try:
            screen = ImageCms.createProfile("sRGB")
            shown = ImageCms.profileToProfile(image, io.BytesIO(profile), screen, outputMode="RGB")
        except ImageCms.PyCMSError:  # Editors leave RGB profiles in CMYK files.
            shown = None
        if shown is not None:
            return shown
    return image.convert("RGB")


def _backdrop(image: Image.Image) -> str:
    """White, unless the ink that borders on the clear parts would vanish against it."""
    small = image.reduce(reduction(image.size, ANALYSIS_SIDE // 2))
    alpha = small.getchannel("A")
    clear_nearby = 255 - np.asarray(alpha.filter(ImageFilter.BoxBlur(1)), np.float32)
    outline = np.asarray(alpha) * clear_nearby
    grey = np.asarray(small.convert("L"))
    light, dark, total = outline[grey > 215].sum(), outline[grey < 64].sum(), outline.sum()
    if light <= 0.2 * total:
        return "white"
    return "black" if dark <= 0.05 * total else "gray"
