"""Is this print damaged past reading? A tiny convolutional network looks at a few patches.

A bad fax or a double exposure is as crisp and as black as good print, so only the shapes of the
marks tell. `python -m training.legibility` fits the weights.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from safetensors.numpy import load_file

from mirage_guard.concurrency.process import uninterrupted
from mirage_guard.data import DATA

type Floats = NDArray[np.float32]

WEIGHTS = DATA / "legibility.safetensors"
PATCH = 32  # Pixels a side.
PATCHES = 16
KERNELS = (4, 3, 3)  # Each convolution has a stride of 2.


def print_damage(grey: NDArray[np.uint8]) -> float:
    """The log-odds that the image is a ruined page."""
    weights = _weights()

    # Each product is too small for BLAS to wake its threads.
    def layer(name: str, values: Floats) -> Floats:
        sums: Floats = values @ weights[f"{name}.weight"] + weights[f"{name}.bias"]
        return np.maximum(sums, 0)

    patches, tones = normalised(busiest_patches(grey))
    maps = patches[..., None]
    for number, kernel in enumerate(KERNELS):
        windows = sliding_window_view(maps, (kernel, kernel), (1, 2))[:, ::2, ::2]
        count, side = windows.shape[:2]
        rows = np.moveaxis(windows, 3, -1).reshape(count, side * side, -1)
        maps = layer(f"convolutions.{number}", rows).reshape(count, side, side, -1)
    each = layer("patch", np.hstack([maps.mean(axis=(1, 2)), maps.max(axis=(1, 2)), tones]))
    page = layer("page", np.concatenate([each.mean(axis=0), each.max(axis=0)]))
    return float((page @ weights["score.weight"] + weights["score.bias"])[0])


def busiest_patches(grey: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """(PATCHES, PATCH, PATCH): an even spread of the tiles that could hold print."""
    if min(grey.shape) < PATCH:
        grey = np.pad(grey, [(0, max(0, PATCH - length)) for length in grey.shape], "wrap")
    rows, columns = (length // PATCH for length in grey.shape)
    grey = grey[: rows * PATCH, : columns * PATCH]

    def change(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.int16]:
        steps = np.abs(first.astype(np.int16) - second)
        lines = steps.reshape(rows, -1, steps.shape[1]).sum(axis=1, dtype=np.int16)
        return np.asarray(lines.reshape(rows * columns, -1).sum(axis=1, dtype=np.int32))

    # Print changes both ways. A rule, a border or a barcode changes one way only.
    across = change(grey[::4, 0::4], grey[::4, 2::4])
    activity = np.minimum(across, change(grey[0::4, ::4], grey[2::4, ::4]))
    ranked = np.argsort(-activity, kind="stable")
    high, low = activity[ranked[[len(ranked) // 100, len(ranked) * 9 // 10]]]
    busy = np.count_nonzero(activity >= low + 0.3 * (high - low))
    row, column = np.divmod(ranked[np.arange(PATCHES) * busy // PATCHES], columns)
    return grey.reshape(rows, PATCH, columns, PATCH)[row, :, column]


def normalised(patches: NDArray[np.uint8]) -> tuple[Floats, Floats]:
    """The patches at one brightness and contrast; and (..., 2), what those were."""
    levels = patches.astype(np.float32)
    mean = levels.mean(axis=(-2, -1), keepdims=True)
    spread = levels.std(axis=(-2, -1), keepdims=True) + 2
    tones = np.concatenate([mean / 64 - 2, np.log(spread) - 3], axis=-1)
    return (levels - mean) / spread, tones[..., 0, :]


@cache
def _weights() -> dict[str, Floats]:
    """Each matrix is (inputs, outputs), and a convolution's inputs go by row, column, channel."""
    with uninterrupted():
        return {name: value.astype(np.float32) for name, value in load_file(WEIGHTS).items()}
