"""Stage 1: is there anything to see?

An image is blank when, with smooth shading taken away, nothing is left, or only noise, or only a
scanner's dust and dark edges. Doubt counts as content, because a blank verdict is final. The
paper's three statistics are reported but don't decide: they can't tell empty from sparse.

Sums of products use `einsum`, since `@` would wake BLAS threads that compete with the encoder's.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageFilter

type Floats = NDArray[np.float32]
type Mask = NDArray[np.bool_]

_CELLS = 256  # Per side. Averaging over a cell quiets sensor noise and paper grain.
_VISIBLE = 10  # Grey levels. Show-through on the back of a page stays under it; pencil doesn't.
_PATCHES = 8  # Per side.
_FEWEST_GRAINS = 13  # Per side. Anything coarser may be a mosaic or a heat map.
_SCANNER_EDGE = 0.05  # A fraction of the side.
_MOST_SPECKS = 60


@dataclass(frozen=True)
class Blankness:
    """The verdict, and the paper's statistics of the grey image (levels from 0 to 255)."""

    is_blank: bool
    grey_std: float
    patch_variance_cv: float
    spectral_flatness: float


def measure_blankness(frame: Image.Image) -> Blankness:
    """Judge one frame of `Picture.frames()`."""
    frame = frame if frame.mode == "RGB" else frame.convert("RGB")
    cell = _cell_size(frame.size, _CELLS)
    cells = frame.reduce(cell)
    grey = np.asarray(cells.convert("L"), np.float32)
    # Each colour counts: red on green can be one grey.
    planes = np.stack([np.asarray(band) for band in cells.split()], dtype=np.float32)
    shading = _shading(planes)
    detail = planes - shading
    visible = _VISIBLE * min(1, 0.5 + float(grey.mean()) / 200)  # The eye is keener in the dark.
    if max(detail.max(), -detail.min()) < visible:
        is_blank = not _has_hairlines(frame, cells, cell)
    else:
        is_blank = _is_noise(detail, shading) and not _is_two_tone_pattern(frame)
    return Blankness(
        is_blank=is_blank or _is_empty_scan(planes, frame),
        grey_std=float(grey.std()),
        patch_variance_cv=_patch_variance_cv(grey),
        spectral_flatness=_spectral_flatness(grey),
    )


