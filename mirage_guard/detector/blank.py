"""Stage 1: is there anything to see?

An image is blank when, with smooth shading taken away, nothing is left, or only noise, or only
the dust and dark edges of a scanner. The paper's three statistics are reported as features; they
don't decide, because they can't tell an empty page from a page with one line on it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Floats = NDArray[np.float32]

_CELLS = 256
_VISIBLE = 10.0  # Grey levels. Show-through on the back of a page stays under it, pencil doesn't.


@dataclass(frozen=True)
class Blankness:
    is_blank: bool
    grey_std: float
    patch_variance_cv: float
    spectral_flatness: float


def measure_blankness(frame: Image.Image) -> Blankness:
    """Judge one frame of `Picture.frames()`."""
    cells = frame.reduce(max(1, round(min(frame.size) / _CELLS))).convert("RGB")
    grey = np.asarray(cells.convert("L"), np.float32)
    detail = _without_shading(np.stack([np.asarray(b, np.float32) for b in cells.split()]))
    is_blank = bool(np.abs(detail).max() < _VISIBLE)
    if not is_blank and min(grey.shape) >= 48:
        c = _pooled(detail, min(grey.shape) // 48)
        power = (c * c).mean() + 1e-9
        along = max((c[:, 1:] * c[:, :-1]).mean(), (c[..., 1:] * c[..., :-1]).mean())
        is_blank = bool(along / power < 0.13) and _patch_variance_cv(grey) < 0.5
    return Blankness(is_blank, float(grey.std()), _patch_variance_cv(grey), _flatness(grey))


def _without_shading(planes: Floats) -> Floats:
    rows, columns = _quadratics(planes.shape[1]), _quadratics(planes.shape[2])
    weights = np.einsum("cix,jx->cij", np.einsum("cyx,iy->cix", planes, rows), columns)
    shading = np.einsum("cix,iy->cyx", np.einsum("cij,jx->cix", weights, columns), rows)
    return np.asarray(planes - shading, np.float32)


def _quadratics(length: int) -> Floats:
    x = np.linspace(-1, 1, length, dtype=np.float32)
    basis = np.stack([np.ones_like(x), x, x * x - (x * x).mean()][: 3 if length >= 8 else 1])
    return np.asarray(basis / np.sqrt((basis * basis).sum(axis=1, keepdims=True)), np.float32)


def _pooled(planes: Floats, size: int) -> Floats:
    return np.stack([np.asarray(Image.fromarray(plane).reduce(size)) for plane in planes])


def _patch_variance_cv(grey: Floats) -> float:
    mean, square = _pooled(np.stack([grey, grey * grey]), max(2, min(grey.shape) // 8))
    variances = np.maximum(square - mean * mean, 0)
    return float(variances.std() / (variances.mean() + 1e-3))


def _flatness(grey: Floats) -> float:
    small = _pooled(grey[None], max(1, min(grey.shape) // 64))[0]
    power = np.abs(np.fft.rfft2(small - small.mean())) ** 2
    return float(np.exp(np.log(power + 1e-9).mean()) / (power.mean() + 1e-3))
