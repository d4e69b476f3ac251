"""Everything that is fitted: how features are made and fused, and where the thresholds lie."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mirage_guard.detector.features.reference import Reference
from mirage_guard.detector.features.second_look import Readout
from mirage_guard.detector.frames import averaged
from mirage_guard.detector.fusion import Fusion
from mirage_guard.detector.prompt.model import PromptModel
from mirage_guard.detector.vectors import Array
from mirage_guard.encoders.presets import DEFAULT
from mirage_guard.encoders.runner import Encoder
from mirage_guard.policy import Rule
from mirage_guard.verdict import Label

QUANTILES = np.linspace(0, 1, 1001)

# Until a backend is measured, take it to be right about 19 times in 20.
ASSUMED_VOTE_WEIGHTS = {"related": 3.0, "unrelated": -3.0, "blank": -3.0}

_REFUSED_WITHOUT_PROBE = 0.06
"""The part of the refusal budget that is spent without asking the provider."""
_LOOKED_AT_AGAIN = 0.35
"""The fraction of good requests that may wait for a second look."""
_DEFAULT_LEGACY_FINGERPRINT = "5c9ff657cff98888"


@dataclass(frozen=True)
class SecondLook:
    fingerprint: str
    """Of the small VLM's weights."""
    readout: Readout
    fusion: Fusion
    """Of the first look's features and the second's."""
    related_scores: Array
    """Held-out final scores of good requests, with or without a second look, at `QUANTILES`."""


@dataclass(frozen=True)
class Calibration:
    """The portable calibration has no fingerprint, prompt model, reference or curves."""

    encoder: str
    fingerprint: str | None
    prompt_model: PromptModel | None
    reference: Reference | None
    fusion: Fusion
    related_scores: Array
    """Held-out scores of good requests from the first look alone, at `QUANTILES`."""
    vote_weights: dict[str, float]
    typical_curves: Array | None
    """The mean layer curves of related and of unrelated pairs."""
    fitted_images: NDArray[np.uint32]
    """Short hashes of the images fitted on, so that their scores are not taken as held-out."""
    second_look: SecondLook | None = None
    averages_frames: bool = True
    """False in format 1, where a request has the score of its best frame."""
    budget_spent: float = 0.6
    """The part of `max_false_refusals` that is spent on average, so that each domain keeps it."""
    probed: float = 0.19
    """The fraction of good requests that may wait for a probe."""
    id: str = ""

    @property
    def sure_above(self) -> float:
        """The first look's score from which a request needs no second."""
        return float(np.interp(_LOOKED_AT_AGAIN, QUANTILES, self.related_scores))

    def pooled[Key](self, scores: Mapping[Key, float]) -> Mapping[Key, float]:
        """Each frame's score, such that the best one is the request's."""
        return averaged(scores) if self.averages_frames else scores

    def needs_second_look[Key](self, scores: Mapping[Key, float], is_general: bool) -> bool:
        """A general prompt has `scores` only if it is not surely general, so it needs one."""
        return is_general or max(self.pooled(scores).values()) < self.sure_above

    def accepts(self, encoder: Encoder) -> bool:
        """Whether this was fitted for the encoder's weights, or is portable."""
        if (self.encoder, self.fingerprint) == (DEFAULT.source, _DEFAULT_LEGACY_FINGERPRINT):
            # These weights are known, so a fine-tuned copy can be told from them.
            return encoder.fingerprint == DEFAULT.fingerprint
        return self.fingerprint in (None, encoder.fingerprint, encoder.legacy_fingerprint)

    def rule(self, max_false_refusals: float) -> Rule:
        unasked = _REFUSED_WITHOUT_PROBE * max_false_refusals
        refused = self.budget_spent * max_false_refusals
        fractions = unasked, refused, max(unasked + self.probed, refused)
        final_scores = (self.second_look or self).related_scores
        low, release, high = np.interp(fractions, QUANTILES, final_scores).tolist()
        # A probe that could not change the outcome is not worth its cost.
        weights = [0.0, *self.vote_weights.values()]
        return Rule(
            max(low, release - max(weights)),
            release,
            min(high, release - min(weights)),
            {Label(name): weight for name, weight in self.vote_weights.items()},
            is_measured=self.vote_weights != ASSUMED_VOTE_WEIGHTS,
        )
