"""Images that are already pixels: PIL images, numpy arrays and torch tensors."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mirage_guard.errors import ArgumentTypeError, UsageError
from mirage_guard.images import limits
from mirage_guard.images.reader import Reader
from mirage_guard.images.render import Page, render, stretch, tone_map, upright_turn
from mirage_guard.images.unusable import UnusableImage, decoding

_CHANNEL_COUNTS = (1, 3, 4)
_OVERSHOOT = 0.25  # Bicubic resizing leaves floats outside their range by up to this share.


class MemoryReader(Reader):
    """Holds a private copy, so later edits by the caller can't reach the provider unchecked."""

    kind = "PIL"
    positions = (0,)

    def __init__(self, image: Image.Image) -> None:
        if not image.width or not image.height:
            raise UnusableImage("The image has no pixels.", "missing")
        limits.check_size(*image.size)
        self.is_lossy = image.format in ("JPEG", "MPO")
        with decoding(self.kind):
            self._image = _copy(image)
        self._turn = upright_turn(self._image)  # Parses the EXIF before threads can share it.

    def content(self) -> Iterator[bytes]:
        image = self._image
        looks = [image.info.get(key) for key in ("transparency", "icc_profile")]
        palette = image.getpalette("RGBA")
        yield repr((image.mode, image.size, palette, self._turn, looks)).encode()
        yield image.tobytes()

    def render(self, positions: Sequence[int], side: int | None) -> Iterator[Page]:
        yield render(self._image, side)


def _copy(image: Image.Image) -> Image.Image:
    try:
        return image.copy()
    except (AssertionError, AttributeError, ValueError) as error:
        # Pillow raises one of these for a closed image, depending on how it was closed.
        is_unloaded = bool(getattr(image, "tile", None))
        if "closed" in str(error) or (is_unloaded and getattr(image, "fp", None) is None):
            raise UnusableImage(
                "The PIL image is closed: pass it while its file is open, or pass a copy.",
                "missing",
            ) from None
        raise


def is_array(source: object) -> bool:
    torch = sys.modules.get("torch")  # Whoever holds a tensor has imported it.
    return isinstance(source, (np.ndarray, getattr(torch, "Tensor", np.ndarray)))


def array_images(array: Any) -> list[Image.Image]:
    """The image in an array or tensor, or each image of a batch."""
    shape = tuple(array.shape)
    if 0 in shape:
        raise UnusableImage("The image array is empty.", "missing")
    if len(shape) == 4:
        limits.check_image_count(shape[0])
        return [image for item in array for image in array_images(item)]
    channel_axis = _channel_axis(shape)
    height, width = (length for axis, length in enumerate(shape) if axis != channel_axis)
    limits.check_size(width, height)
    samples = np.asarray(array) if isinstance(array, np.ndarray) else _from_tensor(array)
    if channel_axis is not None:
        is_grey = shape[channel_axis] == 1
        samples = np.moveaxis(samples, channel_axis, -1)
        samples = samples[..., 0] if is_grey else samples
    return [Image.fromarray(_eight_bits(samples))]


def _from_tensor(tensor: Any) -> NDArray[Any]:
    tensor = tensor.float() if tensor.is_floating_point() else tensor  # numpy has no bfloat16.
    return np.asarray(tensor.numpy(force=True))


def _channel_axis(shape: tuple[int, ...]) -> int | None:
    if len(shape) == 2:
        return None
    axes = [axis for axis in (0, 2) if len(shape) == 3 and shape[axis] in _CHANNEL_COUNTS]
    if len(axes) != 1:
        raise UsageError(
            f"The layout of an array of shape {shape} is ambiguous. Pass (H, W), (H, W, C) or "
            "(C, H, W) with 1, 3 or 4 channels, a list or batch of those, or a PIL image."
        )
    return axes[0]


def _eight_bits(samples: NDArray[Any]) -> NDArray[np.uint8]:
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.kind not in "buif":
        raise ArgumentTypeError(f"An image array must hold real numbers, not {samples.dtype}.")
    low, high = float(samples.min()), float(samples.max())
    if low >= -_OVERSHOOT * high and high <= 1 + _OVERSHOOT:  # Floats, or a mask.
        return stretch(samples, 0, 1)
    if samples.dtype.kind == "f":
        # Small fractions could as well be a standardised image, or a depth map.
        if low >= 0 and high < 256 and (high >= 16 or not (samples % 1).any()):
            return stretch(samples, 0, 255)
    elif low >= 0 and high <= 65535:
        return tone_map(samples)
    raise UsageError(
        f"The range of a {samples.dtype} array with values from {low:.3g} to {high:.3g} is "
        "ambiguous. Undo any normalisation and pass uint8, uint16, or floats from 0 to 1."
    )
