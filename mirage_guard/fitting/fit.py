"""Fit a calibration from nothing, or adapt one to a user's pairs."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from mirage_guard.detector.calibration import ASSUMED_VOTE_WEIGHTS, Calibration
from mirage_guard.detector.fusion import Fusion
from mirage_guard.detector.observer import Observer
from mirage_guard.detector.vectors import Array
from mirage_guard.evaluation.progress import Progress
from mirage_guard.evaluation.records import GENERAL_PROMPT
from mirage_guard.fitting import held_out
from mirage_guard.fitting.boosting import fit_fusion
from mirage_guard.fitting.clusters import GoodPairs
from mirage_guard.fitting.curriculum import Curriculum
from mirage_guard.fitting.held_out import Blind, Features, held_out_features
from mirage_guard.fitting.samples import FOLDS, Sample, balanced_weights, label_trust
from mirage_guard.fitting.thresholds import score_quantiles, updated_quantiles

_RELATED_WEIGHT = 1.5
_MADE_UP_WEIGHT = 0.4
_GENERAL_WEIGHT = 4
"""Few general prompts get past the reader to the fusion, but applications send very many."""
_UNUSED = ("patch_variance_cv", "spectral_flatness")
"""These tell data sets apart, and made results on held-out ones worse."""
_UNFAMILIAR_SHARE = 0.25
"""How much of the refusal budget is reckoned on kinds of image that the fit has not met."""


@dataclass(frozen=True)
class Fit:
    """`scores` are held-out, one a sample."""

    calibration: Calibration
    scores: Array


def fit_from_nothing(
    samples: Sequence[Sample],
    observer: Observer,
    curriculum: Curriculum,
    progress: Progress,
    made_up: Sequence[Sample] = (),
) -> Fit:
    """`made_up` samples teach the fusion, but set no threshold.

    Every sample is seen twice: with its domain known to the reference, and with it unknown.
    """
    everything = [*samples, *made_up]
    asked = {passage for sample in everything for passage in sample.subject.passages}
    good, pairs = [sample for sample in samples if sample.related], GoodPairs(everything)
    reader_without = curriculum.readers(samples, unseen=asked)
    several_domains = len({sample.record.domain for sample in good}) > 1
    views = [
        held_out_features(everything, blind, reader_without, pairs.reference, progress)
        for blind in (Blind.to_itself, Blind.to_its_domain)[: 1 + several_domains]
    ]
    fusion, scores = cross_validated_fusion(samples, made_up, views, _UNUSED)
    shares = [1 - _UNFAMILIAR_SHARE, _UNFAMILIAR_SHARE][: len(views)]
    related = np.flatnonzero([sample.related for sample in samples])
    quantiles = score_quantiles(
        scores[:, related].ravel(), np.outer(shares, balanced_weights(good)).ravel()
    )

    calibration = Calibration(
        encoder=observer.name,
        fingerprint=observer.encoder.fingerprint,
        reader=curriculum.readers(samples)(lambda _: False),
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
    reader = base.reader
    assert reader is not None
    fresh = is_fresh(samples, base)
    new = [sample for sample, is_new in zip(samples, fresh, strict=True) if is_new]
    pairs = GoodPairs(new if base.reference else [], base.reference)
    features = held_out_features(
        samples, Blind.to_itself, lambda _: reader, pairs.reference, progress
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
    rows, places = held_out.as_rows([frames for view in views for frames in view], names)
    owners = places % len(samples)
    related = np.array([sample.related for sample in samples])
    # A doubted swap still counts by half: it may be answerable, but it is not the intended image.
    weights = balanced_weights(samples) * (1 + label_trust(samples)) / 2
    weights[related] *= _RELATED_WEIGHT
    weights[len(real) :] *= _MADE_UP_WEIGHT
    weights[[s.record.condition == GENERAL_PROMPT for s in samples]] *= _GENERAL_WEIGHT
    row_weights = weights[owners] / np.bincount(places)[places] / len(views)
    folds = np.array([sample.question_fold for sample in samples])

    def fitted(kept: NDArray[np.bool_]) -> Fusion:
        return fit_fusion(names, rows[kept], related[owners][kept], row_weights[kept])

    scores = np.zeros((len(views), len(samples)))
    for fold in range(FOLDS):
        fusion = fitted(folds[owners] != fold)
        for place in np.flatnonzero(folds == fold).tolist():
            scores[:, place] = [held_out.score(view[place], fusion) for view in views]
    return fitted(np.ones(len(rows), dtype=bool)), scores


def _typical_curves(samples: Sequence[Sample]) -> Array | None:
    sides = [[s.frames[0].curve for s in samples if s.related is side] for side in (True, False)]
    return np.stack([np.mean(curves, axis=0) for curves in sides]) if all(sides) else None


def _image_hashes(samples: Sequence[Sample]) -> NDArray[np.uint32]:
    return np.unique([short for s in samples for short in s.image_hashes]).astype(np.uint32)
