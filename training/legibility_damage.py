"""Random damage to a grey page: past reading, or harmless.

Strengths are relative to `size`, the height of the print in pixels. Every page, ruined or not, also
gets random wear, so that noise or compression alone says nothing.
"""

import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageFilter, ImageOps

from benchmarks.ruins import Resampling, Rng, from_levels

type Floats = NDArray[np.float32]

_FILTERS = (Resampling.NEAREST, Resampling.BOX, Resampling.BILINEAR, Resampling.LANCZOS)


def between(rng: Rng, low: float, high: float) -> float:
    """Log-uniform."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def pick[Choice](rng: Rng, *choices: Choice) -> Choice:
    return choices[rng.integers(len(choices))]


def _field(page: Image.Image, rng: Rng, across: float, down: float) -> Floats:
    """Noise in smooth or square patches of that many pixels."""
    shape = math.ceil(page.height / max(down, 1)), math.ceil(page.width / max(across, 1))
    coarse = Image.fromarray(rng.standard_normal(shape, np.float32))
    return np.asarray(coarse.resize(page.size, pick(rng, Resampling.NEAREST, *_FILTERS[2:])))


def _grain(size: float, rng: Rng) -> tuple[float, float]:
    """Patches smaller than a letter: round, or drawn out into rows or columns."""
    fine, long = size * between(rng, 0.05, 0.4), size * between(rng, 1, 100)
    return pick(rng, (fine, fine), (fine, fine), (fine, long), (long, fine))


def _tones(page: Image.Image) -> tuple[float, float]:
    """Of the ink and of the paper."""
    ink, paper = np.percentile(np.asarray(page)[::5, ::5], [0.7, 60])
    return float(ink), float(paper)


def _jpeg(page: Image.Image, quality: float) -> Image.Image:
    buffer = io.BytesIO()
    page.save(buffer, "JPEG", quality=round(quality))
    return Image.open(buffer)


def _noisy(page: Image.Image, rng: Rng, deviation: float, grain: float = 1) -> Image.Image:
    return from_levels(np.asarray(page) + deviation * _field(page, rng, grain, grain))


def _thresholded(page: Image.Image, level: float) -> Image.Image:
    """`level` runs from 0 at the ink to 1 at the paper."""
    ink, paper = _tones(page)
    return page.point(lambda value: 255 * (value > ink + level * (paper - ink)))


def _copies(page: Image.Image, offsets: NDArray[Any]) -> NDArray[np.uint8]:
    return np.stack([np.roll(np.asarray(page), step, (0, 1)) for step in offsets.astype(int)])


def _hardened(page: Image.Image, size: float, rng: Rng) -> Image.Image:
    """What scanners and phones do to a soft page. It looks crisp again, and reads no better."""
    match rng.integers(7):
        case 0 | 1:
            grainy = _noisy(page, rng, between(rng, 0.5, 12), between(rng, 1, 4))
            return _thresholded(grainy, rng.uniform(0.15, 0.8))
        case 2:
            return ImageOps.autocontrast(page, 0.5)
        case 3:
            sharpen = ImageFilter.UnsharpMask(
                size * rng.uniform(0.1, 0.4), int(rng.integers(100, 400))
            )
            return page.filter(sharpen)
    return page


def blur(page: Image.Image, size: float, rng: Rng) -> Image.Image:
    radii = (size * between(rng, 0.17, 0.6) * rng.uniform(0.8, 1.3, 2)).tolist()
    kind = pick(rng, ImageFilter.GaussianBlur(tuple(radii)), ImageFilter.BoxBlur(1.7 * radii[0]))
    return _hardened(page.filter(kind), size, rng)


def motion(page: Image.Image, size: float, rng: Rng) -> Image.Image:
    path = (rng.normal(size=2) + pick(rng, 0, 1, 3) * rng.normal(size=(20, 2))).cumsum(axis=0)
    path *= size * rng.uniform(0.9, 2.5) / np.ptp(path, axis=0).max()
    return _hardened(from_levels(_copies(page, path).sum(axis=0, dtype=np.uint16) // 20), size, rng)


def echo(page: Image.Image, size: float, rng: Rng) -> Image.Image:
    copies = _copies(page, size * between(rng, 0.2, 0.8) * rng.normal(size=(rng.integers(4, 8), 2)))
    if rng.random() < 0.5:
        return Image.fromarray(copies.min(axis=0))
    mean = from_levels(copies.sum(axis=0, dtype=np.uint16) // len(copies))
    return _hardened(mean, size, rng)


def resample(page: Image.Image, size: float, rng: Rng) -> Image.Image:
    steps = size * between(rng, 0.28, 0.9) * np.array(pick(rng, (1, 1), (1, 1), (0.6, 1.3)))
    shape = [max(8, round(length / step)) for length, step in zip(page.size, steps, strict=True)]
    small = page.resize((shape[0], shape[1]), pick(rng, *_FILTERS))
    match rng.integers(6):
        case 0:
            small = small.convert("1").convert("L")
        case 1:
            small = _jpeg(small, between(rng, 3, 40))
    small = _hardened(small, 4, rng)
    if min(small.size) > 64 and rng.random() < 0.25:
        return small
    return small.resize(page.size, pick(rng, *_FILTERS))


def quantise(page: Image.Image, size: float, rng: Rng) -> Image.Image:
    scale = min(1, rng.uniform(4, 6) / size)
    small = page.resize((round(page.width * scale), round(page.height * scale)))
    return _jpeg(small, between(rng, 1, 8)).resize(page.size, pick(rng, *_FILTERS))


def swell(page: Image.Image, size: float, rng: Rng) -> Image.Image:
    reach = np.linspace(0, size * rng.uniform(0.3, 0.6), 5)
    for direction in ((1, 0), (0, 1)):
        page = Image.fromarray(_copies(page, np.outer(reach, direction)).min(axis=0))
    return _hardened(page.filter(ImageFilter.BoxBlur(size * rng.uniform(0, 0.15))), size, rng)


def displace(page: Image.Image, size: float, rng: Rng) -> Image.Image:
    grain, reach = _grain(size, rng), size * between(rng, 0.25, 0.9)
    y, x = np.indices(page.size[::-1], sparse=True)
    y = (y + (reach * (grain[0] <= grain[1]) * _field(page, rng, *grain)).astype(int)) % page.height
    x = (x + (reach * (grain[0] >= grain[1]) * _field(page, rng, *grain)).astype(int)) % page.width
    moved = Image.fromarray(np.asarray(page)[y, x])
    return moved.filter(ImageFilter.BoxBlur(size * pick(rng, 0, 0, 0.05, 0.1)))


def mask(page: Image.Image, size: float, rng: Rng) -> Image.Image:
    """Most of the print is wiped off, or covered with ink."""
    field = _field(page, rng, *_grain(size, rng))
    is_kept = field > np.quantile(field[::7, ::7], rng.uniform(0.65, 0.9))
    ink, paper = _tones(page)
    return from_levels(np.where(is_kept, np.asarray(page), int(pick(rng, paper, paper, ink))))


def drown(page: Image.Image, size: float, rng: Rng) -> Image.Image:
    """The print is faint or soft under noise or stripes."""
    ink, paper = _tones(page)
    gain = between(rng, 0.03, 0.5)
    soft = page.filter(ImageFilter.BoxBlur(size * rng.uniform(0.1, 0.3)))
    noise = gain * (paper - ink) * rng.uniform(0.4, 1) * _field(page, rng, *_grain(size, rng))
    return from_levels(gain * np.asarray(soft, np.float32) + rng.uniform(0, 1 - gain) * 255 + noise)


def halftone(page: Image.Image, size: float, rng: Rng) -> Image.Image:
    """A screen of dots or lines that is coarser than the strokes."""
    ink, paper = _tones(page)
    period = max(3, size * rng.uniform(0.35, 0.8))
    y, x = np.indices(page.size[::-1], np.float32, sparse=True)
    angles = (rng.uniform(0, np.pi) + np.array([0, pick(rng, 0, np.pi / 2)])).tolist()
    screen = sum(np.sin((x * math.cos(a) + y * math.sin(a)) * math.tau / period) for a in angles)
    soft = np.asarray(page.filter(ImageFilter.BoxBlur(period / 2)))
    return from_levels(255 * (soft > ink + (paper - ink) * (0.48 + 0.24 * screen)))


RUINS = (blur, motion, echo, resample, quantise, swell, displace, displace, mask, drown, halftone)


def harmless(page: Image.Image, size: float, rng: Rng) -> Image.Image:
    match rng.integers(6):
        case 0:
            return page.filter(ImageFilter.GaussianBlur(size * rng.uniform(0.02, 0.07)))
        case 1:
            scale = rng.uniform(min(1, 11 / size), 1.3)
            return page.resize((round(page.width * scale), round(page.height * scale)))
        case 2 if size >= 14:
            return _thresholded(page, rng.uniform(0.55, 0.7))
        case 3 if size >= 12:
            return _jpeg(page, rng.uniform(15, 40))
    return page


def worn(page: Image.Image, rng: Rng) -> Image.Image:
    """Tilt, uneven light, fading, noise and compression, each at random."""
    if rng.random() < 0.2:
        page = page.rotate(rng.normal(0, 8), Resampling.BILINEAR, fillcolor=int(rng.integers(256)))
    if rng.random() < 0.25:
        light = from_levels(rng.uniform(140, 255, (4, 4))).resize(page.size, Resampling.BILINEAR)
        page = ImageChops.multiply(page, light)
    gain = rng.uniform(0.3, 1) if rng.random() < 0.3 else 1
    lift = rng.uniform(0, 1 - gain) * 255
    page = page.point(lambda value: gain * value + lift)
    if rng.random() < 0.3:
        page = _noisy(page, rng, gain * between(rng, 1, 12))
    return _jpeg(page, rng.uniform(50, 95)) if rng.random() < 0.7 else page
