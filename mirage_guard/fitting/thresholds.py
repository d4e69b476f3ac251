"""From held-out scores and votes to the numbers that the decision uses."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from mirage_guard.detector.calibration import QUANTILES
from mirage_guard.detector.vectors import Array
from mirage_guard.evaluation.records import IN_DOMAIN, Record
from mirage_guard.verdict import Label

GENERAL_SCORE = 20.0
"""Stands for the score of a general prompt, which passes at any threshold."""
ENOUGH_VOTES = 30
_PRIOR_RECORDS = 50


def score_quantiles(scores: Array, weights: Array) -> Array:
    return np.quantile(scores, QUANTILES, weights=weights, method="inverted_cdf").astype(np.float32)


def updated_quantiles(prior: Array, scores: Array) -> Array:
    """A few records move the thresholds a little, and many decide them."""
    weights = np.r_[np.full(len(prior), _PRIOR_RECORDS / len(prior)), np.ones(len(scores))]
    return score_quantiles(np.r_[prior, scores], weights)


def vote_weights(records: Sequence[Record]) -> dict[str, float]:
    """The log-likelihood ratio of each class. A backend that tells nothing gets zeros."""
    related = [record for record in records if record.label is Label.RELATED]
    unrelated = [record for record in records if record.label is Label.UNRELATED]
    # A backend that calls an in-domain swap related is often right, and must not be blamed for it.
    clear = [record for record in unrelated if record.condition != IN_DOMAIN]
    sides = related, clear if len(clear) >= ENOUGH_VOTES else unrelated
    good, bad = (Counter(record.vote for record in side) for side in sides)

    def weight(vote: Label) -> float:
        if not (good and bad and good[vote] + bad[vote]):
            return 0.0
        # Two made-up records a side, at the vote's overall rate, keep a rare vote's weight modest.
        prior = 2 * (good[vote] + bad[vote]) / (good.total() + bad.total())
        rates = [(side[vote] + prior) / (side.total() + 2) for side in (good, bad)]
        return round(math.log(rates[0] / rates[1]), 3)

    return {label.value: weight(label) for label in Label}
