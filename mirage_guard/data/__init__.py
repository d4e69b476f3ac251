"""Fitted numbers, example sentences and word lists."""

from pathlib import Path

DATA = Path(__file__).parent
