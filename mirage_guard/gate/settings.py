"""The settings of `GuardedVLM` and `guard`, checked when the guard is made."""

import inspect
import os
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping
from typing import TypedDict, get_args

from mirage_guard.detector.detector import DEFAULT_DETECTOR, Detector
from mirage_guard.detector.question import Question
from mirage_guard.errors import ArgumentTypeError, UsageError, flag
from mirage_guard.gate import recording
from mirage_guard.policy import SelfAssessment
from mirage_guard.verdict import REFUSAL, Reason, Verdict


class Settings(TypedDict, total=False):
    """The keyword arguments. `Config` holds their defaults."""

    detector: Detector | None
    self_assessment: SelfAssessment
    probe_model: str | None
    expect: str | None
    refusal: str | Callable[[Verdict], str]
    raise_on_refusal: bool
    enforce: bool | Collection[Reason | str]
    on_verdict: Callable[[Verdict], object] | None
    record: str | os.PathLike[str] | None


class Config:
    def __init__(
        self,
        *,
        detector: Detector | None = None,
        self_assessment: SelfAssessment = "auto",
        probe_model: str | None = None,
        expect: str | None = None,
        refusal: str | Callable[[Verdict], str] = REFUSAL,
        raise_on_refusal: bool = False,
        enforce: bool | Collection[Reason | str] = True,
        on_verdict: Callable[[Verdict], object] | None = None,
        record: str | os.PathLike[str] | None = None,
    ) -> None:
        if self_assessment not in get_args(SelfAssessment):
            choices = ", ".join(map(repr, get_args(SelfAssessment)))
            raise UsageError(f"self_assessment must be one of {choices}.")
        if not isinstance(detector, Detector | None):
            raise ArgumentTypeError("detector must be a Detector, such as Detector('paper').")
        if not isinstance(probe_model, str | None):
            raise ArgumentTypeError("probe_model must be a model's name.")
        if not (isinstance(refusal, str) or _takes_a_verdict(refusal)):
            raise ArgumentTypeError("refusal must be a str, or a plain function of the verdict.")
        if not (on_verdict is None or _takes_a_verdict(on_verdict)):
            raise ArgumentTypeError(
                "on_verdict must be a plain function of the verdict; it may start a task."
            )
        if not isinstance(record, str | os.PathLike | None) or record == "":
            raise ArgumentTypeError("record must be a folder's path.")
        self.detector = detector or DEFAULT_DETECTOR
        self.self_assessment, self.probe_model = self_assessment, probe_model
        self.expect = Question.of("", expect=expect).expect
        self.refusal, self.raise_on_refusal = refusal, flag("raise_on_refusal", raise_on_refusal)
        self.enforced = _reasons(enforce)
        self.on_verdict = on_verdict
        self.record = None if record is None else recording.prepare_folder(record)

    @classmethod
    def of(cls, settings: Settings) -> Config:
        """From a caller's keyword arguments, whose names may be wrong too."""
        names = Settings.__annotations__
        if unknown := [name for name in settings if name not in names]:
            raise ArgumentTypeError(
                f"{unknown[0]} is not a setting. The settings are {', '.join(names)}."
            )
        return cls(**settings)

    def enforces(self, reason: Reason) -> bool:
        return reason in self.enforced

    def blocks(self, verdict: Verdict) -> bool:
        return not verdict.released and self.enforces(verdict.reason)

    def refusal_text(self, verdict: Verdict) -> str:
        text = self.refusal if isinstance(self.refusal, str) else self.refusal(verdict)
        if not isinstance(text, str):
            raise ArgumentTypeError(f"refusal must return a str, not {type(text).__name__}.")
        return text


def _reasons(enforce: bool | Collection[Reason | str]) -> frozenset[Reason]:
    if isinstance(enforce, int):
        return frozenset(Reason if enforce else ())
    if isinstance(enforce, str | Mapping) or not isinstance(enforce, Collection):
        raise ArgumentTypeError('enforce must be True, False or a set such as {"blank_image"}.')
    if unknown := [name for name in enforce if name not in list(Reason)]:
        raise UsageError(f"enforce: {unknown[0]!r} is not one of {', '.join(Reason)}.")
    # A test that forces a refusal expects one under any enforcement.
    return frozenset(map(Reason, [*enforce, Reason.FORCED] if enforce else ()))


def _takes_a_verdict(function: object) -> bool:
    if not callable(function):
        return False
    # Calling one of these would not run its body.
    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if any(is_kind(f) for is_kind in kinds for f in (function, type(function).__call__)):
        return False
    try:
        inspect.signature(function, annotation_format=Format.FORWARDREF).bind(None)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature.
        pass
    return True
