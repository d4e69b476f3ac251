"""Ways to degrade a photo of a page: past reading, or mildly.

Strengths are in `unit`s, a thousandth of the page's mean side; a line of print is 10 to 20 high.
The legibility thresholds were chosen on train images, degraded in these ways.
"""

import io
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

Rng = np.random.Generator
type Ruin = Callable[[Image.Image, Rng], Image.Image]
Resampling = Image.Resampling


def unit(page: Image.Image) -> float:
    return math.sqrt(page.width * page.height) / 1000


def blurred(page: Image.Image, units: float) -> Image.Image:
    return page.filter(ImageFilter.GaussianBlur(units * unit(page)))


def shrunk(page: Image.Image, side: float) -> Image.Image:
    scale = side / max(page.size)
    return page.resize((round(page.width * scale) or 1, round(page.height * scale) or 1))


def exposed(page: Image.Image, rng: Rng, gain: float, lift: float, noise: float) -> Image.Image:
    grain = rng.normal(0, noise, (page.height, page.width, 1))
    return from_levels(np.asarray(page) * gain + lift + grain)


def compressed(page: Image.Image, quality: int) -> Image.Image:
    buffer = io.BytesIO()
    page.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer).convert("RGB")


def smeared(page: Image.Image, offsets: NDArray[Any]) -> Image.Image:
    """The mean of copies moved by each of `offsets`, (n, 2), in units."""
    steps = np.rint((offsets - offsets.mean(axis=0)) * unit(page)).astype(int)
    margin = int(np.abs(steps).max())
    padded = np.pad(np.asarray(page), [(margin, margin), (margin, margin), (0, 0)], "edge")
    total = np.zeros((page.height, page.width, 3), np.uint16)
    for y, x in steps + margin:
        total += padded[y : y + page.height, x : x + page.width]
    return from_levels(total / len(steps))


def moved(page: Image.Image, rng: Rng, units: float) -> Image.Image:
    angle = rng.uniform(0, math.pi)
    path = np.linspace(0, units, 2 + round(units))
    return smeared(page, np.outer(path, [math.sin(angle), math.cos(angle)]))


def overexposed(page: Image.Image, rng: Rng) -> Image.Image:
    """Light bleeds into the print, and the paper clips."""
    soft = blurred(page, 2.5)
    ink = float(np.percentile(np.asarray(soft.convert("L")), 1))
    return exposed(soft, rng, 1.5, 240 - 1.5 * ink, 1)


def defocused(page: Image.Image, rng: Rng) -> Image.Image:
    turns = np.arange(200)
    disc = rng.uniform(9, 16) * np.sqrt(turns / 200) * [np.sin(2.4 * turns), np.cos(2.4 * turns)]
    return exposed(smeared(page, disc.T), rng, 1, 0, 3)


def shaken(page: Image.Image, rng: Rng) -> Image.Image:
    path = rng.normal(size=(80, 2)).cumsum(axis=0).cumsum(axis=0)
    return smeared(page, path * rng.uniform(35, 60) / np.ptp(path, axis=0).max())


def frosted(page: Image.Image, rng: Rng) -> Image.Image:
    """Seen through textured glass: each pixel comes from somewhere near."""
    grid = np.indices((page.height, page.width))
    y, x = (grid + rng.normal(0, 7 * unit(page), grid.shape)).astype(int)
    return blurred(
        Image.fromarray(np.asarray(page)[y.clip(0, page.height - 1), x.clip(0, page.width - 1)]), 1
    )


def covered(page: Image.Image, rng: Rng) -> Image.Image:
    """A finger before the lens hides all but one edge."""
    mask = Image.new("L", page.size)
    width, height = page.size
    box = (-width, rng.uniform(0.05, 0.15) * height, 2 * width, 3 * height)
    ImageDraw.Draw(mask).ellipse(box, fill=255)
    finger = exposed(Image.new("RGB", page.size, (150, 70, 55)), rng, 1, 0, 3)
    return Image.composite(finger, page, blurred(mask, 30))


