import pytest


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    """Intervals are tested with the metrics, and would take most of the time here."""
    monkeypatch.setattr("mirage_guard.evaluation.metrics._RESAMPLES", 5)
