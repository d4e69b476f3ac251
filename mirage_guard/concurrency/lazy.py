"""A model that loads on first need. A request that is only watched never waits for a download."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field

from mirage_guard.concurrency.process import ProcessLock, cancelled
from mirage_guard.errors import EncoderError

log = logging.getLogger("mirage_guard")


_LONGEST_WAIT = 30.0
_FIRST_RETRY, _LAST_RETRY = 5.0, 300.0


@dataclass
class _Attempt:
    failures_before: int
    process: int = field(default_factory=os.getpid)
    started: float = field(default_factory=time.monotonic)
    ended: threading.Event = field(default_factory=threading.Event)
    ended_or_slow: threading.Event = field(default_factory=threading.Event)
    error: BaseException | None = None
    retry_at: float = 0.0


_attempt: ContextVar[_Attempt | None] = ContextVar("attempt", default=None)
_is_optional: ContextVar[bool] = ContextVar("is_optional", default=False)


class Lazy[Value]:
    """Thread-safe. Callers that need the value at the same time share one attempt to load it."""

    def __init__(self, value: Value | None = None) -> None:
        self.value, self._lock = value, ProcessLock()
        self._attempt: _Attempt | None = None

    def get(self, load: Callable[[], Value], *, back_off: bool = False) -> Value:
        """With `back_off`, a failure stands for a while, which doubles with each failure."""
        if self.value is not None:
            return self.value
        is_optional = _is_optional.get()
        attempt, is_new = self._current_attempt(back_off or is_optional)
        if is_optional:
            if is_new:
                threading.Thread(target=self._load_aside, args=(load, attempt), daemon=True).start()
            attempt.ended_or_slow.wait(attempt.started + _LONGEST_WAIT - time.monotonic())
        elif is_new:
            self._load(load, attempt)
        else:
            attempt.ended.wait()
        if self.value is not None:
            return self.value
        if attempt.error is None:
            raise EncoderError("The model is still loading, in the background.")
        if isinstance(attempt.error, Exception):
            raise attempt.error.with_traceback(None)
        raise EncoderError("The model's load was interrupted.")

    def _current_attempt(self, back_off: bool) -> tuple[_Attempt, bool]:
        with self._lock:
            last = self._attempt
            if not last or last.process != os.getpid():
                self._attempt = _Attempt(failures_before=0)
            elif last.error and not (back_off and time.monotonic() < last.retry_at):
                self._attempt = _Attempt(last.failures_before + 1)
            else:
                return last, False
            return self._attempt, True

    def _load(self, load: Callable[[], Value], attempt: _Attempt) -> None:
        context = copy_context()
        context.run(_attempt.set, attempt)
        context.run(cancelled.set, None)  # others may be waiting for this load
        try:
            self.value = context.run(load)
        except BaseException as error:
            pause = min(_FIRST_RETRY * 2 ** min(attempt.failures_before, 10), _LAST_RETRY)
            attempt.retry_at, attempt.error = time.monotonic() + pause, error
            raise
        finally:
            attempt.ended.set()
            attempt.ended_or_slow.set()

    def _load_aside(self, load: Callable[[], Value], attempt: _Attempt) -> None:
        try:
            self._load(load, attempt)
        except Exception as error:
            log.error("A model failed to load, and will be tried again: %s", error)


@contextmanager
def optional(is_optional: bool = True) -> Iterator[None]:
    """In this block, a model loads in the background, and one that is slow to come is an error."""
    token = _is_optional.set(is_optional)
    try:
        yield
    finally:
        _is_optional.reset(token)


def announce_download() -> None:
    """Called within a load, so that those who can go without it stop waiting."""
    if attempt := _attempt.get():
        attempt.ended_or_slow.set()