def glared(page: Image.Image, rng: Rng) -> Image.Image:
    """A reflection whites out all but the corners."""
    y, x = np.ogrid[-1 : 1 : page.height * 1j, -1 : 1 : page.width * 1j]
    light = 900 * np.exp(-(x * x + y * y) / rng.uniform(0.6, 0.9))
    return from_levels(np.asarray(page) + light[..., None])


def torn(page: Image.Image, rng: Rng) -> Image.Image:
    shifts = rng.normal(0, 15 * unit(page), page.height).astype(int)
    rows = zip(np.asarray(page), shifts, strict=True)
    return Image.fromarray(np.stack([np.roll(row, shift, axis=0) for row, shift in rows]))


def zoomed(page: Image.Image, factor: float) -> Image.Image:
    left, top = (length * (1 - 1 / factor) / 2 for length in page.size)
    return page.resize(
        page.size, Resampling.NEAREST, (left, top, page.width - left, page.height - top)
    )


def averaged(copies: list[Image.Image]) -> Image.Image:
    return from_levels(
        np.stack([np.asarray(c) for c in copies]).sum(axis=0, dtype=np.uint16) / len(copies)
    )


def from_levels(levels: NDArray[Any]) -> Image.Image:
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


TUNED: dict[str, Ruin] = {
    "blur": lambda page, rng: blurred(page, rng.uniform(4, 14)),
    "noisy blur": lambda page, rng: exposed(blurred(page, rng.uniform(4, 10)), rng, 0.8, 0, 6),
    "motion": lambda page, rng: moved(page, rng, rng.uniform(22, 60)),
    "tiny": lambda page, rng: shrunk(page, rng.uniform(36, 160)),
    "pixelated": lambda page, rng: shrunk(page, rng.uniform(30, 130)).resize(
        page.size, Resampling.NEAREST
    ),
    "dark": lambda page, rng: exposed(page, rng, rng.uniform(0.02, 0.05), 4, 5),
    "noise": lambda page, rng: exposed(page, rng, 0.4, 70, rng.uniform(60, 100)),
    "overexposed": overexposed,
    "compressed": lambda page, rng: compressed(shrunk(page, rng.uniform(250, 400)), 2),
    "camera shake": shaken,
    "frosted glass": frosted,
    "finger on the lens": covered,
    "denoised to paint": lambda page, rng: (
        shrunk(page, 400).filter(ImageFilter.MedianFilter(7)).resize(page.size)
    ),
}
VALIDATION: dict[str, Ruin] = {
    "defocus": defocused,
    "enlarged thumbnail": lambda page, rng: compressed(
        shrunk(page, rng.uniform(80, 150)), 50
    ).resize(page.size, Resampling.LANCZOS),
    "steamed lens": lambda page, rng: exposed(blurred(page, 4), rng, 0.2, 170, 2),
    "night shot": lambda page, rng: compressed(exposed(moved(page, rng, 15), rng, 0.08, 5, 7), 40),
    "zoom blur": lambda page, rng: averaged([zoomed(page, z) for z in np.linspace(1, 1.3, 16)]),
    "spin blur": lambda page, rng: averaged([page.rotate(a) for a in np.linspace(-8, 8, 24)]),
    "glare": glared,
    "ink bleed": lambda page, rng: blurred(shrunk(page, 600).filter(ImageFilter.MinFilter(7)), 2),
    "coarse fax": lambda page, rng: (
        shrunk(page, rng.uniform(130, 200)).convert("1").convert("RGB").resize(page.size, 0)
    ),
    "torn scan lines": torn,
}
MILD: dict[str, Ruin] = {
    "soft": lambda page, rng: blurred(page, 1),
    "slight motion": lambda page, rng: moved(page, rng, 3),
    "smaller": lambda page, rng: shrunk(page, 0.65 * max(page.size)),
    "dim": lambda page, rng: exposed(page, rng, 0.3, 0, 2),
    "faded": lambda page, rng: exposed(page, rng, 0.35, 160, 1),
    "grainy": lambda page, rng: exposed(page, rng, 1, 0, 12),
    "blocky": lambda page, rng: compressed(page, 20),
}