def _cell_size(shape: tuple[int, ...], count: int) -> int:
    """The side of a square cell that gives about `count` squared cells, in enough rows."""
    return max(1, min(round(math.sqrt(math.prod(shape)) / count), 4 * min(shape) // count))


def _pooled(plane: Floats, size: int) -> Floats:
    """Means of whole squares."""
    height, width = (length - length % size or length for length in plane.shape)
    return np.asarray(Image.fromarray(plane).reduce(size, (0, 0, width, height)))


def _patch_variance_cv(plane: Floats) -> float:
    size = max(2, _cell_size(plane.shape, _PATCHES))
    centred = plane - plane.mean()
    variances = np.maximum(_pooled(centred * centred, size) - _pooled(centred, size) ** 2, 0)
    return float(variances.std() / (variances.mean() + 1e-3))


def _spectral_flatness(grey: Floats) -> float:
    small = _pooled(grey, _cell_size(grey.shape, 64))
    power = np.abs(np.fft.rfft2(small - small.mean())) ** 2
    return float(np.exp(np.log(power + 1e-12).mean()) / (power.mean() + 1e-3))


def _shading(planes: Floats, margin: float = 0) -> Floats:
    """The least-squares surface, quadratic along each axis, fitted inside the margin."""
    (rows, row_fit), (columns, column_fit) = (_quadratics(n, margin) for n in planes.shape[1:])
    weights = np.einsum("cix,jx->cij", np.einsum("cyx,iy->cix", planes, row_fit), column_fit)
    surface: Floats = np.einsum("cix,iy->cyx", np.einsum("cij,jx->cix", weights, columns), rows)
    return surface


def _quadratics(length: int, margin: float) -> tuple[Floats, Floats]:
    """Orthogonal polynomials along an axis, and the weights that fit them."""
    x = np.linspace(-1, 1, length, dtype=np.float32)
    inside = np.abs(x) <= 1 - 2 * margin
    terms = [np.ones_like(x), x, x * x - (x[inside] ** 2).mean()]
    basis = np.stack(terms if length >= 8 else terms[:1])  # They would fit any few pixels.
    fit = basis * inside
    return basis, fit / (fit * fit).sum(axis=1, keepdims=True)


def _has_hairlines(frame: Image.Image, cells: Image.Image, cell: int) -> bool:
    """Whether averaging into cells hid marks that stand well out of the grain."""
    if cell == 1:
        return False
    covered = (0, 0, frame.width / cell, frame.height / cell)
    coarse = cells.resize(frame.size, Image.Resampling.NEAREST, covered)
    counts = np.array(ImageChops.difference(frame, coarse).convert("L").histogram())
    levels = np.arange(256)
    grain = math.sqrt((counts * levels**2).sum() / counts.sum())
    hot_pixels = 12 if grain > 0.25 else 0  # Only a sensor has them, and a sensor has grain.
    return bool(counts[levels > max(_VISIBLE / 3, 7 * grain)].sum() > hot_pixels)


def _is_noise(detail: Floats, shading: Floats) -> bool:
    if min(detail.shape[1:]) < _FEWEST_GRAINS:
        return False
    luma = detail.mean(axis=0)
    # A picture under heavy noise may show only as a broad shape in the fitted shading.
    if shading[:, ::4, ::4].std(axis=(1, 2)).max() > _VISIBLE + 8 * luma.std() / len(luma):
        return False
    return _is_random(luma) and not any(_has_coloured_shapes(p - luma) for p in detail[::2])


def _has_coloured_shapes(tint: Floats) -> bool:
    """Colour is judged coarsely, because JPEG smears colour noise over blocks of 16 pixels."""
    means = _pooled(tint, max(4, _cell_size(tint.shape, 16)))
    peak, variance = np.abs(means).max(), (means * means).mean()
    neighbours = max((means[1:] * means[:-1]).mean(), (means[:, 1:] * means[:, :-1]).mean())
    is_patchy = neighbours > (0.25 + 2 / math.sqrt(means.size)) * variance
    return bool(peak > _VISIBLE / 2 and (is_patchy or peak**2 > 25 * variance))


def _is_random(plane: Floats) -> bool:
    """Noise is alike everywhere and, however much enlarged, uncorrelated beyond its grain.

    A natural texture is also alike everywhere, but its correlation dies away slowly.
    """
    if plane.std() < 0.1 or _patch_variance_cv(plane) > 0.7:  # Spares most pictures a transform.
        return False
    covariance = np.fft.irfft2(np.abs(np.fft.rfft2(plane)) ** 2, plane.shape) / plane.size
    variance = float(covariance[0, 0])
    correlation = np.asarray(covariance / variance, np.float32)
    grain = _grain(correlation[:, 0]), _grain(correlation[0])
    return (
        max(grain) < 2.5 * min(grain)
        and all(n > _FEWEST_GRAINS * g for n, g in zip(plane.shape, grain, strict=True))
        and not _reaches_beyond_grain(correlation, grain, variance)
        and not _has_marks(plane, max(grain), math.sqrt(variance))
    )


def _grain(correlation: Floats) -> float:
    """The full width of the correlation's peak at half its height."""
    lag = int((correlation < 0.5).argmax())
    if lag == 0:
        return math.inf
    before, after = correlation[lag - 1 : lag + 1]
    return 2 * float(lag - (0.5 - after) / (before - after))


def _reaches_beyond_grain(correlation: Floats, grain: tuple[float, float], variance: float) -> bool:
    down, across = (
        np.fft.fftfreq(n, 1 / n).astype(np.float32) / max(g, 1.2)
        for n, g in zip(correlation.shape, grain, strict=True)
    )
    distance = np.hypot(down[:, None], across)  # In grains.
    near = distance < 1.4
    ring = correlation[~near & (distance < 3.5)]
    # Bartlett's standard errors, of one correlation and of the ring's mean, were this noise.
    grain_area = float((correlation[near] ** 2).sum())
    error = math.sqrt(grain_area / correlation.size)
    ring_error = error * math.sqrt(4 * grain_area / ring.size)
    unseen = 0.004 + 1.5 / variance  # JPEG blocks, and blotches of about one grey level.
    # A fine texture, such as gravel, is correlated only just past its grain: a shoulder.
    # Noise that was averaged into cells has a small one too, so its limit is higher.
    is_averaged = max(grain) < 1.6 and min(correlation.shape) > _CELLS / 3
    shoulder = correlation[near & (distance >= 0.9)].mean()
    has_shoulder = shoulder > (0.12 if is_averaged else 0.045) + unseen
    has_tail = ring.mean() > 3 * ring_error + unseen
    repeats = correlation[~near].max() > 5.5 * error + 5 * unseen
    return bool(has_shoulder or has_tail or repeats)


def _has_marks(plane: Floats, grain: float, std: float) -> bool:
    """Whether something stands out of the noise, or the "noise" is shapes on a ground."""
    scores = plane / std
    squares = scores * scores
    skew, kurtosis = (squares * scores).mean(), (squares * squares).mean()
    # Only single pixels are excused a lopsided histogram: salt and pepper, or a clipped sensor.
    is_lopsided = kurtosis > 6 or abs(skew) > 0.15 + 3 * grain / math.sqrt(plane.size)
    is_dotted = kurtosis > 60 or abs(skew) > 2  # A night sky.
    if is_dotted or (grain > 1.6 and std > _VISIBLE / 4 and is_lopsided):
        return True
    if std < _VISIBLE / 2 and np.abs(plane).max() > max(7 * std, _VISIBLE):
        return True
    for size in (4, 8, 16):
        means = np.abs(_pooled(plane, size))
        if means.max() > max(_VISIBLE / 3, 6 * math.sqrt((means * means).mean())):
            return True
    return False


def _is_two_tone_pattern(frame: Image.Image) -> bool:
    """A 2-D barcode is random too, but made of two tones in blocks wider than a pixel."""
    grey = np.asarray(frame.convert("L"), np.float32)
    grey -= grey.mean()
    variance = (grey * grey).mean()
    is_two_tone = ((grey * grey) ** 2).mean() < 1.6 * variance**2  # Uniform noise gives 1.8.
    return bool(is_two_tone and (grey[:, 1:] * grey[:, :-1]).mean() > 0.3 * variance)


def _is_empty_scan(planes: Floats, frame: Image.Image) -> bool:
    """Pale paper with nothing on it but dust and the dark of the scanner around it."""
    paper = planes[:, ::4, ::4].mean(axis=(1, 2))
    if min(frame.size) < 300 or paper.min() < 150 or np.ptp(paper) > 40:
        return False
    detail = planes - _shading(planes, _SCANNER_EDGE + 0.01)
    marks = np.abs(detail).max(axis=0) >= _VISIBLE
    if not 0 < marks.mean() < 4 * _SCANNER_EDGE:
        return False
    edges = _scanner_edges(marks)
    if (marks & ~edges).sum() > 4 * _MOST_SPECKS:
        return False
    inside = planes[0][~edges]
    is_drawn = (inside == np.median(inside)).mean() > 0.98
    # A perfectly even ground is no scan: its marks are content, and a top or bottom band a toolbar.
    if is_drawn and not edges[len(edges) // 4 : -len(edges) // 4].any():
        return False
    # Dust is told from small print at the frame's full resolution.
    shading = Image.fromarray((planes - detail).mean(axis=0)).resize(frame.size)
    darkening = np.asarray(shading) - np.asarray(frame, np.float32).min(axis=2)
    darkening -= np.median(darkening[::4, ::4])
    on_edge = np.asarray(Image.fromarray(edges).resize(frame.size))
    is_coloured = np.ptp(detail[:, edges], axis=0).max(initial=0) > 6 * _VISIBLE
    is_bar = is_coloured or _has_marks_in_edges(darkening, on_edge)
    return not is_bar and _is_dust(np.abs(darkening) * ~on_edge)


def _scanner_edges(marks: Mask) -> Mask:
    """Bands, straight or skewed, that run along much of a border and end within the margin."""
    edges = np.zeros_like(marks)
    for turn in range(4):
        side, found = np.rot90(marks, turn), np.rot90(edges, turn)
        depth = int(_SCANNER_EDGE * len(side))
        band = np.logical_and.accumulate(side[: depth + 1])
        if band[0].mean() > 0.3:
            found[: depth + 1] |= band & ~band[-1]
    # Corners are too deep for either of their sides, and a band fades out over a cell or two.
    for turn in range(4):
        side, found = np.rot90(marks, turn), np.rot90(edges, turn)
        height, width = (int(_SCANNER_EDGE * length) + 1 for length in side.shape)
        if found[0, width] and found[height, 0]:
            found[:height, :width] |= side[:height, :width]
    widened = Image.fromarray(edges).convert("L").filter(ImageFilter.BoxBlur(2))
    return np.asarray(widened) > 0


def _has_marks_in_edges(darkening: Floats, on_edge: Mask) -> bool:
    """Going inward, a scanner's edge only lightens. At text or an icon it darkens again."""
    for turn in range(4):
        side, found = np.rot90(darkening, turn), np.rot90(on_edge, turn)
        depth = int(_SCANNER_EDGE * len(side)) + 1
        relapse = side[:depth] - np.minimum.accumulate(side[:depth])
        deepest = (relapse * found[:depth]).max(axis=0)[~found[2 * depth]]  # Not along an edge.
        # The paper's own shadow darkens the whole length alike.
        if deepest.size and (deepest > np.median(deepest) + 4 * _VISIBLE).sum() >= 8:
            return True
    return False


def _is_dust(ink: Floats) -> bool:
    """Whether every mark is a lone speck, far smaller than a letter."""
    points, strength = np.argwhere(ink >= _VISIBLE), ink[ink >= _VISIBLE]
    if len(points) > 9 * _MOST_SPECKS:
        return False
    speck = max(2, min(ink.shape) / 200)  # About a millimetre of a page.
    gaps = np.maximum(*(np.abs(axis[:, None] - axis) for axis in points.T))
    close = gaps <= 3 * speck
    is_solid = strength >= 0.25 * (close * strength).max(axis=1, initial=0)  # Not JPEG ringing.
    return not (close & (gaps > speck))[np.ix_(is_solid, is_solid)].any()
