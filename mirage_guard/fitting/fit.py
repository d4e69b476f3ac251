"""Fit a calibration from nothing, or adapt one to a user's pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mirage_guard.detector.calibration import Calibration
from mirage_guard.detector.features.paper import STANDARDISED_FEATURES
from mirage_guard.detector.features.second_look import Readout, ReadoutScore
from mirage_guard.detector.vectors import Array
from mirage_guard.encoders.runner import Runner
from mirage_guard.evaluation.progress import Progress
from mirage_guard.evaluation.records import SITUATION, WRITTEN
from mirage_guard.fitting.clusters import GoodPairs
from mirage_guard.fitting.cross_validation import CrossValidation
from mirage_guard.fitting.held_out import (
    Exclude,
    Features,
    Holdout,
    Scores,
    held_out_features,
    nothing,
)
from mirage_guard.fitting.prompt_trainer import PromptTrainer
from mirage_guard.fitting.samples import Sample
from mirage_guard.fitting.thresholds import updated_quantiles

_UNUSED = (
    # These tell data sets apart, and made results on held-out ones worse.
    "patch_variance_cv",
    "spectral_flatness",
    # These cost time, and a fit for one encoder knows that encoder's scale.
    *(feature.name for feature in STANDARDISED_FEATURES),
)
_TAUGHT_CONDITIONS = WRITTEN, SITUATION
"""Of made-up prompts, those that teach the prompt model. The others are made of its examples."""

type ReadoutScores = Sequence[Sequence[ReadoutScore]]
"""For each sample, the read-out's score of each frame."""


@dataclass(frozen=True)
class Fit:
    """`scores` are held-out, one a sample."""

    calibration: Calibration
    scores: Array


class FromScratch:
    """Fits every part but the second look's read-out. `made_up` samples set no threshold.

    Every sample is seen twice: with its domain known to the reference, and with it unknown.
    `readout_scores` has an entry for each of those two views, or none without a second look.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        runner: Runner,
        trainer: PromptTrainer,
        progress: Progress,
        made_up: Sequence[Sample] = (),
        readout_scores: Sequence[ReadoutScores] = (),
    ) -> None:
        self._samples, self._everything, self._runner = samples, [*samples, *made_up], runner
        taught = [*samples, *(s for s in made_up if s.record.condition in _TAUGHT_CONDITIONS)]
        records = [sample.record for sample in taught]
        self._pairs = GoodPairs(self._everything)
        self._prompt_model = trainer.prompt_models(taught, records)
        asked = {passage for sample in self._everything for passage in sample.subject.passages}
        model_without = trainer.prompt_models(taught, records, unseen=asked)
        several_domains = len({sample.record.domain for sample in samples if sample.related}) > 1
        views = [
            held_out_features(self._everything, of, model_without, self._pairs.reference, progress)
            for of in (Holdout.of_sample, Holdout.of_domain)[: 1 + several_domains]
        ]
        if readout_scores:
            views = [
                with_readout(self._everything, view, scores)
                for view, scores in zip(views, readout_scores, strict=False)
            ]
        self._validation = CrossValidation(samples, made_up, views, _UNUSED)

    def fit(self, readout: tuple[str, Readout] | None, exclude: Exclude = nothing) -> Fit:
        """`readout` comes with its model's fingerprint."""
        calibration = self._validation.calibration(
            readout,
            exclude,
            encoder=self._runner.name,
            fingerprint=self._runner.encoder.fingerprint,
            prompt_model=self._prompt_model(exclude),
            reference=self._pairs.reference(exclude),
            typical_curves=_typical_curves(self._samples),
            fitted_images=_image_hashes(self._everything),
        )
        scores = self._validation.scores[0][: len(self._samples)]
        return Fit(calibration, np.array([score.final(calibration) for score in scores]))


def adapt(base: Calibration, samples: Sequence[Sample], progress: Progress) -> Fit:
    """Keep the fusions. Add the good pairs to the reference, and move the thresholds to suit."""
    prompt_model = base.prompt_model
    assert prompt_model is not None
    fresh = is_fresh(samples, base)
    new = [sample for sample, is_new in zip(samples, fresh, strict=True) if is_new]
    pairs = GoodPairs(new if base.reference else [], base.reference)
    features = held_out_features(
        samples, Holdout.of_sample, lambda _: prompt_model, pairs.reference, progress
    )
    scores = scores_under(base, samples, features)
    related = fresh & np.array([sample.related for sample in samples])
    first_look = replace(base, second_look=None)
    first = np.array([score.final(first_look) for score in scores])
    calibration = replace(
        base,
        reference=pairs.reference(),
        related_scores=updated_quantiles(base.related_scores, first[related]),
        typical_curves=_typical_curves(new) if base.typical_curves is None else base.typical_curves,
        fitted_images=np.union1d(base.fitted_images, _image_hashes(new)),
    )
    final = np.array([score.final(calibration) for score in scores])
    if look := base.second_look:
        look = replace(look, related_scores=updated_quantiles(look.related_scores, final[related]))
    return Fit(replace(calibration, second_look=look), final)


def scores_under(
    calibration: Calibration, samples: Sequence[Sample], features: Sequence[Features]
) -> list[Scores]:
    if look := calibration.second_look:
        features = with_readout(samples, features, read_out(samples, look.readout))
    return [Scores.of(own, calibration.fusion, look.fusion if look else None) for own in features]


def read_out(samples: Sequence[Sample], readout: Readout) -> ReadoutScores:
    return [[readout.score(states) for states in sample.states] for sample in samples]


def with_readout(
    samples: Sequence[Sample], features: Sequence[Features], scores: ReadoutScores
) -> list[Features]:
    rows = zip(samples, features, scores, strict=True)
    return [own.with_readout(by_frame, sample.subject) for sample, own, by_frame in rows]


def is_fresh(samples: Sequence[Sample], base: Calibration) -> NDArray[np.bool_]:
    fitted = set(base.fitted_images.tolist())
    return np.array([fitted.isdisjoint(sample.image_hashes) for sample in samples])


def _typical_curves(samples: Sequence[Sample]) -> Array | None:
    sides = [[s.frames[0].curve for s in samples if s.related is side] for side in (True, False)]
    return np.stack([np.mean(curves, axis=0) for curves in sides]) if all(sides) else None


def _image_hashes(samples: Sequence[Sample]) -> NDArray[np.uint32]:
    return np.unique([short for s in samples for short in s.image_hashes]).astype(np.uint32)
