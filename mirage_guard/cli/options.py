"""The options that commands share."""

import os
import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mirage_guard.detector.detector import DEFAULT_DETECTOR, Detector
from mirage_guard.errors import UsageError
from mirage_guard.images.sources import MEDIA_SUFFIX


class Provider(StrEnum):
    OPENAI = "openai"
    ANTHROPIC = "anthropic"
    GOOGLE = "google"
    TRANSFORMERS = "transformers"


_FILE_OR_URL = re.compile(r"\S+\.[a-zA-Z][a-zA-Z0-9]{1,4}|(https?|data):\S+")
# In a chat ".ts" is more often TypeScript, so the shared pattern leaves it out.
_MEDIA_NAME = re.compile(rf"(?:{MEDIA_SUFFIX}|\.ts)$", re.IGNORECASE)
_QUESTION = re.compile(
    r"(what|which|who|where|when|why|how|is|are|do|does|can|please|describe|read|summari[sz]e)"
    r"[ ']|.*\?",
    re.IGNORECASE,
)

ENCODER = DEFAULT_DETECTOR.encoder
MAX_FALSE_REFUSALS = DEFAULT_DETECTOR.max_false_refusals

Encoder = Annotated[
    str, Option("--encoder", help='"default", "fast", "paper", a model\'s name, or its folder.')
]
Calibration = Annotated[
    Path | None, Option("--calibration", help="A file written by the calibrate command.")
]
Device = Annotated[
    str | None, Option("--device", help="cpu, cuda or mps. By default, the best one present.")
]
MaxFalseRefusals = Annotated[
    float, Option("--max-false-refusals", help="The share of good requests that may be refused.")
]

Backend = Annotated[
    Provider | None,
    Option("--backend", case_sensitive=False, help="Who answers. Keys come from the environment."),
]
Model = Annotated[str | None, Option("--model", help="The backend's model.")]
BaseUrl = Annotated[
    str | None,
    Option(
        "--base-url",
        help="The backend's address, such as http://localhost:11434/v1. "
        "Its key, if it needs one, is read from MIRAGE_GUARD_API_KEY.",
    ),
]

Data = Annotated[Path, Argument(help="A JSONL or CSV file, or a folder that record= wrote.")]
Split = Annotated[str | None, Option("--split", help='Use only the rows with this "split".')]
Cache = Annotated[
    Path | None, Option("--cache", help="Keep embeddings and votes here, not in the user's cache.")
]
Choices = Annotated[
    list[str] | None, Option("--option", help="A multiple-choice option; repeat it for each.")
]
Expect = Annotated[
    str | None, Option("--expect", help="What the image should be; judged in place of the prompt.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def detector_from(
    encoder: str, calibration: Path | None, device: str | None, max_false_refusals: float
) -> Detector:
    return Detector(
        encoder, calibration=calibration, device=device, max_false_refusals=max_false_refusals
    )


def images_and_question(arguments: list[str], expect: str | None = None) -> tuple[list[str], str]:
    """With `expect`, the question may be left out."""
    *images, question = arguments
    if not images or _FILE_OR_URL.fullmatch(question) or os.path.isfile(question):  # noqa: PTH113
        if expect:
            return arguments, ""
        raise UsageError("Give an image, then a question in quotes.")
    if expect and _is_file_name(question):
        return arguments, ""
    # A shell hands over an unquoted question word by word, which would pass for missing images.
    if any(not {".", "/", "\\", ":"} & set(i) and not Path(i).exists() for i in images[1:]):
        raise UsageError("Put the question in quotes, after the images.")
    return images, question


def _is_file_name(text: str) -> bool:
    """Tells a missing "my scan.png" or "scans/page 2" from "What is in scan.png"."""
    folder = os.path.dirname(os.path.expanduser(text))  # noqa: PTH111, PTH120
    if os.path.isdir(folder):  # noqa: PTH112
        return True
    return bool(_MEDIA_NAME.search(text)) and not _QUESTION.match(text)
