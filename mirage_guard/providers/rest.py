"""The hook for OpenAI's and Anthropic's clients, which share a design.

Every HTTP call passes once through `client.request`, above the retries and before signing. We set
that on a copy of the client, whose other methods therefore stay as they are.
"""

import inspect
import json
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar
from urllib.parse import urlsplit

import httpx2

from mirage_guard.concurrency import flow
from mirage_guard.concurrency.flow import Flow
from mirage_guard.gate.probe import Probe
from mirage_guard.providers import carrier
from mirage_guard.providers.copying import copy_client
from mirage_guard.providers.interceptor import Interceptor, Outgoing, require_names
from mirage_guard.providers.sdk import probe_timeout
from mirage_guard.providers.wire import Json, WireFormat, as_dict, carries_image
from mirage_guard.verdict import Verdict

_CLIENT_NAMES = ("request", "_process_response", "_maybe_override_cast_to")
_OPTION_NAMES = ("method", "url", "headers", "json_data", "extra_json", "content", "post_parser")
_RESPONSE_IDS = ("_request_id", "_workspace_id")  # Public, despite the underscore.
_PER_CALL_HEADER = re.compile("stainless|idempotency", re.IGNORECASE)


def unguarded(client: Any) -> Any:
    is_guarded = isinstance(getattr(vars(client).get("request"), "__self__", None), Hook)
    return copy_client(client) if is_guarded else client


class Hook(ABC):
    """The private names that both SDKs have are used here, and each one's own in its subclass."""

    sdk: ClassVar[Any]
    private_names: ClassVar[tuple[str, ...]]
    """What the subclass needs of a client."""
    routes: ClassVar[dict[str, WireFormat]]
    """The routes that we judge, by the end of their path."""
    history_routes: ClassVar[dict[str, WireFormat]]
    """Those that take the same conversations, to count or compact them."""
    answerless: ClassVar[re.Pattern[str]]
    """Routes that take an image but answer no question about it."""

    @classmethod
    def guard(cls, client: Any, interceptor: Interceptor) -> Any:
        name = cls.sdk.__name__
        require_names(name, client, *_CLIENT_NAMES, *cls.private_names)
        require_names(name, getattr(cls.sdk, "_models", None), "FinalRequestOptions")
        options = cls.sdk._models.FinalRequestOptions(method="post", url="/")
        require_names(name, options, *_OPTION_NAMES)
        return cls(copy_client(client, is_for_guard=True), interceptor).client

    def __init__(self, client: Any, interceptor: Interceptor) -> None:
        self.client, self.interceptor = client, interceptor
        client.request = self.arequest if inspect.iscoroutinefunction(client.post) else self.request
        client.copy = client.with_options = self.copy

    @abstractmethod
    def prepare(self, options: Any) -> Any:
        """The options, or an awaitable of them, with the whole body as plain `json_data`."""

    def refusing_client(self) -> Any:
        """The client that reads our refusals."""
        return self.client

    def hides_images(self, path: str, body: Json) -> bool:
        return False

    def copy(self, **changes: Any) -> Any:
        return type(self)(type(self.client).copy(self.client, **changes), self.interceptor).client

    def request(self, cast_to: Any, options: Any, **how: Any) -> Any:
        return flow.run(self._request(cast_to, options, how))

    async def arequest(self, cast_to: Any, options: Any, **how: Any) -> Any:
        return await flow.arun(self._request(cast_to, options, how))

    def send(self, cast_to: Any, options: Any, how: Json) -> Any:
        return type(self.client).request(self.client, cast_to, options, **how)

    def _request(self, cast_to: Any, options: Any, how: Json) -> Flow[Any]:
        if _may_carry_image(options):
            options = yield from flow.remote(self.prepare, options)
            path, body = "/" + urlsplit(options.url).path.strip("/"), _body(options)
            wire = _format_of(path, self.routes)
            if wire and body:
                call = _Call(self, wire, body, cast_to, options, how)
                return call.stamped(*(yield from self.interceptor.handle(call)))
            if body and (history := _format_of(path, self.history_routes)):
                mended = yield from flow.local(self.interceptor.mended, history, body)
                options = options if mended is body else _with_body(options, mended)
            elif not self.answerless.search(path) and (
                wire or carries_image(body) or self.hides_images(path, body or {})
            ):
                self.interceptor.stop_unguardable(f"This request to {path}")
        return (yield from flow.remote(self.send, cast_to, options, how))


