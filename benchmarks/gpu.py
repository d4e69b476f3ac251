"""`python -m benchmarks.gpu`: the GPU's tests, then its speed. Random weights, and no network."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import count
from pathlib import Path

import torch
import typer

from benchmarks.inputs import Inputs
from benchmarks.random_models import save_random_models
from mirage_guard import Detector
from mirage_guard.detector import calibration_file
from mirage_guard.detector.question import Question
from mirage_guard.detector.scorer import Scorer
from mirage_guard.detector.steps import Scoring
from mirage_guard.encoders.loading import load_runner, load_vlm_runner
from mirage_guard.encoders.presets import SECOND_LOOK_FOLDER, Preset

_TESTS = Path(__file__).parents[1] / "tests/encoders/test_gpu.py"


def main(device: str = "cuda", rounds: int = 5, batch: int = 64, tests: bool = True) -> None:
    """Files are decoded beforehand, as that is the CPU's work."""
    if device.startswith("cuda") and not torch.cuda.is_available():
        print("Skipped: there is no CUDA device.")
        return
    if tests:
        subprocess.run([sys.executable, "-m", "pytest", "-q", _TESTS], check=True)
    with tempfile.TemporaryDirectory() as name:
        save_random_models(folder := Path(name))
        runner, inputs, numbers = load_runner(name, device), Inputs(folder), count()
        vlm = load_vlm_runner(Preset(str(folder / SECOND_LOOK_FOLDER)), runner)
        shipped = calibration_file.read_calibration(calibration_file.DEFAULT)
        assert shipped.second_look
        look = replace(shipped.second_look, fingerprint=vlm.fingerprint)
        scorer = Scorer(runner, replace(shipped, fingerprint=None, second_look=look), vlm=vlm)
        detector = Detector()

        def new_pair() -> Scoring:
            frames = detector.frames(detector.read(inputs.photo()))
            # As `expect`, because random weights might take the question for a general one.
            question = Question("", expect=f"what is the total {next(numbers)}")
            return Scoring(frames, question, scorer.rule)

        def after_the_first_look(pairs: list[Scoring]) -> list[Scoring]:
            return reduce(lambda batch, step: step(batch), scorer.steps, pairs)

        def first_look(pairs: list[Scoring]) -> object:
            return scorer.first_look([(pair.frames, pair.question) for pair in pairs])

        print(runner.encoder.runtime)
        for size, times in ((1, 5 * rounds), (batch, rounds)):
            for label, prepare, run in (
                ("first look", list, first_look),
                ("second look", after_the_first_look, scorer.second_look),
            ):
                batches = (prepare([new_pair() for _ in range(size)]) for _ in range(times + 1))
                median = statistics.median([_seconds(run, pairs) for pairs in batches][1:])
                rate = size / median
                print(f"{label:12}{size:3} pairs{median * 1000:9.1f} ms{rate:9.1f} a second")


def _seconds(run: Callable[[list[Scoring]], object], pairs: list[Scoring]) -> float:
    started = time.perf_counter()
    run(pairs)  # it ends in numpy, so the device has finished
    return time.perf_counter() - started


if __name__ == "__main__":
    typer.run(main)
