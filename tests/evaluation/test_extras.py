import subprocess
import sys

PROGRAM = """
import sys
sys.modules.update(dict.fromkeys(["xgboost", "sklearn", "scipy", "open_clip"]))
import pytest
from mirage_guard import Detector
from mirage_guard.errors import MissingExtraError
from mirage_guard.evaluation import calibrate
from mirage_guard.evaluation.report import write_report

for extra, call in {
    "calibrate": lambda: calibrate("no such data", "out"),
    "report": lambda: write_report("no such data", "out"),
    "open-clip": Detector("paper").load,
}.items():
    with pytest.raises(MissingExtraError, match=rf"pip install .mirage-guard.{extra}"):
        call()
"""


def test_a_missing_extra_is_named_before_any_work():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
