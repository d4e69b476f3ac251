"""Stop vision-language models from answering about images that are missing, blank or unrelated."""

from mirage_guard.answer import Answer, Reply
from mirage_guard.detector.detector import Detector
from mirage_guard.dropin import guard
from mirage_guard.errors import MirageGuardError, RefusedError
from mirage_guard.gate.request import judging
from mirage_guard.providers.adapter import Adapter, Call
from mirage_guard.providers.carrier import verdict_of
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
    "judging",
    "verdict_of",
]
