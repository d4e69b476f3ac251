"""`record=`: judged requests on disk, as rows that `evaluate` and `calibrate` read."""

import hashlib
import json
import os
import sys
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from mirage_guard.errors import LimitError, UsageError
from mirage_guard.gate.request import Request
from mirage_guard.images import ImageFile, Loaded, Picture, ProviderLimits, UnusableImage
from mirage_guard.images.limits import MAX_IMAGE_BYTES
from mirage_guard.images.pdf import PDF
from mirage_guard.images.video import VIDEO_TYPES
from mirage_guard.policy import Assessment
from mirage_guard.verdict import Verdict

RECORDS_FILE = "records.jsonl"

_WHOLE_FILES = ProviderLimits(
    ProviderLimits().media_types | VIDEO_TYPES | {PDF},
    max_bytes=MAX_IMAGE_BYTES,
    max_side=sys.maxsize,
    max_request_bytes=MAX_IMAGE_BYTES,
)


def prepare_folder(name: str | os.PathLike[str]) -> Path:
    folder = Path(name).expanduser().absolute()
    try:
        for path in (folder, folder / "images"):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        _append(folder / RECORDS_FILE, b"")
    except OSError as error:
        raise UsageError(f"Can't record into {folder}: {error.strerror}.") from error
    return folder


def save(folder: Path, request: Request, local: Assessment, verdict: Verdict) -> None:
    prepare_folder(folder)  # It may have been moved away for review.
    saved = [[_save_image(folder, file) for file in _files(image)] for image in request.images]
    question = request.question
    row = {
        "label": None,
        "question": question.expect or local.stand_in or question.text,
        "options": None if question.expect else list(question.options) or None,
        "judged_as": "expect" if question.expect else None,
        "images": [name for names in saved for name in names],
        "unsaved_images": saved.count([]) or None,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "verdict": verdict.to_dict(),
    }
    line = json.dumps(row, ensure_ascii=False) + "\n"
    _append(folder / RECORDS_FILE, line.encode(errors="replace"))


def _files(image: Loaded) -> list[ImageFile]:
    """Empty if the image can't be read, or is too large to keep."""
    with suppress(UnusableImage, LimitError):
        if isinstance(image, Picture):
            return image.export(_WHOLE_FILES)
    return []


def _save_image(folder: Path, file: ImageFile) -> str:
    """Named by content, so that an image that is asked about again is kept once."""
    name = f"images/{hashlib.sha256(file.data).hexdigest()[:24]}.{file.media_type.split('/')[1]}"
    if not (folder / name).exists():
        draft = folder / "images" / f".{uuid.uuid4().hex}"
        _append(draft, file.data)
        draft.replace(folder / name)
    return name


def _append(path: Path, data: bytes) -> None:
    """In one write, so that rows from several processes never mix. Only the owner can read it."""
    with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
