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
from mirage_guard.detector.prompt.model import quick_prompt_model
from mirage_guard.encoders.loading import load_runner
from mirage_guard.encoders.runner import Runner
from mirage_guard.evaluation.cache import DiskCache, DiskCachedRunner
from mirage_guard.evaluation.progress import Progress
from mirage_guard.fitting.fit import cross_validated_fusion, fit_from_scratch
from mirage_guard.fitting.held_out import features_of
from mirage_guard.fitting.prompt_trainer import PromptTrainer
from mirage_guard.fitting.samples import Sample, balanced_weights, encode
from mirage_guard.fitting.thresholds import score_quantiles
from training.corpus import MEASURE_ONLY, read_samples, with_swaps
from training.made_up import made_up_records


@dataclass(frozen=True)
class TrainingData:
    runner: Runner
    trainer: PromptTrainer
    samples: list[Sample]
    made_up: list[Sample]


def prepare(corpus: Path, progress: Progress) -> TrainingData:
    rng = random.Random(42)
    train = [sample for sample in read_samples(corpus, "train") if sample.domain != MEASURE_ONLY]
    real, made_up = with_swaps(train, rng), made_up_records(train, rng)
    runner = DiskCachedRunner(load_runner("default"), DiskCache())
    trainer = PromptTrainer(runner, progress)
    # A model that knew these lines would pick their subjects out better than it does for users.
    used = {line for record in made_up for line in record.question.splitlines()}
    prompt_model = trainer.prompt_model(unseen=used)
    samples = encode([*real, *made_up], runner, prompt_model, progress)
    is_real = {id(record) for record in real}
    return TrainingData(
        runner,
        trainer,
        [sample for sample in samples if id(sample.record) in is_real],
        [sample for sample in samples if id(sample.record) not in is_real],
    )


def fit_portable(data: TrainingData) -> Calibration:
    """Only unitless features, made with the prompt model that any encoder builds at load."""
    prompt_model, samples = quick_prompt_model(data.runner), data.samples
    everything = [*samples, *data.made_up]
    features = [features_of(sample, prompt_model, None) for sample in everything]
    with_a_unit = samples[0].frames[0].paper
    fusion, scores = cross_validated_fusion(samples, data.made_up, [features], with_a_unit)
    related = [index for index, sample in enumerate(samples) if sample.related]
    weights = balanced_weights([samples[index] for index in related])
    return Calibration(
        encoder="any",
        fingerprint=None,
        prompt_model=None,
        reference=None,
        fusion=fusion,
        related_scores=score_quantiles(scores[0, related], weights),
        vote_weights=ASSUMED_VOTE_WEIGHTS,
        typical_curves=None,
        fitted_images=np.zeros(0, dtype=np.uint32),
    )


def main(corpus: Path) -> None:
    with progress_bars() as progress:
        data = prepare(corpus, progress)
        fit = fit_from_scratch(data.samples, data.runner, data.trainer, progress, data.made_up)
    calibration_file.write_calibration(fit.calibration, calibration_file.DEFAULT)
    calibration_file.write_calibration(fit_portable(data), calibration_file.PORTABLE)


if __name__ == "__main__":
    typer.run(main)
