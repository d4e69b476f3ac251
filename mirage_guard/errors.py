"""Every error that mirage_guard raises. A provider's own exceptions pass through unchanged."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mirage_guard.verdict import Verdict


class MirageGuardError(Exception):
    """Root of our errors."""


class UsageError(MirageGuardError, ValueError):
    """An argument has a value that we can't act on."""


class ArgumentTypeError(MirageGuardError, TypeError):
    """An argument, such as an image or a client, is of a type that we don't take."""


class LimitError(MirageGuardError, ValueError):
    """An input is past one of the stated limits."""


class MissingExtraError(MirageGuardError, ImportError):
    """An optional dependency is not installed."""


class EncoderError(MirageGuardError):
    """The encoder could not be loaded or run."""


class CalibrationError(MirageGuardError):
    """A calibration is damaged, belongs to another encoder, or can't be fitted."""


class UnguardableError(MirageGuardError):
    """A client or one of its routes can carry an image that we can't check."""


class RefusedError(MirageGuardError):
    """A request was refused under `raise_on_refusal=True`."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict

    def __str__(self) -> str:
        return self.verdict.explanation


def flag(name: str, value: object) -> bool:
    """A misplaced argument, or "false" from a settings file, would otherwise count as true."""
    if value not in (True, False, None):
        raise ArgumentTypeError(f"{name} must be True or False, not {type(value).__name__}.")
    return bool(value)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'This needs the "{extra}" extra: pip install "mirage-guard[{extra}]"'
        ) from error
