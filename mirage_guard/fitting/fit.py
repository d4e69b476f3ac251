"""Fit a calibration from nothing, or adapt one to a user's pairs."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mirage_guard.detector.calibration import ASSUMED_VOTE_WEIGHTS, Calibration
from mirage_guard.detector.fusion import Fusion
from mirage_guard.detector.vectors import Array
from mirage_guard.encoders.runner import Runner
from mirage_guard.evaluation.progress import Progress
from mirage_guard.evaluation.records import GENERAL_PROMPT
from mirage_guard.fitting import held_out
from mirage_guard.fitting.boosting import fit_fusion
from mirage_guard.fitting.clusters import GoodPairs
from mirage_guard.fitting.held_out import Features, Holdout, held_out_features
from mirage_guard.fitting.prompt_trainer import PromptTrainer
from mirage_guard.fitting.samples import FOLDS, Sample, balanced_weights, label_trust
from mirage_guard.fitting.thresholds import score_quantiles, updated_quantiles

_RELATED_WEIGHT = 1.5
_MADE_UP_WEIGHT = 0.4
_GENERAL_WEIGHT = 4
"""Few general prompts get as far as the fusion, but applications send very many."""
_UNUSED = ("patch_variance_cv", "spectral_flatness")
"""These tell data sets apart, and made results on held-out ones worse."""
_UNSEEN_DOMAIN_WEIGHT = 0.25
"""The weight of leave-one-domain-out scores when thresholds are set."""


@dataclass(frozen=True)
class Fit:
    """`scores` are held-out, one a sample."""

    calibration: Calibration
    scores: Array


def fit_from_scratch(
    samples: Sequence[Sample],
    runner: Runner,
    trainer: PromptTrainer,
    progress: Progress,
    made_up: Sequence[Sample] = (),
) -> Fit:
    """`made_up` samples train the fusion, but set no threshold.

    Every sample is seen twice: with its domain known to the reference, and with it unknown.
    """
    everything = [*samples, *made_up]
    asked = {passage for sample in everything for passage in sample.subject.passages}
    good, pairs = [sample for sample in samples if sample.related], GoodPairs(everything)
    model_without = trainer.prompt_models(samples, unseen=asked)
    several_domains = len({sample.record.domain for sample in good}) > 1
    views = [
        held_out_features(everything, holdout_of, model_without, pairs.reference, progress)
        for holdout_of in (Holdout.of_sample, Holdout.of_domain)[: 1 + several_domains]
    ]
    fusion, scores = cross_validated_fusion(samples, made_up, views, _UNUSED)
    view_weights = [1 - _UNSEEN_DOMAIN_WEIGHT, _UNSEEN_DOMAIN_WEIGHT][: len(views)]
    related = np.flatnonzero([sample.related for sample in samples])
    quantiles = score_quantiles(
        scores[:, related].ravel(), np.outer(view_weights, balanced_weights(good)).ravel()
    )

    calibration = Calibration(
        encoder=runner.name,
        fingerprint=runner.encoder.fingerprint,
        prompt_model=trainer.prompt_models(samples)(lambda _: False),
        reference=pairs.reference(),
        fusion=fusion,
        related_scores=quantiles,
        vote_weights=ASSUMED_VOTE_WEIGHTS,
        typical_curves=_typical_curves(samples),
        fitted_images=_image_hashes(everything),
    )
    return Fit(calibration, scores[0, : len(samples)])


def adapt(base: Calibration, samples: Sequence[Sample], progress: Progress) -> Fit:
    """Keep the fusion. Add the good pairs to the reference, and move the thresholds to suit."""
    prompt_model = base.prompt_model
    assert prompt_model is not None
    fresh = is_fresh(samples, base)
    new = [sample for sample, is_new in zip(samples, fresh, strict=True) if is_new]
    pairs = GoodPairs(new if base.reference else [], base.reference)
    features = held_out_features(
        samples, Holdout.of_sample, lambda _: prompt_model, pairs.reference, progress
    )
    scores = np.array([held_out.score(frames, base.fusion) for frames in features])
    related = fresh & np.array([sample.related for sample in samples])
    calibration = replace(
        base,
        reference=pairs.reference(),
        related_scores=updated_quantiles(base.related_scores, scores[related]),
        typical_curves=_typical_curves(new) if base.typical_curves is None else base.typical_curves,
        fitted_images=np.union1d(base.fitted_images, _image_hashes(new)),
    )
    return Fit(calibration, scores)


def is_fresh(samples: Sequence[Sample], base: Calibration) -> NDArray[np.bool_]:
    fitted = set(base.fitted_images.tolist())
    return np.array([fitted.isdisjoint(sample.image_hashes) for sample in samples])


def cross_validated_fusion(
    real: Sequence[Sample],
    made_up: Sequence[Sample],
    views: Sequence[Sequence[Features]],
    unused: Container[str],
) -> tuple[Fusion, Array]:
    """The fusion of all the data, and held-out scores as (views, real then made-up samples)."""
    samples = [*real, *made_up]
    names = [name for name in next(filter(None, views[0]))[0] if name not in unused]
    rows, indexes = held_out.as_rows([frames for view in views for frames in view], names)
    owners = indexes % len(samples)
    related = np.array([sample.related for sample in samples])
    # A swap with no trust keeps half its weight: even if answerable, it is the wrong image.
    weights = balanced_weights(samples) * (1 + label_trust(samples)) / 2
    weights[related] *= _RELATED_WEIGHT
    weights[len(real) :] *= _MADE_UP_WEIGHT
    weights[[s.record.condition == GENERAL_PROMPT for s in samples]] *= _GENERAL_WEIGHT
    row_weights = weights[owners] / np.bincount(indexes)[indexes] / len(views)
    folds = np.array([sample.question_fold for sample in samples])

    def fitted(kept: NDArray[np.bool_]) -> Fusion:
        return fit_fusion(names, rows[kept], related[owners][kept], row_weights[kept])

    scores = np.zeros((len(views), len(samples)))
    for fold in range(FOLDS):
        fusion = fitted(folds[owners] != fold)
        for index in np.flatnonzero(folds == fold).tolist():
            scores[:, index] = [held_out.score(view[index], fusion) for view in views]
    return fitted(np.ones(len(rows), dtype=bool)), scores


def _typical_curves(samples: Sequence[Sample]) -> Array | None:
    sides = [[s.frames[0].curve for s in samples if s.related is side] for side in (True, False)]
    return np.stack([np.mean(curves, axis=0) for curves in sides]) if all(sides) else None


def _image_hashes(samples: Sequence[Sample]) -> NDArray[np.uint32]:
    return np.unique([short for s in samples for short in s.image_hashes]).astype(np.uint32)
