"""Fit the fusions on out-of-fold features, and set thresholds from out-of-fold scores."""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mirage_guard.detector.calibration import ASSUMED_VOTE_WEIGHTS, Calibration, SecondLook
from mirage_guard.detector.features.second_look import SECOND_LOOK_FEATURES, Readout
from mirage_guard.detector.fusion import Fusion
from mirage_guard.detector.vectors import Array
from mirage_guard.evaluation.records import GENERAL_PROMPT
from mirage_guard.fitting.boosting import fit_fusion
from mirage_guard.fitting.held_out import Exclude, Features, Scores, nothing
from mirage_guard.fitting.samples import FOLDS, Sample, balanced_weights, label_trust
from mirage_guard.fitting.thresholds import score_quantiles

_RELATED_WEIGHT = 1.5
_ANSWERABLE_WEIGHT = 0.25
"""A swap that answers the question is still the wrong image, so it counts a little."""
_MADE_UP_WEIGHT = 0.6
_GENERAL_WEIGHT = 4
"""Applications send very many general prompts."""
_UNSEEN_DOMAIN_WEIGHT = 0.25
"""The weight of leave-one-domain-out scores when thresholds are set."""


def sample_weights(real: Sequence[Sample], made_up: Sequence[Sample]) -> Array:
    samples = [*real, *made_up]
    trust = label_trust([sample.record for sample in samples])
    weights: Array = balanced_weights(samples) * trust.clip(_ANSWERABLE_WEIGHT)
    weights[[s.related for s in samples]] *= _RELATED_WEIGHT
    weights[len(real) :] *= _MADE_UP_WEIGHT
    weights[[s.record.condition == GENERAL_PROMPT for s in samples]] *= _GENERAL_WEIGHT
    return weights


class CrossValidation:
    """A view has the features of `real`, then of `made_up`, which set no threshold.

    The first view holds out each sample. The second, if there is one, holds out its domain.
    """

    def __init__(
        self,
        real: Sequence[Sample],
        made_up: Sequence[Sample],
        views: Sequence[Sequence[Features]],
        unused: Container[str],
    ) -> None:
        self._real, self._samples, self._views = real, [*real, *made_up], views
        rows = [(i, frame) for view in views for i, f in enumerate(view) for frame in f.frames]
        names = [name for name in rows[0][1] if name not in unused]
        second = {feature.name for feature in SECOND_LOOK_FEATURES}
        first = [name for name in names if name not in second]
        self._names = [first] if first == names else [first, names]  # the second's come last
        self._rows = np.array([[row[name] for name in names] for _, row in rows], dtype=np.float32)
        self._owners = np.array([index for index, _ in rows])
        frames = np.array([len(sample.frames) for sample in self._samples])
        self._weights = sample_weights(real, made_up) / frames / len(views)

        folds = np.array([sample.question_fold for sample in self._samples])
        by_fold = [self._fusions(folds != fold) for fold in range(FOLDS)]
        self.scores = [
            [
                Scores.of(features, *by_fold[fold])
                for features, fold in zip(view, folds, strict=True)
            ]
            for view in views
        ]

    def calibration(
        self, readout: tuple[str, Readout] | None, exclude: Exclude = nothing, **parts: Any
    ) -> Calibration:
        """`readout` comes with its model's fingerprint. `parts` are the fields not fitted here."""
        fusions = self._fusions(np.array([not exclude(sample) for sample in self._samples]))
        good = [i for i, sample in enumerate(self._real) if sample.related and not exclude(sample)]
        by_view = [1 - _UNSEEN_DOMAIN_WEIGHT, _UNSEEN_DOMAIN_WEIGHT][: len(self._views)]
        weights = np.outer(by_view, balanced_weights([self._real[i] for i in good])).ravel()
        scores = [view[index] for view in self.scores for index in good]

        def quantiles(calibration: Calibration) -> Array:
            return score_quantiles(np.array([s.final(calibration) for s in scores]), weights)

        fitted = Calibration(
            fusion=fusions[0],
            related_scores=np.zeros(0),
            vote_weights=ASSUMED_VOTE_WEIGHTS,
            **parts,
        )
        fitted = replace(fitted, related_scores=quantiles(fitted))
        if readout is None:
            return fitted
        look = SecondLook(*readout, fusions[1], related_scores=np.zeros(0))
        look = replace(look, related_scores=quantiles(replace(fitted, second_look=look)))
        return replace(fitted, second_look=look)

    def _fusions(self, kept: NDArray[np.bool_]) -> list[Fusion]:
        """The first look's fusion, and the second's if there are features for it."""
        chosen = kept[self._owners]
        rows, owners = self._rows[chosen], self._owners[chosen]
        related = np.array([sample.related for sample in self._samples])[owners]
        return [
            fit_fusion(names, rows[:, : len(names)], related, self._weights[owners])
            for names in self._names
        ]
