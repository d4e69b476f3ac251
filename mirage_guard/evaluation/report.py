"""`write_report`: the guard beside the paper's baselines and studies, on one page."""

from mirage_guard.studies.data import Backend
from mirage_guard.studies.report import Report, write_report

__all__ = ["Backend", "Report", "write_report"]
