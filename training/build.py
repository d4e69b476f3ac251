"""Rebuild the shipped calibrations: `python -m training.build CORPUS_FOLDER`."""

from __future__ import annotations

import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import typer

from mirage_guard.cli.output import progress_bars
from mirage_guard.detector import calibration_file
from mirage_guard.detector.calibration import ASSUMED_VOTE_WEIGHTS, Calibration
from mirage_guard.detector.observer import Observer, load_observer
from mirage_guard.detector.reader import quick_reader
from mirage_guard.evaluation.cache import DiskCache
from mirage_guard.evaluation.progress import Progress
from mirage_guard.evaluation.stored import StoredObserver
from mirage_guard.fitting.curriculum import Curriculum
from mirage_guard.fitting.fit import cross_validated_fusion, fit_from_nothing
from mirage_guard.fitting.held_out import features_of
from mirage_guard.fitting.samples import Sample, balanced_weights, encode
from mirage_guard.fitting.thresholds import score_quantiles
from training.corpus import MEASURE_ONLY, read_samples, with_swaps
from training.made_up import made_up_records


@dataclass(frozen=True)
class Material:
    observer: Observer
    curriculum: Curriculum
    samples: list[Sample]
    made_up: list[Sample]


def prepare(corpus: Path, progress: Progress) -> Material:
    rng = random.Random(42)
    train = [sample for sample in read_samples(corpus, "train") if sample.domain != MEASURE_ONLY]
    real, made_up = with_swaps(train, rng), made_up_records(train, rng)
    observer = StoredObserver(load_observer("default"), DiskCache())
    curriculum = Curriculum(observer, progress)
    # A reader that knew these lines would pick their subjects out better than it does for users.
    used = {line for record in made_up for line in record.question.splitlines()}
    reader = curriculum.reader(unseen=used)
    samples = encode([*real, *made_up], observer, reader, progress)
    is_real = {id(record) for record in real}
    return Material(
        observer,
        curriculum,
        [sample for sample in samples if id(sample.record) in is_real],
        [sample for sample in samples if id(sample.record) not in is_real],
    )


def fit_portable(material: Material) -> Calibration:
    """Only features without a unit, made with the reader that any encoder builds as it loads."""
    reader, samples = quick_reader(material.observer), material.samples
    everything = [*samples, *material.made_up]
    features = [features_of(sample, reader, None) for sample in everything]
    with_a_unit = samples[0].frames[0].paper
    fusion, scores = cross_validated_fusion(samples, material.made_up, [features], with_a_unit)
    related = [place for place, sample in enumerate(samples) if sample.related]
    weights = balanced_weights([samples[place] for place in related])
    return Calibration(
        encoder="any",
        fingerprint=None,
        reader=None,
        reference=None,
        fusion=fusion,
        related_scores=score_quantiles(scores[0, related], weights),
        vote_weights=ASSUMED_VOTE_WEIGHTS,
        typical_curves=None,
        fitted_images=np.zeros(0, dtype=np.uint32),
    )


def main(corpus: Path) -> None:
    with progress_bars() as progress:
        material = prepare(corpus, progress)
        fit = fit_from_nothing(
            material.samples, material.observer, material.curriculum, progress, material.made_up
        )
    calibration_file.write_calibration(fit.calibration, calibration_file.DEFAULT)
    calibration_file.write_calibration(fit_portable(material), calibration_file.PORTABLE)


if __name__ == "__main__":
    typer.run(main)
