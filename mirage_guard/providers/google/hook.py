"""google-genai's clients. All our uses of that SDK's private names are here."""

from __future__ import annotations

import json
import re
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing, suppress
from functools import cache
from typing import Any

from google import genai
from google.genai import types

from mirage_guard.providers import carrier
from mirage_guard.providers.google.adapter import probe_http_options
from mirage_guard.providers.google.gemini import GEMINI
from mirage_guard.providers.interceptor import Checkpoint, ProbeRequest, Ruling, require_names
from mirage_guard.providers.wire import Json, as_dict, carries_image, leaves

_GENERATE = re.compile(r":(streamG|g)enerateContent(\?.*)?$")
_BATCH = re.compile(r":batchGenerateContent|batchPredictionJobs$")
# Routes that take an image but answer no question about it.
_ANSWERLESS = re.compile(
    r":(\w+Tokens|\w*[eE]mbedContents?|predict\w*)|(^|/)(files|fileSearchStores|tuningJobs)\b"
)
_API_NAMES = (
    *("request", "request_streamed", "async_request", "async_request_streamed"),
    *("_build_request", "_httpx_client", "_async_httpx_client", "_websocket_ssl_ctx"),
)


def guard(client: Any, checkpoint: Checkpoint) -> Any:
    require_names("google-genai", client, "_api_client")
    require_names("google-genai", client._api_client, *_API_NAMES)
    require_names("google-genai", genai.Client, "_get_api_client")
    require_names("google-genai", getattr(genai, "_transformers", None), "t_model")
    api = _GuardedApi(client, checkpoint)
    is_async = isinstance(client, genai.client.AsyncClient)
    cls: type = type(client)
    guarded: Any = object.__new__(cls if is_async else _borrower(cls))
    vars(guarded).update(vars(client), _get_api_client=lambda **_: api)
    if is_async:
        genai.client.AsyncClient.__init__(guarded, api)  # type: ignore[arg-type]
    else:
        genai.Client.__init__(guarded)
    require_names("google-genai", getattr(guarded.models, "_api_client", None), "checkpoint")
    return guarded


def unguarded(client: Any) -> Any:
    api = getattr(client, "_api_client", None)
    if not isinstance(api, _GuardedApi):
        return client
    is_aio_of_guarded = hasattr(api.original, "aio") and not hasattr(client, "aio")
    return api.original.aio if is_aio_of_guarded else api.original


@cache
def _borrower(cls: type) -> type:
    """A client that shares another's connections must not close them when it is collected."""
    return type(cls.__name__, (cls,), {"__del__": lambda self: None})


class _GuardedApi:
    """Stands in for the API client that all of a client's modules send through."""

    def __init__(self, original: Any, checkpoint: Checkpoint) -> None:
        self.original = original  # Kept alive: it closes the connections when collected.
        self.api, self.checkpoint = original._api_client, checkpoint

    def __getattr__(self, name: str) -> Any:
        value = getattr(vars(self).get("api"), name)
        # Interactions, decisions and WebSockets go around `request`, and ask for these instead.
        if name == "_websocket_ssl_ctx":
            self.checkpoint.stop_unguardable("A WebSocket connection")
        if name in ("_httpx_client", "_async_httpx_client") and value is not None:
            return _watched(value, self.checkpoint)
        return value

    def request(self, *args: Any, **kwargs: Any) -> Any:
        ruling = _Call(self, *args, **kwargs).rule()
        return _stamp(_refusal(ruling) or self.api.request(*args, **kwargs), ruling)

    def request_streamed(self, *args: Any, **kwargs: Any) -> Generator[Any, None, None]:
        ruling = _Call(self, *args, **kwargs).rule()
        if refusal := _refusal(ruling):
            yield _stamp(refusal, ruling)
            return
        with closing(self.api.request_streamed(*args, **kwargs)) as chunks:
            yield from (_stamp(chunk, ruling) for chunk in chunks)

    async def async_request(self, *args: Any, **kwargs: Any) -> Any:
        ruling = await _Call(self, *args, **kwargs).arule()
        return _stamp(_refusal(ruling) or await self.api.async_request(*args, **kwargs), ruling)

    async def async_request_streamed(self, *args: Any, **kwargs: Any) -> AsyncGenerator[Any, None]:
        ruling = await _Call(self, *args, **kwargs).arule()
        refusal = _refusal(ruling)
        chunks = None if refusal else await self.api.async_request_streamed(*args, **kwargs)

        async def stamped() -> AsyncGenerator[Any, None]:
            if chunks is None:
                yield _stamp(refusal, ruling)
                return
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield _stamp(chunk, ruling)

        return stamped()


class _Call:
    """One call of the API client, with its arguments as the SDK names them."""

    def __init__(
        self,
        guarded: _GuardedApi,
        http_method: str,
        path: str,
        request_dict: Json,
        http_options: object = None,
    ) -> None:
        self.api, self.checkpoint = guarded.api, guarded.checkpoint
        self.path, self.http_options = path, http_options
        # Merges `extra_body`. Doing so again, when the request is sent, changes nothing.
        built = self.api._build_request(http_method, path, request_dict, http_options)
        self.body = as_dict(built.data)
        self.is_judged = bool(_GENERATE.search(path))
        is_batch = http_method == "post" and _BATCH.search(path)
        is_from_file = is_batch and not any(name == "text" for name, _ in leaves(self.body))
        if not (self.is_judged or _ANSWERLESS.search(path)) and (
            is_from_file or carries_image(self.body)
        ):
            self.checkpoint.stop_unguardable(f"This request to {path.partition('?')[0]}")

    def rule(self) -> Ruling | None:
        def send(probe: ProbeRequest) -> object:
            return json.loads(self.api.request(*self._probe_args(probe)).body)

        return self.checkpoint.rule(GEMINI, self.body, "", send) if self.is_judged else None

    async def arule(self) -> Ruling | None:
        async def send(probe: ProbeRequest) -> object:
            return json.loads((await self.api.async_request(*self._probe_args(probe))).body)

        return await self.checkpoint.arule(GEMINI, self.body, "", send) if self.is_judged else None

    def _probe_args(self, probe: ProbeRequest) -> tuple[str, str, Json, types.HttpOptions]:
        name = self.checkpoint.gate.probe_model
        model = genai._transformers.t_model(self.api, name) if name else None
        options = probe_http_options(self.http_options, is_essential=probe.is_essential)
        path = f"{model or _GENERATE.sub('', self.path)}:generateContent"
        return "post", path, probe.body, options


def _refusal(ruling: Ruling | None) -> types.HttpResponse | None:
    if ruling is None or ruling.refusal is None:
        return None
    return types.HttpResponse(headers={}, body=json.dumps(ruling.refusal))


def _stamp(response: Any, ruling: Ruling | None) -> Any:
    if ruling:
        response.headers = {**(response.headers or {}), **carrier.header(ruling.verdict)}
    return response


def _watched(http: Any, checkpoint: Checkpoint) -> Any:
    """A twin of an httpx client, sync or async, that lets no image out."""

    def send(request: Any, **options: Any) -> Any:
        body = None
        if "json" in request.headers.get("content-type", ""):
            with suppress(ValueError):
                body = json.loads(request.content)
        if carries_image(body):
            checkpoint.stop_unguardable(f"This request to {request.url.path}")
        return http.send(request, **options)

    cls: type = type(http)
    twin: Any = object.__new__(_borrower(cls))
    vars(twin).update(vars(http), send=send)
    return twin
