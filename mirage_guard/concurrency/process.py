"""Keeps work on other threads safe when its request is cancelled, or the process forks or exits."""

import atexit
import os
import threading
from asyncio import CancelledError
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

_EXIT_SECONDS = 10

cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)
"""Set once nobody waits for the work of this context."""


class ProcessLock:
    """A lock that is free in a forked child, where the thread that held it does not exist."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = {}

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.Lock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._locks[os.getpid()].release()


@dataclass(frozen=True)
class Caller:
    """The thread and request that some work is for: by default, the current ones."""

    thread: threading.Thread = field(default_factory=threading.current_thread)
    cancelled: threading.Event | None = field(default_factory=cancelled.get)

    def raise_if_gone(self) -> None:
        if self.cancelled and self.cancelled.is_set():
            raise CancelledError
        if _blocks.is_exiting and self.thread is not threading.main_thread():
            raise SystemExit  # ends a daemon thread without a traceback


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A fork, or the interpreter's exit, waits for this block. It must not wait for another.

    A child hangs on a lock that an import or a native library held at the fork, and the process
    aborts if the interpreter ends while a thread is inside torch.
    """
    thread = threading.get_ident()
    with _blocks.changed:
        _blocks.changed.wait_for(lambda: not _blocks.forks or thread in _blocks.threads)
        _blocks.threads.append(thread)
    try:
        yield
    finally:
        with _blocks.changed:
            _blocks.threads.remove(thread)
            _blocks.changed.notify_all()


class _Blocks:
    """The threads that are inside `uninterrupted`."""

    def __init__(self) -> None:
        self.threads: list[int] = []
        self.changed, self.forks, self.is_exiting = threading.Condition(), 0, False

    def before_exit(self) -> None:
        with self.changed:
            self.is_exiting = True
            self.changed.wait_for(self._has_no_others, _EXIT_SECONDS)

    def before_fork(self) -> None:
        with self.changed:
            self.forks += 1
            self.changed.wait_for(self._has_no_others)

    def after_fork_in_parent(self) -> None:
        with self.changed:
            self.forks -= 1
            self.changed.notify_all()

    def after_fork_in_child(self) -> None:
        self.changed, self.forks = threading.Condition(), 0

    def _has_no_others(self) -> bool:
        return set(self.threads) <= {threading.get_ident()}


_blocks = _Blocks()
atexit.register(_blocks.before_exit)
if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(
        before=_blocks.before_fork,
        after_in_parent=_blocks.after_fork_in_parent,
        after_in_child=_blocks.after_fork_in_child,
    )
