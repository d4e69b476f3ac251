"""What a backend must do: answer one call. Streaming and async come free, or can be native."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4
from weakref import finalize

from mirage_guard.answer import Reply, checked_reply
from mirage_guard.concurrency import flow
from mirage_guard.concurrency.flow import Flow
from mirage_guard.gate.probe import Endpoint, Probe
from mirage_guard.images import ImageFile, ProviderLimits


@dataclass(frozen=True)
class Call:
    """One request to a model. A `model` of None asks for the adapter's default.

    A `probe` is the guard's own short question: it needs a few tokens and should not wait long.
    `args` are the caller's, and go to the provider unchanged.
    """

    images: tuple[ImageFile, ...]
    prompt: str = field(repr=False)
    model: str | None = None
    probe: bool = False
    args: Mapping[str, Any] = field(default_factory=dict, repr=False)


class Adapter(ABC):
    """Subclass this and write `complete` to guard a new backend."""

    limits = ProviderLimits()
    """Images outside these limits are converted before they reach `complete`."""

    needs_controls = True
    """Whether its votes are tested before they overturn a local verdict."""

    @abstractmethod
    def complete(self, call: Call) -> Reply: ...

    async def acomplete(self, call: Call) -> Reply:
        return await asyncio.to_thread(self.complete, call)

    def stream(self, call: Call) -> Generator[str]:
        yield checked_reply(self.complete(call)).text

    async def astream(self, call: Call) -> AsyncGenerator[str]:
        if type(self).stream is Adapter.stream:
            yield checked_reply(await self.acomplete(call)).text
            return
        pieces, context = self.stream(call), copy_context()
        # One thread, so that after a cancellation `close` waits its turn behind the running read.
        thread = ThreadPoolExecutor(1, "mirage_guard")

        def read() -> str | None:
            return context.run(lambda: next(pieces, None))

        try:
            while (piece := await asyncio.wrap_future(thread.submit(read))) is not None:
                yield piece
                await asyncio.sleep(0)  # A cancellation comes here, before a read holds the thread.
        finally:
            thread.submit(context.run, pieces.close)
            thread.shutdown(wait=False)

    def probe_args(self, args: Mapping[str, Any]) -> Mapping[str, Any]:
        """Those of the caller's arguments that a probe needs too, such as credentials."""
        return {}

    def instructions(self, args: Mapping[str, Any]) -> str:
        """The system prompt among the caller's arguments."""
        return ""

    def endpoint(
        self, complete: Callable[[Call], Any], model: str | None, args: Mapping[str, Any]
    ) -> Endpoint:
        """This backend as the gate probes it, through `complete` or `acomplete`."""

        def send(probe: Probe) -> Flow[Reply]:
            call = Call(
                probe.files, probe.prompt, probe.model or model, True, self.probe_args(args)
            )
            return checked_reply((yield from flow.remote(complete, call)))

        return Endpoint(object_id(self), model, send, self.needs_controls)

    def identity(self, model: str | None, wait: Callable[[Awaitable[Any]], Any]) -> object:
        """All that decides who answers, for caching replies. `wait` runs an async request."""
        return object_id(self)

    def check_sync(self) -> None:  # noqa: B027
        """Raise `UsageError` if the client is async-only, before `ask` or `stream` starts."""


_ids: dict[int, str] = {}  # By `id`, since a dataclass has no hash.


def object_id(backend: object) -> str:
    """A random id for the object's lifetime, since we can't tell which model it calls."""
    if id(backend) not in _ids:
        try:
            finalize(backend, _ids.pop, id(backend), None)
        except TypeError:
            return uuid4().hex
    return _ids.setdefault(id(backend), uuid4().hex)
