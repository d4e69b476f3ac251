"""Stop vision-language models from answering about images that are missing, blank or unrelated."""

from mirage_guard.answer import Answer
from mirage_guard.detector.detector import Detector
from mirage_guard.dropin import guard, verdict_of
from mirage_guard.errors import MirageGuardError, RefusedError
from mirage_guard.providers.adapter import Adapter, Call, Reply
from mirage_guard.verdict import REFUSAL, Label, Reason, Verdict
from mirage_guard.vlm import GuardedVLM

__all__ = [
    "REFUSAL",
    "Adapter",
    "Answer",
    "Call",
    "Detector",
    "GuardedVLM",
    "Label",
    "MirageGuardError",
    "Reason",
    "RefusedError",
    "Reply",
    "Verdict",
    "guard",
    "verdict_of",
]
