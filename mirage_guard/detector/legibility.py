"""Stage 1, for a frame that is not blank: can anything be made out?

Pixels alone can't tell a ruined photo from an X-ray or fog, so these signals mostly raise a doubt
for the probe to settle. How much detail is enough depends on the request.
"""

import math
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mirage_guard.detector.keywords import mentions
from mirage_guard.detector.print_damage import print_damage
from mirage_guard.images import Picture
from mirage_guard.images.render import ANALYSIS_SIDE

type Levels = NDArray[np.int16]

_CELLS = 96  # Per side, for the measures of the whole frame.
_TILES = 16  # Per side.
_STROKE_SHARE = 0.002  # A line or two of print covers this much of a page.
_VISIBLE = 12  # Grey levels.
_FULL_INK = 190  # Grey levels. Print that was shrunk past reading is paler.
_UNDECODED_GREY = 128  # What a JPEG decoder paints where the data ends.


class Illegibility(IntEnum):
    NONE = 0
    DOUBT = 1
    """Worth a probe."""
    UNMISTAKABLE = 2
    """Refused even where there is no probe."""


@dataclass(frozen=True)
class Legibility:
    """What a frame offers, whatever the request."""

    side: float
    """The geometric mean of width and height, in pixels."""
    contrast: float
    """Grey levels from the darkest cells to the lightest."""
    lightest: float
    """The level of the lightest cells."""
    noise: float
    """Its standard deviation, in grey levels."""
    strokes: float
    """The depth of thin strokes in their faintest direction, less the noise, in grey levels."""
    edges: float
    """The height of crisp edges in their faintest direction, less the noise, in grey levels."""
    steepness: float
    """The largest step between neighbouring cells, over `contrast`."""
    texture: float
    """The median of those steps, over `contrast`."""
    coverage: float
    """The share of tiles that hold a crisp edge."""
    damage: float
    """The log-odds that it is print, damaged past reading."""
    is_paper: bool
    """Mostly pale and colourless."""
    is_emblem: bool
    """A few marks in the middle of a flat ground, as on a placeholder."""
    is_cut_short: bool
    """It ends as a file does that was decoded only in part."""

    @property
    def sharpness(self) -> float:
        return self.strokes / self.contrast


