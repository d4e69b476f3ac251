"""`python -m training.sentence_head CORPUS`: refit how the default calibration reads a sentence.

It needs no second look, so it is much quicker than `training.build` after a change to the example
sentences. The fusions and thresholds are kept: the head's outputs mean what they did.
"""

from dataclasses import replace
from pathlib import Path

import typer

from mirage_guard import Label
from mirage_guard.cli.output import progress_bars
from mirage_guard.detector.calibration_file import DEFAULT, read_calibration, write_calibration
from mirage_guard.encoders.loading import load_runner
from mirage_guard.evaluation.cache import DiskCache, DiskCachedRunner
from mirage_guard.fitting.held_out import nothing
from mirage_guard.fitting.prompt_trainer import TAUGHT_CONDITIONS, PromptTrainer
from mirage_guard.fitting.samples import encode
from training.build import training_records


def main(corpus: Path, cache: Path | None = None) -> None:
    real, made_up = training_records(corpus)
    records = [*real, *(record for record in made_up if record.condition in TAUGHT_CONDITIONS)]
    good = [record for record in records if record.label is Label.RELATED]
    runner = DiskCachedRunner(load_runner("default"), DiskCache(cache))
    with progress_bars() as progress:
        trainer = PromptTrainer(runner, progress)
        samples = encode(good, runner, trainer.prompt_model(), progress, None, baseline=False)
    head = trainer.prompt_models(samples, records)(nothing).head
    shipped = read_calibration(DEFAULT)
    assert shipped.prompt_model
    prompt_model = replace(shipped.prompt_model, head=head)
    write_calibration(replace(shipped, prompt_model=prompt_model), DEFAULT)


if __name__ == "__main__":
    typer.run(main)
