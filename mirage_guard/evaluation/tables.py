"""JSONL and CSV files as people save them, to numbered rows of cells."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from mirage_guard.errors import UsageError

type Cells = dict[str, Any]

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_ALIASES = {"image": "images", "image_path": "images", "language": "lang"}
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,\[\]\ufeff\x1a]+|(?:#|//|```).*)*")
_PROBLEMS_SHOWN = 10


class DataError(UsageError):
    """Rows that we can't use. `problems` has every one, by line."""

    def __init__(self, problems: Sequence[tuple[int, str]], source: str = "") -> None:
        super().__init__(problems, source)
        self.problems, self.source = sorted(set(problems)), source

    def __str__(self) -> str:
        shown = [f"line {line}: {why}" for line, why in self.problems[:_PROBLEMS_SHOWN]]
        if more := len(self.problems) - len(shown):
            shown.append(f"And {more} more.")
        return (f"{self.source}, " if self.source else "") + " ".join(shown)


def read_table(path: Path, columns: Sequence[str]) -> list[tuple[int, Cells]]:
    """Each row's first line, and its label and non-empty cells under lower-case column names.

    A CSV file's header is the first line that names all of `columns`.
    """
    try:
        data = path.read_bytes()
        # Unicode only: a legacy code page can't be told from another, and would garble questions.
        text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise UsageError(f"{path} can't be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f'{path.name} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    if text.startswith("{", _next_object(text, 0)):
        rows = list(_json_rows(text, path.name))
    else:
        rows = list(_csv_rows(text, path.name, columns)) if text.strip() else []
    if not rows:
        raise UsageError(f"{path.name} has no rows.")
    return rows


def word(text: object) -> str:
    """A column name or a keyword, however it was capitalised and spaced."""
    plain = unicodedata.normalize("NFKC", str(text)).strip().lower()
    return re.sub(r"[\s-]+", "_", plain).rstrip(".")


def _json_rows(text: str, source: str) -> Iterator[tuple[int, Cells]]:
    """Objects one after another, so an indented file and a JSON array are read too."""
    decoder = json.JSONDecoder(strict=False)
    line, start, end = 1, 0, 0
    while (following := _next_object(text, end)) < len(text):
        line += text.count("\n", start, following)
        start = following
        try:
            value, end = decoder.raw_decode(text, start)
        except ValueError, RecursionError:
            raise DataError([(line, "This is not valid JSON.")], source) from None
        if not isinstance(value, dict):
            raise DataError([(line, "This is not a JSON object.")], source)
        yield line, _cells(value.items(), line, source)


def _next_object(text: str, position: int) -> int:
    gap = _BETWEEN_OBJECTS.match(text, position)
    return gap.end() if gap else position


def _csv_rows(text: str, source: str, columns: Sequence[str]) -> Iterator[tuple[int, Cells]]:
    lines = io.StringIO(text).readlines()
    start, delimiter = _find_header(lines, source, columns)
    # A cell may hold a data URL. The limit is the process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    header, line = None, start + 1
    try:
        for row in reader:
            header = header or row
            if any(cell.strip() for cell in row[len(header) :]):
                why = f"There are more cells than columns. Put text with {delimiter!r} in quotes."
                raise DataError([(line, why)], source)
            if row != header and "".join(row).strip() not in ("", "```"):
                yield line, _cells(zip_longest(header, row, fillvalue=""), line, source)
            line = start + reader.line_num + 1
    except csv.Error:
        raise DataError([(line, "A quoted cell does not end where it should.")], source) from None


def _find_header(lines: list[str], source: str, columns: Sequence[str]) -> tuple[int, str]:
    """Its index, and the delimiter that sets the columns apart."""
    for number, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        for delimiter in _DELIMITERS:
            names = {_column(name.strip().strip('"')) for name in line.split(delimiter)}
            if names.issuperset(map(_column, columns)):
                return number, delimiter
    wanted = " and ".join(f'"{column}"' for column in columns)
    raise UsageError(f"{source} needs JSON objects, or a CSV header with {wanted}.")


def _cells(pairs: Iterable[tuple[str, Any]], line: int, source: str) -> Cells:
    cells: Cells = {}
    for name, value in pairs:
        value = value.strip() if isinstance(value, str) else value
        column = _column(name)
        if value in (None, "", []) or value != value:  # pandas writes NaN for nothing.
            if column != "label":  # Without a label column, every row would pass for a good pair.
                continue
            value = ""
        if cells.setdefault(column, value) != value and column:
            raise DataError([(line, f'There are two different values for "{column}".')], source)
    return cells


def _column(name: str) -> str:
    return _ALIASES.get(word(name), word(name))
