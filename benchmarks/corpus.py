"""Reads the files of a corpus."""

import json
from pathlib import Path
from typing import Any

type Row = dict[str, Any]


def read_jsonl(file: Path) -> list[Row]:
    return [json.loads(line) for line in file.read_text("utf-8").splitlines()]
