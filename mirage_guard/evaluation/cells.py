"""What the cells of one row mean."""

import ast
import json
import os
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any

from mirage_guard.errors import UsageError
from mirage_guard.evaluation.tables import Cells, word
from mirage_guard.images.sources import is_url
from mirage_guard.verdict import Label

_LABELS = {label.value: label for label in Label} | {
    "unrelated_real": Label.UNRELATED,
    "blank_or_noise": Label.BLANK,
}
# How spreadsheets, R, pandas and databases write an empty cell.
_NOTHING = {"na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-"}
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


def record_fields(row: Cells, folder: Path, *, labelled: bool) -> dict[str, Any]:
    if not isinstance(row.get("question"), str):
        raise UsageError('There is no "question", as text.')
    fields = {
        "images": tuple(_source(name, folder) for name in _items(row.get("images"), "image")),
        "question": _as_typed(row["question"]),
        "options": [_as_typed(option) for option in _items(row.get("options"), "options")],
        "domain": _text(row.get("domain")) or "",
        "lang": _text(row.get("lang")),
        "answer": str(row["answer"]) if "answer" in row else None,
        "id": _text(row.get("id")) or "",
        "is_expect": word(row.get("judged_as")) == "expect",
    }
    if labelled:
        fields["label"] = label(row.get("label", ""), "label")
        fields["condition"] = word(_text(row.get("condition")) or "")
        fields["vote"] = _text(row.get("vote"))
    return fields


def reviewed(row: Cells) -> Cells | None:
    """A row that `record=` wrote counts once it has a label, if all its images were saved."""
    if _text(row.get("unsaved_images")) is not None:
        return None
    if not row.keys() & {"verdict", "verdict.reason"}:  # A spreadsheet may flatten the verdict.
        return row
    return {"question": ""} | row if row.get("label") and "images" in row else None


def label(value: object, column: str) -> Label:
    if word(value) not in _LABELS:
        found = json.dumps(str(value)[:40], ensure_ascii=False) if str(value) else "empty"
        raise UsageError(f"The {column} is {found}; it must be related, unrelated or blank.")
    return _LABELS[word(value)]


def _text(value: object) -> str | None:
    return None if value is None or str(value).lower() in _NOTHING else _as_typed(value)


def _as_typed(value: object) -> str:
    """Without what macOS and word processors do to accents and spaces."""
    return unicodedata.normalize("NFC", str(value)).replace("\xa0", " ")


def _items(value: Any, column: str) -> list[Any]:
    """A list; in a text cell, one as JSON, Python or numpy writes it, or items with | between."""
    if isinstance(value, list):
        return value
    if _text(value) is None:
        return []
    if not isinstance(value, str):
        raise UsageError(f'"{column}" must be text or a list.')
    if value.startswith("["):
        if not _QUOTED.sub("", value).strip("[] \n"):  # Python would join numpy's ['a' 'b'].
            value = f"[{','.join(_QUOTED.findall(value))}]"
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                if isinstance(items := parse(value), list):
                    return items
    return [item.strip() for item in re.split(r"[|\n]", value) if item.strip()]


def _source(name: object, folder: Path) -> str:
    if not isinstance(name, str):
        raise UsageError("An image must be a path or a URL.")
    name = name.strip()
    if is_url(name):
        return name
    # os.path, which unlike pathlib raises for no name.
    written = os.path.expanduser(name)  # noqa: PTH111
    elsewhere = _as_typed(written).replace("\\", os.sep)  # If the file is from another system.
    return str(folder / (written if os.path.exists(folder / written) else elsewhere))  # noqa: PTH110
