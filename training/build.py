"""Rebuild the shipped calibrations: `python -m training.build CORPUS_FOLDER`."""

import random
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from mirage_guard import Label
from mirage_guard.cli.output import progress_bars
from mirage_guard.detector import calibration_file
from mirage_guard.detector.calibration import Calibration
from mirage_guard.detector.features.second_look import Readout
from mirage_guard.detector.prompt.model import quick_prompt_model
from mirage_guard.encoders.loading import load_runner, load_vlm_runner
from mirage_guard.encoders.presets import SECOND_LOOK
from mirage_guard.evaluation.cache import DiskCache, DiskCachedRunner, DiskCachedVlmRunner
from mirage_guard.evaluation.progress import Progress
from mirage_guard.evaluation.records import Record
from mirage_guard.fitting.cross_validation import CrossValidation
from mirage_guard.fitting.fit import FromScratch, with_readout
from mirage_guard.fitting.held_out import Exclude, features_of, nothing
from mirage_guard.fitting.prompt_trainer import PromptTrainer
from mirage_guard.fitting.samples import FOLDS, encode
from training.corpus import MEASURE_ONLY, limited, read_samples, voted_records
from training.made_up import is_read_as_meant, made_up_records
from training.readout import ReadoutTrainer
from training.swaps import swaps
from training.written import detail_records, unasked_images, written_records


def training_records(corpus: Path) -> tuple[list[Record], list[Record]]:
    """The corpus's own questions with their negatives, and the pairs that we made up."""
    rng = random.Random(42)
    train = [sample for sample in read_samples(corpus, "train") if sample.domain != MEASURE_ONLY]
    voted, kept = voted_records(train, rng), limited(train, rng)
    have_votes = {record.id for record in voted if record.label is Label.RELATED}
    real = [*voted, *(s for s in kept if s.id not in have_votes), *swaps(kept, rng)]
    images = [*kept, *unasked_images(corpus)]
    written = [*written_records(corpus, images, rng), *detail_records(corpus, rng)]
    return real, [*written, *made_up_records(images, rng)]


class Build:
    """Encodes and cross-validates once. Whatever the models compute is kept in `cache`."""

    def __init__(self, corpus: Path, cache: DiskCache, progress: Progress) -> None:
        real, made_up = training_records(corpus)
        self.runner = runner = DiskCachedRunner(load_runner("default"), cache)
        self.vlm = DiskCachedVlmRunner(load_vlm_runner(SECOND_LOOK, runner), cache)
        trainer = PromptTrainer(runner, progress)
        # A model that knew these lines would pick their subjects out better than it does for users.
        used = {line for record in made_up for line in record.question.splitlines()}
        model = trainer.prompt_model(unseen=used)
        samples = encode([*real, *made_up], runner, model, progress, self.vlm, baseline=True)
        is_real = {id(record) for record in real}
        self._real = [sample for sample in samples if id(sample.record) in is_real]
        # A made-up prompt goes with several images, and must be held out with all of them.
        self._made_up = [
            replace(sample, question_fold=zlib.crc32(sample.subject.text.encode()) % FOLDS)
            for sample in samples
            if id(sample.record) not in is_real and is_read_as_meant(sample)
        ]
        self.readouts = ReadoutTrainer(self._real, self._made_up, self.vlm, progress)
        self._readout_scores = self.readouts.out_of_fold
        self._fitter = FromScratch(
            self._real, runner, trainer, progress, self._made_up, self._readout_scores
        )

    def default(self, readout: Readout, exclude: Exclude = nothing) -> Calibration:
        return self._fitter.fit((self.vlm.fingerprint, readout), exclude).calibration

    def portable(self, readout: Readout) -> Calibration:
        """Only unitless features, made with the prompt model that any encoder builds at load."""
        model, samples = quick_prompt_model(self.runner), [*self._real, *self._made_up]
        features = [features_of(sample, model, None) for sample in samples]
        views = [with_readout(samples, features, scores) for scores in self._readout_scores]
        with_a_unit = samples[0].frames[0].paper
        return CrossValidation(self._real, self._made_up, views, with_a_unit).calibration(
            (self.vlm.fingerprint, readout),
            encoder="any",
            fingerprint=None,
            prompt_model=None,
            reference=None,
            typical_curves=None,
            fitted_images=np.zeros(0, dtype=np.uint32),
        )


def main(corpus: Path, cache: Path | None = None) -> None:
    with progress_bars() as progress:
        build = Build(corpus, DiskCache(cache), progress)
    readout = build.readouts.readout()
    calibration_file.write_calibration(build.default(readout), calibration_file.DEFAULT)
    calibration_file.write_calibration(build.portable(readout), calibration_file.PORTABLE)


if __name__ == "__main__":
    typer.run(main)
