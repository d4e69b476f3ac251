"""`write_report`: the guard beside the paper's baselines and studies, on one page."""

from mirage_guard.studies.report import Report, write_report
from mirage_guard.studies.trial import Backend

__all__ = ["Backend", "Report", "write_report"]
