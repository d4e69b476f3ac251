"""What the adapters of the providers' SDKs have in common."""

import asyncio
import inspect
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from contextlib import AsyncExitStack, closing
from functools import partial
from typing import Any, ClassVar

from mirage_guard.answer import Reply
from mirage_guard.concurrency import flow
from mirage_guard.concurrency.flow import Flow
from mirage_guard.errors import ArgumentTypeError, UsageError
from mirage_guard.gate.delivery import bytes_in, note_count
from mirage_guard.gate.probe import Endpoint, Probe
from mirage_guard.gate.settings import Settings
from mirage_guard.gate.speculation import interrupt
from mirage_guard.providers.adapter import Adapter, Call
from mirage_guard.providers.copying import copy_client
from mirage_guard.providers.wire import PROBE_SECONDS, Json, WireFormat, as_dict

_ASYNC_ONLY = "This client is async: use aask or astream, or pass its sync counterpart."
_OUR_ARGUMENTS = ("messages", "contents", "stream")
_CONNECTION_ARGUMENTS = ("extra_headers", "extra_query", "workspace_id", "user_profile_id")


class SdkAdapter(Adapter):
    """An SDK's sync and async clients take the same arguments, so a subclass writes each once."""

    wire: ClassVar[WireFormat]

    def __init__(self, client: Any, *, is_async: bool) -> None:
        self.client, self.is_async = client, is_async

    @abstractmethod
    def send(self, call: Call, *, stream: bool) -> Any:
        """Call the SDK. An async client gives an awaitable."""

    @abstractmethod
    def send_probe(self, probe: Probe, model: str | None, args: Mapping[str, Any]) -> Any:
        """Likewise. `args` are the caller's."""

    @abstractmethod
    def connection(self, args: Mapping[str, Any]) -> tuple[str, float]:
        """The address that a call goes to, and how long its probe may take."""

    def has_effects(self, args: Mapping[str, Any]) -> bool:
        return self.wire.has_effects(_body(args))

    def endpoint(
        self, complete: Callable[[Call], Any], model: str | None, args: Mapping[str, Any]
    ) -> Endpoint:
        address, seconds = self.connection(args)

        def send(probe: Probe) -> Flow[Reply]:
            call = partial(self.send_probe, probe, probe.model or model, args)
            if inspect.iscoroutinefunction(complete) and not self.is_async:
                call = partial(_on_a_thread, call)
            return self.wire.reply((yield from flow.remote(call, seconds=seconds)))

        return Endpoint(address, model, send, has_effects=self.has_effects(args), is_remote=True)

    def complete(self, call: Call) -> Reply:
        return self.wire.reply(self.send(_checked(call), stream=False))

    async def acomplete(self, call: Call) -> Reply:
        if not self.is_async:
            reply: Reply = await _on_a_thread(partial(self.complete, call))
            return reply
        return self.wire.reply(await self.send(_checked(call), stream=False))

    def stream(self, call: Call) -> Generator[str]:
        with closing(self.send(_checked(call), stream=True)) as events:
            yield from filter(None, (self._piece(call, as_dict(event)) for event in events))

    def astream(self, call: Call) -> AsyncGenerator[str]:
        return self._astream(call) if self.is_async else super().astream(call)

    def check_sync(self) -> None:
        if self.is_async:
            raise UsageError(_ASYNC_ONLY)

    async def _astream(self, call: Call) -> AsyncGenerator[str]:
        events = await self.send(_checked(call), stream=True)
        async with AsyncExitStack() as stack:
            if hasattr(events, "__aenter__"):
                await stack.enter_async_context(events)
            else:
                stack.push_async_callback(interrupt, events)
            async for event in events:
                if piece := self._piece(call, as_dict(event)):
                    yield piece

    def _piece(self, call: Call, event: Json) -> str:
        if call.images and (usage := self.wire.event_usage(event)):
            name = self.connection(call.args)[0], call.model
            note_count(name, usage, bytes_in(call.prompt + self.instructions(call.args)))
        return self.wire.delta(event)


class RestAdapter(SdkAdapter):
    """OpenAI's and Anthropic's clients share a design."""

    def connection(self, args: Mapping[str, Any]) -> tuple[str, float]:
        return str(self.client.base_url), probe_timeout(args.get("timeout") or self.client.timeout)

    def identity(self, model: str | None, wait: Callable[[Any], Any]) -> object:
        # A gateway may route by any header, the key included.
        client = self.client
        headers = {k: v for k, v in client.default_headers.items() if isinstance(v, str)}
        account = [getattr(client, name, None) for name in ("api_key", "project_id")]
        return str(client.base_url), headers, client.default_query, account

    def probe_client(self, args: Mapping[str, Any]) -> Any:
        client = copy_client(self.client)
        client.timeout, client.max_retries = self.connection(args)[1], 0
        return client

    def probe_request(self, probe: Probe, model: str, args: Mapping[str, Any]) -> Json:
        """The arguments of `create`. Settings go as extra fields, which any SDK version takes."""
        address = self.connection(args)[0]
        settings = self.wire.probe_settings(model, address, _body(args), is_plain=probe.is_plain)
        required = {
            name: settings.pop(name) for name in ("model", "max_tokens") if name in settings
        }
        kept = {name: args[name] for name in _CONNECTION_ARGUMENTS if name in args}
        turn = self.wire.question(probe.files, probe.prompt)
        return turn | required | kept | {"extra_body": settings}


def _body(args: Mapping[str, Any]) -> Json:
    return {**args, **as_dict(args.get("extra_body"))}


def _on_a_thread(call: Callable[[], Any]) -> asyncio.Future[Any]:
    """Not `asyncio.to_thread`, whose few threads the application needs too."""
    return asyncio.wrap_future(flow.in_thread(call))


def _checked(call: Call) -> Call:
    for name in _OUR_ARGUMENTS:
        if name in _body(call.args):
            raise UsageError(
                f"GuardedVLM sets {name} itself. Stream with stream() or astream(); "
                "to write your own messages, use guard(client)."
            )
    for name in Settings.__annotations__:
        if name in call.args:
            per_call = " For one call, use judging(expect=...)." if name == "expect" else ""
            raise ArgumentTypeError(
                f"{name} is a setting: pass it to GuardedVLM, not with a question.{per_call}"
            )
    return call


def probe_timeout(callers: object) -> float:
    """Our time-out, or the caller's if that is shorter."""
    seconds = getattr(callers, "read", callers)
    return min(seconds, PROBE_SECONDS) if isinstance(seconds, int | float) else PROBE_SECONDS


def request_bytes(megabytes: int) -> int:
    """What a request of that size holds in files, after base64 and with room for the prompt."""
    return int(megabytes * 1e6 * 3 / 4 * 0.95)
