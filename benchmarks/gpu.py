"""`python -m benchmarks.gpu`: the GPU's tests, then its speed. Random weights, and no network."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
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
from mirage_guard.detector.screening import Frame
from mirage_guard.encoders.loading import load_runner, load_vlm_runner
from mirage_guard.encoders.presets import SECOND_LOOK_FOLDER, Preset

_TESTS = Path(__file__).parents[1] / "tests/encoders/test_gpu.py"


def main(device: str = "cuda", rounds: int = 10, batch: int = 64, tests: bool = True) -> None:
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
        scorer, detector = Scorer(runner, replace(shipped, fingerprint=None)), Detector()

        def new_pair() -> tuple[Frame, str]:
            (frame,) = detector.frames(detector.read(inputs.photo()))
            return frame, f"what is the total {next(numbers)}"

        looks: dict[str, Callable[[list[tuple[Frame, str]]], object]] = {
            # As `expect`, because random weights might take the question for a general one.
            "first look": lambda pairs: scorer.first_look(
                [([frame], Question("", expect=text)) for frame, text in pairs]
            ),
            "second look": vlm.read_pairs,
        }
        print(runner.encoder.runtime)
        for look, run in looks.items():
            for size in (1, batch):
                seconds = []
                for _ in range(rounds + 1):
                    pairs = [new_pair() for _ in range(size)]
                    started = time.perf_counter()
                    run(pairs)  # it returns numpy arrays, so the device has finished
                    seconds.append(time.perf_counter() - started)
                median = statistics.median(seconds[1:])
                print(
                    f"{look:12}{size:3} pairs{median * 1000:9.1f} ms{size / median:9.1f} a second"
                )


if __name__ == "__main__":
    typer.run(main)
