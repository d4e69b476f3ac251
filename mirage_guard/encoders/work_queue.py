"""The one thread on which an encoder runs.

Callers then don't fight over cores or device memory, their work can share a batch, and a process
that forks after loading is safe: OpenMP's threads are this thread's, and a child makes its own.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class _Task:
    function: Callable[[list[Any]], Iterable[Any]]
    items: Sequence[Any]
    future: Future[list[Any]] = field(default_factory=Future)


class WorkQueue:
    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._lock = threading.Lock()
        self._process: int | None = None

    def call(self, function: Callable[[], Result]) -> Result:
        return self.map(lambda _: [function()], [None])[0]

    def map(
        self, function: Callable[[list[Item]], Iterable[Result]], items: Sequence[Item]
    ) -> list[Result]:
        """`function(items)`, run together with other callers' items for the same function."""
        with self._lock:
            if self._process != os.getpid():
                self._start()
        if threading.current_thread() is self._thread:
            return list(function(list(items)))
        task = _Task(function, items)
        self._queue.put(task)
        return task.future.result()

    def _start(self) -> None:
        self._process = os.getpid()
        self._queue: SimpleQueue[_Task | None] = SimpleQueue()
        self._thread = threading.Thread(
            target=_serve, args=(self._queue, self._batch_size), name="mirage_guard", daemon=True
        )
        self._thread.start()
        weakref.finalize(self, self._queue.put, None).atexit = False


def _serve(queue: SimpleQueue[_Task | None], batch_size: int) -> None:
    torch.set_grad_enabled(False)  # for this thread alone
    while _run_waiting(queue, batch_size):
        pass


def _run_waiting(queue: SimpleQueue[_Task | None], batch_size: int) -> bool:
    """False once the queue is closed. A separate function, so an idle thread keeps no task."""
    waiting = [queue.get()]
    while len(waiting) < batch_size and not queue.empty():
        waiting.append(queue.get())
    batches: dict[object, list[_Task]] = {}
    for task in filter(None, waiting):
        batches.setdefault(task.function, []).append(task)
    for tasks in batches.values():
        _run(tasks)
    return None not in waiting


def _run(tasks: list[_Task]) -> None:
    try:
        results = iter(tasks[0].function([item for task in tasks for item in task.items]))
    except BaseException as error:
        if len(tasks) == 1:
            tasks[0].future.set_exception(error)
            return
        for task in tasks:  # run each alone, so that only the caller at fault gets the error
            _run([task])
    else:
        for task in tasks:
            task.future.set_result([next(results) for _ in task.items])
