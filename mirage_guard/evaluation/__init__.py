"""Measure the guard on your own data."""

from mirage_guard.evaluation.evaluate import Evaluation, evaluate
from mirage_guard.evaluation.metrics import Figure, Outcome
from mirage_guard.evaluation.records import Record, four_conditions, read_records, read_rows
from mirage_guard.evaluation.tables import DataError

__all__ = [
    "DataError",
    "Evaluation",
    "Figure",
    "Outcome",
    "Record",
    "evaluate",
    "four_conditions",
    "read_records",
    "read_rows",
]
