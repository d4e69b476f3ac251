"""Helpers for a request that is sent before its verdict, so that its time overlaps the guard's."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing, suppress
from itertools import islice
from typing import Any

from mirage_guard.answer import Reply
from mirage_guard.concurrency.flow import Pending

_closing: set[asyncio.Future[Any]] = set()  # The event loop keeps only weak references to tasks.


def discard(pending: Pending[Reply] | None) -> None:
    """Give up the request: cancel it if that can be done, and close any stream that it opens."""
    if pending:
        pending.cancel()
        pending.add_done_callback(_close)


def opened(stream: Generator[Any] | AsyncGenerator[Any]) -> Any:
    """Start a lazy stream, so that its request is sent. Any error comes at the first read."""
    if isinstance(stream, AsyncGenerator):
        return _aopened(_areplayed(stream))
    next(replayed := _replayed(stream))
    return replayed


async def _aopened(replayed: AsyncGenerator[Any]) -> AsyncGenerator[Any]:
    await anext(replayed)
    return replayed


def _replayed(stream: Generator[Any]) -> Generator[Any]:
    """Yields None once the first item has come, and then every item."""
    with closing(stream):
        try:
            first = list(islice(stream, 1))
        except Exception:
            yield None
            raise
        yield from (None, *first)
        yield from stream


async def _areplayed(stream: AsyncGenerator[Any]) -> AsyncGenerator[Any]:
    async with aclosing(stream):
        try:
            first = [await anext(stream)]
        except StopAsyncIteration:
            first = []
        except Exception:
            yield None
            raise
        for item in (None, *first):
            yield item
        async for item in stream:
            yield item


def _close(pending: Pending[Reply]) -> None:
    if pending.cancelled() or pending.exception():
        return
    response = pending.result().response
    stream = getattr(response, "http_response", response)  # An SDK's raw response wraps it.
    if isinstance(stream, AsyncGenerator):
        closed: object = interrupt(stream)
    else:
        close = getattr(stream, "aclose", None) if isinstance(pending, asyncio.Future) else None
        closed = (close or getattr(stream, "close", lambda: None))()
    if inspect.isawaitable(closed):
        _closing.add(task := asyncio.ensure_future(closed))
        task.add_done_callback(_closing.discard)


async def interrupt(stream: AsyncGenerator[Any]) -> None:
    """Cancel a read. That reaches the connection through Google's generators; `aclose` does not."""
    with suppress(Exception):
        async with asyncio.timeout(0):
            async for _ in stream:
                pass
