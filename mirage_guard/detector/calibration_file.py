"""A calibration on disk: one safetensors file, with a JSON description in its header."""

from __future__ import annotations

import hashlib
import json
import os
import uuid
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from mirage_guard.detector.calibration import Calibration
from mirage_guard.detector.examples import DATA
from mirage_guard.detector.fusion import Fusion
from mirage_guard.detector.reader import Reader
from mirage_guard.detector.reference import Reference
from mirage_guard.detector.sentence_head import Basis, SentenceHead
from mirage_guard.detector.topics import TopicModel
from mirage_guard.errors import CalibrationError

FORMAT_VERSION = 1
DEFAULT = DATA / "default.safetensors"
PORTABLE = DATA / "portable.safetensors"

_PARTS: dict[str, Any] = {
    "": Calibration,
    "fusion.": Fusion,
    "reference.": Reference,
    "reader.": Reader,
    "reader.head.": SentenceHead,
    "reader.head.basis.": Basis,
    "reader.topics.": TopicModel,
}
# Tables of embeddings are nearly all of the file, and lose nothing that matters in half precision.
_HALF = ("centres", "captions", "prompts", "texts", "images")


def write_calibration(calibration: Calibration, path: Path) -> None:
    """Readers see the old file or the new one, never a part."""
    values = _flatten(calibration)
    del values["id"]
    arrays = {
        name: np.ascontiguousarray(value, np.float16 if name.split(".")[-1] in _HALF else None)
        for name, value in values.items()
        if isinstance(value, np.ndarray)
    }
    settings = json.dumps({name: value for name, value in values.items() if name not in arrays})
    header = {"format": str(FORMAT_VERSION), "settings": settings, "id": _digest(settings, arrays)}
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            file.write(save(arrays, header))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise CalibrationError(f"Could not write {path}: {error.strerror}.") from error
    finally:
        draft.unlink(missing_ok=True)


def read_calibration(path: Path) -> Calibration:
    if not path.is_file():
        raise CalibrationError(f"There is no calibration file at {path}.")
    damaged = f"{path} is damaged or is not a calibration. Restore it, or calibrate again."
    try:
        with safe_open(path, "np") as file:
            header = file.metadata()
            version = int(header["format"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if version > FORMAT_VERSION:
            raise CalibrationError(
                f"{path} has format {version}, which needs a newer mirage-guard."
            )
        if header["id"] != _digest(header["settings"], arrays):
            raise CalibrationError(damaged)
        widened = {
            k: v.astype(np.float32) if v.dtype == np.float16 else v for k, v in arrays.items()
        }
        calibration: Calibration = _build(json.loads(header["settings"]) | widened | header)
    except CalibrationError:
        raise
    except Exception as error:
        raise CalibrationError(damaged) from error
    return calibration


def _flatten(part: Any, prefix: str = "") -> dict[str, Any]:
    values: dict[str, Any] = {}
    for field in fields(part):
        name, value = prefix + field.name, getattr(part, field.name)
        values |= _flatten(value, f"{name}.") if is_dataclass(value) else {name: value}
    return values


def _build(values: dict[str, Any], prefix: str = "") -> Any:
    names = {field.name: prefix + field.name for field in fields(_PARTS[prefix])}
    return _PARTS[prefix](
        **{
            field: values[name] if name in values else _build(values, f"{name}.")
            for field, name in names.items()
        }
    )


def _digest(settings: str, arrays: dict[str, Any]) -> str:
    digest = hashlib.sha256(settings.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:12]
