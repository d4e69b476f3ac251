"""Stage 3, TC-LIA: how the best-matching patches agree with the question, layer by layer.

`curve` is the paper's `a[l]`: at each layer, the mean cosine of the question's best patches.
"""

import numpy as np

from mirage_guard.detector.vectors import Array


def late(curve: Array) -> float:
    return float(curve[len(curve) // 2 :].mean())


def gain(curve: Array) -> float:
    return late(curve) - float(curve[: len(curve) // 2].mean())


def slope(curve: Array) -> float:
    depth = np.arange(len(curve)) - (len(curve) - 1) / 2
    return float(depth @ curve / (depth @ depth))


def ias(final_cos: float, curve: Array) -> float:
    return alignment_score(final_cos, late(curve), gain(curve), slope(curve))


def alignment_score(final_cos: float, late: float, gain: float, slope: float) -> float:
    return 0.50 * final_cos + 0.25 * late + 0.15 * gain + 0.10 * slope