class _Call(Outgoing):
    verdict: Verdict | None = None
    has_stamped_chunk = False

    def __init__(
        self, hook: Hook, wire: WireFormat, body: Json, cast_to: Any, options: Any, how: Json
    ) -> None:
        self.hook, self.wire, self.body = hook, wire, body
        self.cast_to, self.how, self.address = cast_to, how, str(hook.client.base_url)
        self.post_parser = options.post_parser
        # Not the bound method, which cloud clients would deep-copy with the options.
        self.options = options.model_copy(update={"post_parser": lambda own: self._finished(own)})
        self.probe_seconds = probe_timeout(options.timeout or hook.client.timeout)
        self.is_stream = bool(how.get("stream") or body.get("stream"))

    def probe(self, probe: Probe, body: Json) -> Any:
        headers = dict(self.options.headers or {})
        changes = {
            "headers": {k: v for k, v in headers.items() if not _PER_CALL_HEADER.search(k)},
            "post_parser": lambda parsed: parsed,
            "idempotency_key": None,
        }
        if not probe.is_essential:
            changes |= {"timeout": self.probe_seconds, "max_retries": 0}
        return self.hook.send(object, _with_body(self.options, body).model_copy(update=changes), {})

    def send(self, body: Json) -> Any:
        options = self.options if body is self.body else _with_body(self.options, body)
        return self.hook.send(self.cast_to, options, self.how)

    def refuse(self, refusal: Json) -> Any:
        options = self.options
        events = self.wire.events(self.body, refusal) if self.is_stream else None
        response = _http_response(refusal, events)
        headers = {k: v for k, v in dict(options.headers or {}).items() if isinstance(v, str)}
        url = self.hook.client.base_url.join(options.url.lstrip("/"))
        response.request = httpx2.Request("POST", url, headers=headers)
        how = {"stream": False, "stream_cls": None} | self.how
        client = self.hook.refusing_client()
        cast_to = client._maybe_override_cast_to(self.cast_to, options)
        return client._process_response(cast_to=cast_to, options=options, response=response, **how)

    def response_in(self, result: Any) -> object:
        if raw := getattr(result, "http_response", None):
            with suppress(httpx2.ResponseNotRead, ValueError):
                return raw.json()
        return result

    def stamped(self, verdict: Verdict, result: Any) -> Any:
        self.verdict = verdict
        result = result if hasattr(result, "http_response") else self._finished(result)
        for holder in (result, getattr(result, "response", None)):  # A raw response, or a stream.
            if hasattr(headers := getattr(holder, "headers", None), "get_list") and headers:
                headers.update(carrier.header(verdict))
        return result

    def _finished(self, parsed: Any) -> Any:
        """Waits for the verdict, since `parse` shows the answer to the application's validators.

        For a raw response, the SDK calls this when the application parses it.
        """
        sdk, verdict = self.hook.sdk, self.verdict
        if verdict is None:
            return parsed
        if self.post_parser:
            ids = {name: getattr(parsed, name) for name in _RESPONSE_IDS if hasattr(parsed, name)}
            parsed = self.post_parser(parsed)
            for name, value in ids.items():
                setattr(parsed, name, value)
        if isinstance(parsed, sdk.Stream | sdk.AsyncStream):
            parsed.response.headers.update(carrier.header(verdict))
            visit = partial(self._stamp_event, verdict)
            parsed._iterator = carrier.passed_through(parsed._iterator, visit)
        else:
            carrier.stamp(parsed, verdict)
        return parsed

    def _stamp_event(self, verdict: Verdict, event: object) -> None:
        """The verdict goes on the events that a stream's final message is built from."""
        self.watch(event, verdict)
        if whole := getattr(event, "response", None) or getattr(event, "message", None):
            carrier.stamp(whole, verdict)
        elif not self.has_stamped_chunk and getattr(event, "choices", None):
            self.has_stamped_chunk = True  # One is enough: applications pass them on to browsers.
            carrier.stamp(event, verdict)


def _format_of(path: str, routes: dict[str, WireFormat]) -> WireFormat | None:
    return next((wire for end, wire in routes.items() if path.endswith(end)), None)


def _may_carry_image(options: Any) -> bool:
    return bool(options.method.lower() != "get" and not options.files)


def _body(options: Any) -> Json | None:
    """None if the body is a stream, or is not a JSON object."""
    body = options.json_data if options.content is None else options.content
    if isinstance(body, bytes | bytearray | str):
        try:
            body = json.loads(body)
        except ValueError:
            return None
    return as_dict(body) or None


def _with_body(options: Any, body: Json) -> Any:
    return options.model_copy(update={"json_data": body, "extra_json": None, "content": None})


def _http_response(refusal: Json, events: list[Json] | None) -> httpx2.Response:
    if events is None:
        response = httpx2.Response(200, json=refusal)
    else:
        is_named = "type" in events[0]  # A stream of unnamed events marks its end instead.
        frames = [
            (f"event: {event['type']}\n" if is_named else "") + f"data: {json.dumps(event)}\n\n"
            for event in events
        ]
        content = "".join(frames) + ("" if is_named else "data: [DONE]\n\n")
        headers = {"content-type": "text/event-stream"}
        response = httpx2.Response(200, headers=headers, content=content)
    response.elapsed = timedelta(0)
    return response
