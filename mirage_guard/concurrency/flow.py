"""Write a sequence of steps once, and run it either sync or async.

A flow is a generator, as in httpx's auth flows: it yields each step that has to wait, and is sent
the step's result or thrown its error. Its own code runs on the caller's thread or event loop.
"""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from mirage_guard.concurrency import process

_THREADS = 64  # Enough waiting checks to fill a GPU's batch.


@dataclass(frozen=True)
class Step:
    """The same wait, for `run` and for `arun`."""

    call: Callable[[], Any]
    acall: Callable[[], Awaitable[Any]]


type Flow[Result] = Generator[Step, Any, Result]
type Pending[Result] = Future[Result] | asyncio.Future[Result]


def local[Result](
    function: Callable[..., Result], *args: Any, is_slow: bool = False
) -> Flow[Result]:
    """Blocking work, which `arun` moves off the event loop. Quick work never waits for slow."""

    async def acall() -> Result:
        context, cancelled = copy_context(), threading.Event()
        context.run(process.cancelled.set, cancelled)
        pool = _pool(os.getpid(), is_slow)
        try:
            return await asyncio.wrap_future(pool.submit(context.run, call))
        except asyncio.CancelledError:
            cancelled.set()
            raise

    call = partial(function, *args)
    result: Result = yield Step(call, acall)
    return result


def remote(function: Callable[..., Any], *args: Any, seconds: float | None = None) -> Flow[Any]:
    """A call to a provider, which may return an awaitable.

    `seconds` limits its total time. An SDK's own time-out is per read, so a reply that drips in
    never trips it.
    """

    def call() -> Any:
        return in_thread(partial(function, *args)).result(seconds) if seconds else function(*args)

    async def acall() -> Any:
        async with asyncio.timeout(seconds):
            result = function(*args)
            return await result if inspect.isawaitable(result) else result

    return (yield Step(call, acall))


def start[Result](flow: Flow[Result]) -> Flow[Pending[Result]]:
    """Run another flow beside this one, on a thread or as a task."""

    async def acall() -> Pending[Result]:
        return asyncio.create_task(arun(flow))

    pending: Pending[Result] = yield Step(lambda: in_thread(partial(run, flow)), acall)
    return pending


def finish[Result](pending: Pending[Result]) -> Flow[Result]:
    result: Result = yield Step(pending.result, lambda: asyncio.wrap_future(pending))
    return result


def run[Result](flow: Flow[Result]) -> Result:
    resume: Callable[[], Step] = partial(flow.send, None)
    while True:
        try:
            step = resume()
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume = partial(flow.send, step.call())
        except BaseException as error:
            resume = partial(flow.throw, error)


async def arun[Result](flow: Flow[Result], context: Context | None = None) -> Result:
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
            resume = partial(flow.send, await step.acall())
        except BaseException as error:
            resume = partial(flow.throw, error)


def in_thread[Result](call: Callable[[], Result]) -> Future[Result]:
    """On a thread of its own, which nothing waits for if the result is given up."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
    return future


@cache
def _pool(process_id: int, is_slow: bool) -> ThreadPoolExecutor:
    """Not asyncio's default pool, which the application needs for name lookups.

    The arguments are only the cache's key: each process has a quick pool and a slow one.
    """
    return ThreadPoolExecutor(_THREADS, "mirage_guard")
