"""What the adapters of the providers' SDKs have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from typing import Any, ClassVar

from mirage_guard.errors import UsageError
from mirage_guard.providers.adapter import Adapter, Call, Reply
from mirage_guard.providers.wire import PROBE_SECONDS, Dialect, Json, as_dict

ASYNC_ONLY = "This client is async: use aask or astream, or pass its sync counterpart."
_OUR_ARGUMENTS = ("messages", "contents", "stream")


def reply_from(dialect: Dialect, response: object) -> Reply:
    fields = as_dict(response)
    return Reply(dialect.text(fields), response, dialect.usage(fields))


class SdkAdapter(Adapter):
    """An SDK's sync and async clients take the same arguments, so a subclass writes each once."""

    dialect: ClassVar[Dialect]

    def __init__(self, client: Any, *, is_async: bool) -> None:
        self.client, self.is_async = client, is_async

    @abstractmethod
    def send(self, call: Call, *, stream: bool) -> Any:
        """Call the SDK. An async client gives an awaitable."""

    @abstractmethod
    def delta(self, event: Json) -> str: ...

    def complete(self, call: Call) -> Reply:
        return reply_from(self.dialect, self.send(_checked(call), stream=False))

    async def acomplete(self, call: Call) -> Reply:
        if not self.is_async:
            return await super().acomplete(call)
        return reply_from(self.dialect, await self.send(_checked(call), stream=False))

    def stream(self, call: Call) -> Generator[str, None, None]:
        with closing(self.send(_checked(call), stream=True)) as events:
            yield from filter(None, (self.delta(as_dict(event)) for event in events))

    def astream(self, call: Call) -> AsyncGenerator[str, None]:
        return self._astream(call) if self.is_async else super().astream(call)

    def check_sync(self) -> None:
        if self.is_async:
            raise UsageError(ASYNC_ONLY)

    async def _astream(self, call: Call) -> AsyncGenerator[str, None]:
        events = await self.send(_checked(call), stream=True)
        async with events if hasattr(events, "__aenter__") else aclosing(events):
            async for event in events:
                if piece := self.delta(as_dict(event)):
                    yield piece


def _checked(call: Call) -> Call:
    for name in _OUR_ARGUMENTS:
        if name in call.args or name in as_dict(call.args.get("extra_body")):
            raise UsageError(
                f"GuardedVLM sets {name} itself. Stream with stream() or astream(); "
                "to write your own messages, use guard(client)."
            )
    return call


def connection_args(dialect: Dialect, args: Any) -> Json:
    """For OpenAI and Anthropic: the arguments that say who is calling, and where data may go."""
    kept = {name: args[name] for name in ("extra_headers", "extra_query") if name in args}
    routing = dialect.routing(args) | dialect.routing(as_dict(args.get("extra_body")))
    return kept | {"extra_body": routing} if routing else kept


def probe_timeout(callers: object) -> float:
    """Our time-out, or the caller's if that is shorter."""
    seconds = getattr(callers, "read", callers)
    return min(seconds, PROBE_SECONDS) if isinstance(seconds, int | float) else PROBE_SECONDS
