"""The files in `format_1/` were written by release 0.1.0, in float32. Never regenerate them.

The calibration is the one that shipped then, with fewer prototypes and a smaller prompt model.
The images have the encoder's size, because Pillow's versions round a resize differently.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from mirage_guard import Detector
from mirage_guard.detector.calibration_file import read_calibration
from mirage_guard.detector.scorer import Scorer
from mirage_guard.encoders.loading import start_runner
from mirage_guard.encoders.presets import DEFAULT
from mirage_guard.encoders.runtime import Runtime

FOLDER = Path(__file__).with_name("format_1")
FILE = FOLDER / "calibration.safetensors"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def test_it_gives_the_scores_that_it_gave(detector):
    runner = start_runner(DEFAULT, Runtime(), detector.scorer.runner.queue)
    exact = Detector(calibration=FILE).with_scorer(Scorer(runner, read_calibration(FILE)))
    for pair in EXPECTED["pairs"]:
        verdict = exact.check(FOLDER / pair["image"], pair["question"])
        features = {name: verdict.features[name] for name in pair["features"]}
        assert features == pytest.approx(pair["features"], abs=2e-3)
        assert verdict.p_related == pytest.approx(pair["p_related"], abs=0.01)
        assert (verdict.reason, verdict.calibration_id) == (pair["reason"], EXPECTED["id"])


def test_the_fast_path_gives_nearly_those_scores(detector):
    fast = Detector(calibration=FILE)
    for pair in EXPECTED["pairs"]:
        verdict = fast.check(FOLDER / pair["image"], pair["question"])
        assert verdict.p_related == pytest.approx(pair["p_related"], abs=0.04)
        assert verdict.reason == pair["reason"]


def test_it_finds_its_encoder_and_keeps_its_thresholds(detector):
    rule = Detector(calibration=FILE).scorer.rule
    assert [rule.low, rule.release, rule.high] == pytest.approx(EXPECTED["thresholds"])


def test_reading_it_imports_no_torch():
    program = f"""
import pathlib, sys
from mirage_guard.detector.calibration_file import read_calibration
read_calibration(pathlib.Path({str(FILE)!r}))
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
