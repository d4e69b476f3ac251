"""From RGB images to the tensor that an image tower takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from mirage_guard.encoders.runtime import Runtime

_LONGEST_RATIO = 8


@dataclass(frozen=True)
class Preprocess:
    """`crop` keeps the central square, as CLIP was trained; otherwise the image is squashed."""

    size: int
    mean: Sequence[float]
    std: Sequence[float]
    resample: Image.Resampling
    crop: bool

    def view(self, image: Image.Image) -> tuple[float, float, float, float]:
        """The box of the image that the encoder sees."""
        width, height = image.size
        if not self.crop:
            return 0, 0, width, height
        side = min(width, height)
        return (width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2

    def __call__(self, images: Sequence[Image.Image], runtime: Runtime) -> torch.Tensor:
        """Normalised pixels, as (images, 3, size, size)."""
        squares = [np.asarray(self.square(image)) for image in images]
        # Bytes cross to the device, which is a quarter of the traffic of floats.
        pixels = torch.from_numpy(np.stack(squares)).to(runtime.device).permute(0, 3, 1, 2)
        mean, std = (
            torch.tensor([self.mean, self.std], device=runtime.device)[..., None, None] * 255
        )
        return pixels.sub(mean).div_(std).to(runtime.dtype)

    def square(self, image: Image.Image) -> Image.Image:
        """The image as the encoder sees it."""
        if not self.crop or max(image.size) > _LONGEST_RATIO * min(image.size):
            return image.resize((self.size, self.size), self.resample, self.view(image))
        # Scaled whole and then cut on the pixel grid, to match CLIP's own preprocessing exactly.
        width, height = (int(self.size * side / min(image.size)) for side in image.size)
        left, top = round((width - self.size) / 2), round((height - self.size) / 2)
        scaled = image.resize((width, height), self.resample)
        return scaled.crop((left, top, left + self.size, top + self.size))
