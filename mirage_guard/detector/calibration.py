"""Everything that is fitted: how features are made and fused, and where the thresholds lie."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mirage_guard.detector.fusion import Fusion
from mirage_guard.detector.reader import Reader
from mirage_guard.detector.reference import Reference
from mirage_guard.detector.vectors import Array
from mirage_guard.policy import Rule
from mirage_guard.verdict import Label

QUANTILES = np.linspace(0, 1, 1001)

# Until a backend is measured, take it to be right about 19 times in 20.
ASSUMED_VOTE_WEIGHTS = {"related": 3.0, "unrelated": -3.0, "blank": -3.0}

_BUDGET_SPENT = 0.85
"""The budget is a maximum and the quantiles are estimates, so some of it is kept back."""
_REFUSED_WITHOUT_PROBE = 0.06
"""The part of the refusal budget that is spent without asking the provider."""
_PROBED = 0.23
"""The share of good requests that may wait for a probe."""


@dataclass(frozen=True)
class Calibration:
    """The portable calibration has no `fingerprint`, `reader`, `reference` or `typical_curves`."""

    encoder: str
    fingerprint: str | None
    reader: Reader | None
    reference: Reference | None
    fusion: Fusion
    related_scores: Array
    """Held-out scores of good requests, at `QUANTILES`."""
    vote_weights: dict[str, float]
    typical_curves: Array | None
    """The mean layer curves of related and of unrelated pairs."""
    fitted_images: NDArray[np.uint32]
    """Short hashes of the images fitted on, whose scores must not pass for held-out ones."""
    id: str = ""

    def rule(self, max_false_refusals: float) -> Rule:
        unasked = _REFUSED_WITHOUT_PROBE * max_false_refusals
        refused = _BUDGET_SPENT * max_false_refusals
        shares = unasked, refused, max(unasked + _PROBED, refused)
        low, release, high = np.interp(shares, QUANTILES, self.related_scores).tolist()
        # A probe that could not change the outcome is not worth its cost.
        weights = [0.0, *self.vote_weights.values()]
        return Rule(
            max(low, release - max(weights)),
            release,
            min(high, release - min(weights)),
            {Label(name): weight for name, weight in self.vote_weights.items()},
        )
