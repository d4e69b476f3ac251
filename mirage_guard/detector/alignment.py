"""Stage 3, TC-LIA: how the best-matching patches agree with the question, layer by layer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from mirage_guard.detector.vectors import Array

TOP_PATCHES = 10


@dataclass(frozen=True)
class Alignment:
    final_cos: float
    late: float
    gain: float
    slope: float
    ias: float


def patch_scores(patches: torch.Tensor, text: Array) -> torch.Tensor:
    """`s[l, i]`, from unit patches (layers, patches, dim) and a unit text vector."""
    return (patches @ torch.tensor(text).to(patches)).float()


def layer_curve(scores: torch.Tensor) -> Array:
    """`a[l]`: the mean of each layer's best patches."""
    best = scores.topk(min(TOP_PATCHES, scores.shape[-1])).values
    return best.mean(dim=-1).cpu().numpy()


def align(final_cos: float, curve: Array) -> Alignment:
    half = len(curve) // 2
    late = float(curve[half:].mean())
    gain = late - float(curve[:half].mean())
    depth = np.arange(len(curve)) - (len(curve) - 1) / 2
    slope = float(depth @ curve / (depth @ depth))
    return Alignment(final_cos, late, gain, slope, alignment_score(final_cos, late, gain, slope))


def alignment_score(final_cos: float, late: float, gain: float, slope: float) -> float:
    return 0.50 * final_cos + 0.25 * late + 0.15 * gain + 0.10 * slope