def measure_legibility(frame: Image.Image) -> Legibility:
    """Measure one RGB frame of `Picture.frames()`."""
    side = math.sqrt(frame.width * frame.height)
    small = frame.reduce(max(1, min(round(side / _CELLS), min(frame.size) // 16)))
    colours = np.asarray(small, np.int16)
    cells = np.asarray(small.convert("L"), np.int16)
    grey = np.asarray(frame.convert("L"))
    darkest, lightest = np.percentile(cells, [0.1, 99.9])
    contrast = max(1.0, float(lightest - darkest))
    steps = _steps(cells)
    filled = _coverage(steps >= _VISIBLE / 3)
    share = _STROKE_SHARE * min(1, max(0.2, 3 * filled))  # Less of a page with few words.
    fine = grey[::2, ::2].astype(np.int16)
    noise, strokes, edges = _fine_detail(fine, share)
    is_like_paper = (cells > max(140, lightest - 60)) & (np.ptp(colours, axis=2) < 24)
    return Legibility(
        side=side,
        contrast=contrast,
        lightest=float(lightest),
        noise=noise,
        strokes=max(0.0, strokes - 3 * noise),
        edges=max(0.0, edges - 4 * noise),
        steepness=float(steps.max()) / contrast,
        texture=float(np.median(steps)) / contrast,
        coverage=_coverage(_steps(fine) > max(2 * _VISIBLE, 6 * noise)),
        damage=print_damage(grey),
        is_paper=bool(is_like_paper.mean() > 0.55),
        is_emblem=any(_is_emblem(colours, cells, margin) for margin in (0.06, 0.15)),
        is_cut_short=_is_cut_short(colours, steps),
    )


def confirm_damage(measured: Legibility, picture: Picture, number: int) -> Legibility:
    """Our own halving ruins small print, so damage counts only if twice the pixels show it too."""
    if measured.damage <= 0:
        return measured
    larger = np.asarray(picture.reduced(number, 2 * ANALYSIS_SIDE).convert("L"))
    return replace(measured, damage=min(measured.damage, print_damage(larger)))


def illegibility(
    frame: Legibility, subject: str, prompt: str, *, is_soft_by_nature: bool = False
) -> Illegibility:
    """`subject` is the part of the `prompt` that is about the image."""
    asks_to_read = mentions(subject, "reading")
    may_be_soft = is_soft_by_nature and not asks_to_read
    if _is_unmistakable(frame, asks_to_read):
        is_excused = may_be_soft or mentions(prompt, "quality")
        return Illegibility.DOUBT if is_excused else Illegibility.UNMISTAKABLE
    if may_be_soft:
        return Illegibility.NONE
    return Illegibility.DOUBT if _is_doubtful(frame, asks_to_read) else Illegibility.NONE


def _is_unmistakable(frame: Legibility, asks_to_read: bool) -> bool:
    if asks_to_read and frame.is_paper:
        is_tiny = frame.side < 64 and frame.edges < _FULL_INK
        is_blurred = frame.sharpness < 0.03 and frame.edges < 0.15 * frame.contrast
        # Damage is needed too: an icon is also tiny, and an empty screen also has few edges.
        return (is_tiny or is_blurred) and frame.damage > 2.5
    return frame.sharpness < 0.02 and frame.steepness < 0.18


def _is_doubtful(frame: Legibility, asks_to_read: bool) -> bool:
    if asks_to_read:
        is_black_on_white = frame.strokes >= _FULL_INK or frame.edges >= 240
        is_small = frame.side < (350 if frame.is_paper else 200) and not is_black_on_white
        is_soft = frame.sharpness < 0.2
    else:
        is_small = frame.side < (200 if frame.is_paper else 64) and frame.edges < _FULL_INK
        # A bold drawing has no thin stroke, and a dense texture passes for noise.
        is_bold = frame.edges > (0.5 if frame.is_paper else 0.3) * frame.contrast
        is_dense = frame.texture > 0.06 and frame.noise > 1
        is_soft = frame.sharpness < (0.12 if frame.is_paper else 0.025) and not (
            is_bold or is_dense
        )
    is_damaged = frame.damage > (0 if asks_to_read else 1 if frame.is_paper else 3)
    is_intact = frame.damage < -3  # Print may be small or faded, and still keep its shapes.
    # Whatever smears print spreads its ink, which no longer stands out from the paper.
    is_pale = frame.is_paper and frame.edges < 0.36 * frame.lightest
    is_sparse_print = frame.is_paper and frame.strokes > _FULL_INK / 2
    return (
        is_soft
        or is_damaged
        or ((is_small or is_pale) and not is_intact)
        or (frame.coverage < 0.17 and not is_sparse_print and frame.texture < 0.06)
        or max(frame.contrast, frame.strokes) < 4 * _VISIBLE
        or frame.noise > 0.2 * frame.contrast
        or frame.is_emblem
        or frame.is_cut_short
    )


def _fine_detail(grey: Levels, share: float) -> tuple[float, int, int]:
    """The noise, and the depth of strokes and height of edges that `share` of the pixels reach.

    A stroke stands out from both its sides. Blur flattens it, and so do enlarged pixels. Motion
    spares one direction, so the faintest of four counts.
    """
    if min(grey.shape) < 3:
        return 0.0, 0, 0
    middle = grey[1:-1, 1:-1]
    opposite_sides = (
        (grey[1:-1, :-2], grey[1:-1, 2:]),
        (grey[:-2, 1:-1], grey[2:, 1:-1]),
        (grey[:-2, :-2], grey[2:, 2:]),
        (grey[:-2, 2:], grey[2:, :-2]),
    )
    strokes, edges = [], []
    for before, after in opposite_sides:
        dark, light = np.minimum(before, after) - middle, middle - np.maximum(before, after)
        strokes.append(_quantile(np.maximum(dark, light), 1 - share))
        edges.append(_quantile(np.abs(after - middle), 1 - share))
    # The median of this second difference is 1.35 standard deviations of the noise.
    noise = _quantile(np.abs(np.diff(np.diff(grey[::2], axis=0), axis=1)), 0.5) / 1.35
    return noise, min(strokes), min(edges)


def _quantile(levels: Levels, share: float) -> int:
    """By counting, which is quicker than sorting. Negative levels count as 0."""
    counts = Image.fromarray(levels.clip(0, 255).astype(np.uint8)).histogram()
    return int(np.searchsorted(np.cumsum(counts), share * levels.size))


def _steps(cells: Levels) -> Levels:
    """Each cell's larger difference from the cell above it and the one to its left."""
    down = np.abs(np.diff(cells, axis=0, prepend=cells[:1]))
    return np.maximum(down, np.abs(np.diff(cells, axis=1, prepend=cells[:, :1])))


def _coverage(marks: NDArray[np.bool_]) -> float:
    tile = max(1, round(math.sqrt(marks.size) / _TILES))
    return float((np.asarray(Image.fromarray(marks.astype(np.float32)).reduce(tile)) > 0).mean())


def _is_cut_short(colours: Levels, steps: Levels) -> bool:
    """Where the data ends, a decoder paints grey, or another colour, or repeats the last row."""
    if np.abs(colours[-max(1, len(colours) // 8) :] - _UNDECODED_GREY).max() <= 2:
        return True
    changing = np.flatnonzero(np.abs(colours - colours[-1]).max(axis=(1, 2)) > _VISIBLE / 3)
    if not len(changing) or changing[-1] > len(colours) / 2:
        return False
    # A page or a screen that is only part full has a plain ground above too.
    return bool((steps[: changing[-1] + 1] > 0).mean() > 0.7)


def _is_emblem(colours: Levels, cells: Levels, margin: float) -> bool:
    """`margin` is the share of each side that is left out, for a border or a toolbar."""
    top, left = (int(margin * length) for length in cells.shape)
    inside = np.s_[top : cells.shape[0] - top, left : cells.shape[1] - left]
    marks = np.abs(cells[inside] - np.median(cells[inside])) >= _VISIBLE / 2
    if not 0 < marks.mean() < 0.25 or max(marks.shape) > 2.5 * min(marks.shape):
        return False
    is_colourful = (np.ptp(colours[inside], axis=2)[marks] > 60).mean() > 0.5
    if is_colourful and marks.mean() > 0.03:  # Only a spinner is both small and colourful.
        return False
    rows, columns = (np.flatnonzero(marks.any(axis=a)) / marks.shape[1 - a] for a in (1, 0))
    is_centred = all(abs(span[0] + span[-1] - 1) < 0.2 for span in (rows, columns))
    # Print starts at the left. An emblem's rows are balanced about the middle.
    marked = marks[marks.any(axis=1)]
    balance = (marked * np.linspace(-1, 1, marks.shape[1])).sum(axis=1) / marked.sum(axis=1)
    return bool(is_centred and rows[-1] - rows[0] < 0.8 and np.abs(balance).mean() < 0.1)
