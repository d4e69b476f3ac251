"""Write a sequence of steps once, and run it either sync or async.

A flow is a generator, as in httpx's auth flows: it yields each step that has to wait, and is sent
the step's result or thrown its error. Its own code runs on the caller's thread or event loop.
"""

from __future__ import annotations

import asyncio
import inspect
import os
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

from mirage_guard import process

Result = TypeVar("Result")

_THREADS = 64  # Enough waiting checks to fill a GPU's batch.


@dataclass(frozen=True)
class Step:
    call: Callable[[], Any]
    is_local: bool
    seconds: float | None = None


Flow: TypeAlias = Generator[Step, Any, Result]


def local(function: Callable[..., Result], *args: Any) -> Flow[Result]:
    """Blocking work in this process. `arun` moves it off the event loop."""
    result: Result = yield Step(partial(function, *args), is_local=True)
    return result


def remote(function: Callable[..., Any], *args: Any, seconds: float | None = None) -> Flow[Any]:
    """A call to a provider, which may return an awaitable. `seconds` limits its total time."""
    return (yield Step(partial(function, *args), is_local=False, seconds=seconds))


def run(flow: Flow[Result]) -> Result:
    resume: Callable[[], Step] = partial(flow.send, None)
    while True:
        try:
            step = resume()
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume = partial(flow.send, _within(step) if step.seconds else step.call())
        except BaseException as error:
            resume = partial(flow.throw, error)


async def arun(flow: Flow[Result], context: Context | None = None) -> Result:
    """With a `context`, the flow sees its variables in place of the running task's."""
    if context:
        return await asyncio.create_task(arun(flow), context=context)
    resume: Callable[[], Step] = partial(flow.send, None)
    while True:
        try:
            step = resume()
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume = partial(flow.send, await _awaited(step))
        except BaseException as error:
            resume = partial(flow.throw, error)


async def _awaited(step: Step) -> Any:
    if step.is_local:
        context, ended = copy_context(), threading.Event()
        context.run(process.cancelled.set, ended)
        try:
            return await asyncio.wrap_future(_pool(os.getpid()).submit(context.run, step.call))
        finally:
            ended.set()  # if the task was cancelled, the rest of its work is dropped
    async with asyncio.timeout(step.seconds):
        result = step.call()
        return await result if inspect.isawaitable(result) else result


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """Not asyncio's default pool, which the application needs for name lookups."""
    return ThreadPoolExecutor(_THREADS, "mirage_guard")


def _within(step: Step) -> Any:
    """An SDK's time-out is per read, so a reply that drips in would never trip it."""
    result: Future[Any] = Future()

    def call() -> None:
        try:
            result.set_result(step.call())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=copy_context().run, args=(call,), daemon=True).start()
    return result.result(step.seconds)
