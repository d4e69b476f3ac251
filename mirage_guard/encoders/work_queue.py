"""The one thread on which the models run. Callers take turns on it, one batch at a time.

They then don't fight over cores or device memory, their work can share a batch, and a process
that forks after loading is safe: OpenMP's threads are this thread's, and a child makes its own.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from queue import SimpleQueue
from typing import Any

import torch

from mirage_guard.concurrency.process import Caller, ProcessLock, uninterrupted

type Function[Item, Result] = Callable[[list[Item]], Iterable[Result]]


@dataclass(frozen=True)
class _Task:
    function: Function[Any, Any]
    items: Sequence[Any]
    results: list[Any] = field(default_factory=list)
    caller: Caller = field(default_factory=Caller)
    future: Future[list[Any]] = field(default_factory=Future)

    def end(self, error: BaseException | None = None) -> None:
        with suppress(InvalidStateError):  # its caller was interrupted
            self.future.set_exception(error) if error else self.future.set_result(self.results)


class WorkQueue:
    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._lock = ProcessLock()
        self._process: int | None = None

    def call[Result](self, function: Callable[[], Result]) -> Result:
        return self.map(lambda _: [function()], [None])[0]

    def map[Item, Result](
        self, function: Function[Item, Result], items: Sequence[Item]
    ) -> list[Result]:
        """`function(items)`, in batches that may also hold other callers' items."""
        future = self.submit(function, items)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C, the rest is dropped

    def submit[Item, Result](
        self, function: Function[Item, Result], items: Sequence[Item]
    ) -> Future[list[Result]]:
        task, worker = _Task(function, items), self._started()
        if threading.current_thread() is worker:
            task.future.set_result(list(function(list(items))))
        else:
            worker.tasks.put(task)
        return task.future

    def give_way(self) -> None:
        """Within a slow batch, give a turn to each task that waits to run another function."""
        if threading.current_thread() is (worker := self._started()):
            worker.give_way()

    def _started(self) -> _Worker:
        with self._lock:
            if self._process != os.getpid():
                self._worker = _Worker(self._batch_size)
                self._worker.start()
                self._process = os.getpid()
                weakref.finalize(self, self._worker.tasks.put, None).atexit = False
            return self._worker


@cache
def shared_queue(device: torch.device, batch_size: int) -> WorkQueue:
    """All models on a device share one: a second set of OpenMP threads slows the first down."""
    return WorkQueue(batch_size)


class _Worker(threading.Thread):
    """Round robin: a task with items left goes to the back of `tasks`. `None` ends the thread."""

    def __init__(self, batch_size: int) -> None:
        super().__init__(name="mirage_guard", daemon=True)
        self.tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self._batch_size = batch_size
        self._running: list[Function[Any, Any]] = []

    def run(self) -> None:
        torch.set_grad_enabled(False)  # for this thread alone
        is_open = True
        while is_open:
            waiting = [self.tasks.get()]
            with uninterrupted():
                waiting += self._take(self._batch_size - 1)
                self._give_turns(waiting)
                is_open = None not in waiting
                waiting.clear()  # an idle thread keeps no model alive

    def give_way(self) -> None:
        waiting = self._take(self.tasks.qsize())
        others = [task for task in waiting if task and task.function not in self._running]
        for task in waiting:
            if not task or task.function in self._running:
                self.tasks.put(task)
        for start in range(0, len(others), self._batch_size):
            self._give_turns(others[start : start + self._batch_size])

    def _take(self, most: int) -> list[_Task | None]:
        return [self.tasks.get() for _ in range(min(most, self.tasks.qsize()))]

    def _give_turns(self, waiting: Sequence[_Task | None]) -> None:
        batches: dict[object, list[_Task]] = {}
        for task in filter(None, waiting):
            if _is_wanted(task):
                batches.setdefault(task.function, []).append(task)
        for tasks in batches.values():
            self._running.append(tasks[0].function)
            self._run_batch(tasks, self._batch_size // len(tasks))
            self._running.pop()

    def _run_batch(self, tasks: list[_Task], items_each: int) -> None:
        parts = [task.items[len(task.results) :][:items_each] for task in tasks]
        try:
            results = list(tasks[0].function([item for part in parts for item in part]))
        except BaseException as error:
            if len(tasks) == 1:
                tasks[0].end(error)
                return
            for task in tasks:  # run each alone, so that only the caller at fault gets the error
                self._run_batch([task], items_each)
            return
        for task, part in zip(tasks, parts, strict=True):
            task.results.extend(results[: len(part)])
            del results[: len(part)]
            self.tasks.put(task) if len(task.results) < len(task.items) else task.end()


def _is_wanted(task: _Task) -> bool:
    try:
        task.caller.raise_if_gone()
    except BaseException as reason:
        task.end(reason)
    return not task.future.done()
