"""A calibration on disk: one safetensors file, with a JSON description in its header."""

import hashlib
import json
import os
import re
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from mirage_guard.concurrency.process import uninterrupted
from mirage_guard.data import DATA
from mirage_guard.detector import format_1, format_2
from mirage_guard.detector.calibration import Calibration
from mirage_guard.errors import CalibrationError

DEFAULT = DATA / "default.safetensors"
PORTABLE = DATA / "portable.safetensors"

# A new format is a module like `format_1`, added here. Files are written in the newest.
_FORMATS = {1: format_1, 2: format_2}
FORMAT_VERSION = max(_FORMATS)

_START_BYTES = 65536
# The header's keys come in any order. A model's weights may have a "format" too, such as "pt".
_HEADER = re.compile(rb'{"__metadata__":{"(format":"\d|settings":"{|id":"[0-9a-f]{12}")')


def write_calibration(calibration: Calibration, path: Path) -> None:
    """Readers see the old file or the new one, never a part."""
    values = _FORMATS[FORMAT_VERSION].encode(calibration)
    arrays = {k: np.ascontiguousarray(v) for k, v in values.items() if isinstance(v, np.ndarray)}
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
        with uninterrupted(), safe_open(path, "np") as file:
            header = file.metadata()
            version = int(header["format"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if version > FORMAT_VERSION:
            raise CalibrationError(
                f"{path} has format {version}, which needs a newer mirage-guard."
            )
        if header["id"] != _digest(header["settings"], arrays):
            raise CalibrationError(damaged)
        calibration: Calibration = _FORMATS[version].decode(json.loads(header["settings"]) | arrays)
    except CalibrationError:
        raise
    except Exception as error:
        raise CalibrationError(damaged) from error
    return replace(calibration, id=header["id"])


def is_replaceable(path: Path) -> bool:
    """Whether a file is a calibration, even a damaged one, or holds nothing but zeros."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    return not any(start) or bool(_HEADER.match(start, 8))


def _digest(settings: str, arrays: dict[str, Any]) -> str:
    digest = hashlib.sha256(settings.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:12]
