"""Measure and fit the guard on your own data."""

from typing import TYPE_CHECKING

from mirage_guard.evaluation.evaluate import Evaluation, evaluate
from mirage_guard.evaluation.metrics import Figure, Outcome
from mirage_guard.evaluation.records import Record, four_conditions, read_records, read_rows
from mirage_guard.evaluation.tables import DataError

if TYPE_CHECKING:
    from mirage_guard.fitting.calibrate import CalibrationReport, calibrate
else:

    def __getattr__(name):
        # Fitting loads torch and XGBoost, which reading a file should not cost.
        if name not in ("CalibrationReport", "calibrate"):
            raise AttributeError(name)
        from mirage_guard.fitting import calibrate as calibrating

        return getattr(calibrating, name)


__all__ = [
    "CalibrationReport",
    "DataError",
    "Evaluation",
    "Figure",
    "Outcome",
    "Record",
    "calibrate",
    "evaluate",
    "four_conditions",
    "read_records",
    "read_rows",
]
