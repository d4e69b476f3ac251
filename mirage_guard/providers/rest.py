"""The hook for OpenAI's and Anthropic's clients, which share a design.

Every HTTP call passes once through `client.request`, above the retries and before signing. We set
that on a copy of the client, which therefore keeps its very class.
"""

from __future__ import annotations

import inspect
import json
import re
from abc import ABC, abstractmethod
from datetime import timedelta
from typing import Any, ClassVar
from urllib.parse import urlsplit

import httpx2

from mirage_guard.providers import carrier
from mirage_guard.providers.interceptor import Checkpoint, ProbeRequest, Ruling
from mirage_guard.providers.sdk import probe_timeout
from mirage_guard.providers.wire import Dialect, Json, as_dict, carries_image
from mirage_guard.verdict import Verdict

OPTION_NAMES = ("method", "url", "headers", "json_data", "extra_json", "content", "post_parser")
_PER_CALL_HEADER = re.compile("stainless|idempotency", re.IGNORECASE)


def unguarded(client: Any) -> Any:
    is_guarded = isinstance(getattr(vars(client).get("request"), "__self__", None), Hook)
    return type(client).copy(client) if is_guarded else client


class Hook(ABC):
    """A subclass names its SDK's routes, and makes every use of that SDK's private names."""

    dialects: ClassVar[dict[str, Dialect]]
    """The routes that we judge, by the end of their path."""
    answerless: ClassVar[re.Pattern[str]]
    """Routes that take an image but answer no question about it."""

    def __init__(self, client: Any, checkpoint: Checkpoint) -> None:
        self.client, self.checkpoint = client, checkpoint
        client.request = self.arequest if inspect.iscoroutinefunction(client.post) else self.request
        client.copy = client.with_options = self.copy

    @abstractmethod
    def prepare(self, options: Any) -> Any:
        """The options, or an awaitable of them, with the whole body as plain `json_data`."""

    @abstractmethod
    def respond(self, response: httpx2.Response, cast_to: Any, options: Any, **how: Any) -> Any:
        """What the SDK would make of `response`, or an awaitable of it."""

    @abstractmethod
    def stamp_events(self, stream: Any, verdict: Verdict) -> None: ...

    def hides_images(self, path: str, body: Json) -> bool:
        return False

    def copy(self, **changes: Any) -> Any:
        return type(self)(type(self.client).copy(self.client, **changes), self.checkpoint).client

    def request(self, cast_to: Any, options: Any, **how: Any) -> Any:
        if not _may_carry_image(options):
            return self._send(cast_to, options, **how)
        options = self.prepare(options)
        dialect, body = self._route(options)
        if dialect is None:
            return self._send(cast_to, options, **how)
        host = self.client.base_url.host
        ruling = self.checkpoint.rule(dialect, body, host, lambda p: self._probe(options, p))
        return _deliver(self._answer(ruling, dialect, body, cast_to, options, how), ruling)

    async def arequest(self, cast_to: Any, options: Any, **how: Any) -> Any:
        if not _may_carry_image(options):
            return await self._send(cast_to, options, **how)
        prepared = self.prepare(options)
        options = await prepared if inspect.isawaitable(prepared) else prepared
        dialect, body = self._route(options)
        if dialect is None:
            return await self._send(cast_to, options, **how)
        host = self.client.base_url.host
        ruling = await self.checkpoint.arule(dialect, body, host, lambda p: self._probe(options, p))
        return _deliver(await self._answer(ruling, dialect, body, cast_to, options, how), ruling)

    def _send(self, cast_to: Any, options: Any, **how: Any) -> Any:
        return type(self.client).request(self.client, cast_to, options, **how)

    def _route(self, options: Any) -> tuple[Dialect | None, Json]:
        """The dialect to judge a call in, or None if it may pass. Raises if it may do neither."""
        path, body = "/" + urlsplit(options.url).path.strip("/"), _body(options)
        dialect = next((d for end, d in self.dialects.items() if path.endswith(end)), None)
        if dialect and body is not None:
            return dialect, body
        if not self.answerless.search(path) and (
            dialect or carries_image(body) or self.hides_images(path, body or {})
        ):
            self.checkpoint.stop_unguardable(f"This request to {path}")
        return None, {}

    def _probe(self, options: Any, probe: ProbeRequest) -> Any:
        headers = dict(options.headers or {})
        changes = {
            "headers": {k: v for k, v in headers.items() if not _PER_CALL_HEADER.search(k)},
            "post_parser": lambda parsed: parsed,
            "idempotency_key": None,
        }
        if not probe.is_essential:
            changes["timeout"] = probe_timeout(options.timeout or self.client.timeout)
            changes["max_retries"] = 0
        return self._send(object, _with_body(options, probe.body).model_copy(update=changes))

    def _answer(
        self, ruling: Ruling, dialect: Dialect, body: Json, cast_to: Any, options: Any, how: Json
    ) -> Any:
        parse = options.post_parser or (lambda parsed: parsed)

        def parse_and_stamp(parsed: Any) -> Any:
            parsed = parse(parsed)
            if how.get("stream"):
                self.stamp_events(parsed, ruling.verdict)
            else:
                carrier.stamp(parsed, ruling.verdict)
            return parsed

        options = options.model_copy(update={"post_parser": parse_and_stamp})
        if ruling.refusal is None:
            options = _with_body(options, ruling.rewritten) if ruling.rewritten else options
            return self._send(cast_to, options, **how)
        is_stream = how.get("stream") or body.get("stream")
        events = dialect.events(body, ruling.refusal) if is_stream else None
        response = _http_response(ruling.refusal, events)
        headers = {k: v for k, v in dict(options.headers or {}).items() if isinstance(v, str)}
        url = self.client.base_url.join(options.url.lstrip("/"))
        response.request = httpx2.Request("POST", url, headers=headers)
        how = {"stream": False, "stream_cls": None} | how
        return self.respond(response, cast_to, options, **how)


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


def _deliver(result: Any, ruling: Ruling) -> Any:
    ruling.on_sent()
    for holder in (result, getattr(result, "response", None)):  # A raw response, or a stream.
        if hasattr(headers := getattr(holder, "headers", None), "get_list") and headers:
            headers.update(carrier.header(ruling.verdict))
    return result
