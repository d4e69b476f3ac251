"""google-genai's clients. They send through one API client, so a copy is given a guarded one."""

import json
import re
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
from functools import cache
from typing import Any

from google import genai
from google.genai import types

from mirage_guard.concurrency import flow
from mirage_guard.concurrency.flow import Flow
from mirage_guard.gate.probe import Probe
from mirage_guard.gate.speculation import opened
from mirage_guard.providers import carrier
from mirage_guard.providers.google.adapter import connection, probe_http_options
from mirage_guard.providers.google.gemini import GEMINI
from mirage_guard.providers.interceptor import Interceptor, Outgoing, require_names
from mirage_guard.providers.wire import Json, as_dict, carries_image, leaves
from mirage_guard.verdict import Verdict

_GENERATE = re.compile(r":(streamG|g)enerateContent(\?.*)?$")
_BATCH = re.compile(r":batchGenerateContent|batchPredictionJobs$")
# Routes that take an image but answer no question about it.
_ANSWERLESS = re.compile(
    r":(\w+Tokens|\w*[eE]mbedContents?|predict\w*)|(^|/)(files|fileSearchStores|tuningJobs)\b"
)
_API_NAMES = (
    "request",
    "request_streamed",
    "async_request",
    "async_request_streamed",
    "_build_request",
    "_http_options",
    "_httpx_client",
    "_async_httpx_client",
    "_websocket_ssl_ctx",
)


def guard(client: Any, interceptor: Interceptor) -> Any:
    require_names("google-genai", client, "_api_client")
    require_names("google-genai", client._api_client, *_API_NAMES)
    require_names("google-genai", genai.Client, "_get_api_client")
    require_names("google-genai", getattr(genai, "_transformers", None), "t_model")
    api = _GuardedApi(client, interceptor)
    is_async = isinstance(client, genai.client.AsyncClient)
    cls: type = type(client)
    guarded: Any = object.__new__(cls if is_async else _borrower(cls))
    vars(guarded).update(vars(client), _get_api_client=lambda **_: api)
    if is_async:
        genai.client.AsyncClient.__init__(guarded, api)  # type: ignore[arg-type]
    else:
        genai.Client.__init__(guarded)
    require_names("google-genai", getattr(guarded.models, "_api_client", None), "interceptor")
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

    def __init__(self, original: Any, interceptor: Interceptor) -> None:
        self.original = original  # Kept alive: it closes the connections when collected.
        self.api, self.interceptor = original._api_client, interceptor

    def __getattr__(self, name: str) -> Any:
        value = getattr(vars(self).get("api"), name)
        # Interactions, decisions and WebSockets go around `request`, and ask for these instead.
        if name == "_websocket_ssl_ctx":
            self.interceptor.stop_unguardable("A WebSocket connection")
        if name in ("_httpx_client", "_async_httpx_client") and value is not None:
            return _watched(value, self.interceptor)
        return value

    def request(self, *args: Any, **kwargs: Any) -> Any:
        call = _Call(self, self.api.request, self.api.request, *args, **kwargs)
        return _stamp(*flow.run(call.steps()))

    def request_streamed(self, *args: Any, **kwargs: Any) -> Generator[Any]:
        def send(*args: Any) -> Any:
            return opened(self.api.request_streamed(*args))

        call = _Call(self, send, self.api.request, *args, **kwargs)
        verdict, chunks = flow.run(call.steps())
        if isinstance(chunks, types.HttpResponse):
            yield _stamp(verdict, chunks)
        else:
            yield from call.stamped(verdict, chunks)

    async def async_request(self, *args: Any, **kwargs: Any) -> Any:
        call = _Call(self, self.api.async_request, self.api.async_request, *args, **kwargs)
        return _stamp(*await flow.arun(call.steps()))

    async def async_request_streamed(self, *args: Any, **kwargs: Any) -> Any:
        call = _Call(self, self.api.async_request_streamed, self.api.async_request, *args, **kwargs)
        verdict, chunks = await flow.arun(call.steps())

        async def refusal() -> AsyncGenerator[Any]:
            yield _stamp(verdict, chunks)

        is_refused = isinstance(chunks, types.HttpResponse)
        return refusal() if is_refused else call.stamped(verdict, chunks)


class _Call(Outgoing):
    """One call of the API client. From `http_method` on, the arguments have the SDK's names."""

    wire = GEMINI

    def __init__(
        self,
        guarded: _GuardedApi,
        send: Callable[..., Any],
        send_probe: Callable[..., Any],
        http_method: str,
        path: str,
        request_dict: Json,
        http_options: object = None,
    ) -> None:
        self.api, self.interceptor = guarded.api, guarded.interceptor
        self.path, self.http_options, self._send_probe = path, http_options, send_probe
        self._send: Callable[[Json], Any] = lambda body: send(http_method, path, body, http_options)
        self._request, self._is_post = request_dict, http_method == "post"
        # Merges `extra_body`. Doing so again, when the request is sent, changes nothing.
        built = self.api._build_request(http_method, path, request_dict, http_options)
        self.body = as_dict(built.data)
        self.address, self.probe_seconds = connection(self.api, http_options)

    @property
    def model(self) -> str:
        return _GENERATE.sub("", self.path).rpartition("/")[2]

    def steps(self) -> Flow[tuple[Verdict | None, Any]]:
        path, body = self.path, self.body
        if _GENERATE.search(path):
            return (yield from self.interceptor.handle(self))
        if path.endswith(":countTokens"):
            mended = yield from flow.local(self.interceptor.mended, GEMINI, body)
            return None, (yield from flow.remote(self.send, mended))
        is_batch = self._is_post and _BATCH.search(path)
        is_from_file = is_batch and not any(name == "text" for name, _ in leaves(body))
        if not _ANSWERLESS.search(path) and (is_from_file or carries_image(body)):
            self.interceptor.stop_unguardable(f"This request to {path.partition('?')[0]}")
        return None, (yield from flow.remote(self._send, self._request))

    def stamped(self, verdict: Verdict | None, chunks: Any) -> Any:
        def visit(chunk: Any) -> None:
            if verdict:
                self.watch(_stamp(verdict, chunk), verdict)

        return carrier.passed_through(chunks, visit)

    def probe(self, probe: Probe, body: Json) -> Any:
        model = genai._transformers.t_model(self.api, probe.model) if probe.model else None
        path = f"{model or _GENERATE.sub('', self.path)}:generateContent"
        options = probe_http_options(self.api, self.http_options, is_essential=probe.is_essential)
        return self._send_probe("post", path, body, options)

    def send(self, body: Json) -> Any:
        return self._send(self._request if body is self.body else body)

    def refuse(self, refusal: Json) -> types.HttpResponse:
        return types.HttpResponse(headers={}, body=json.dumps(refusal))

    def response_in(self, result: Any) -> object:
        return json.loads(result.body or "{}") if isinstance(result, types.HttpResponse) else None


def _stamp(verdict: Verdict | None, response: Any) -> Any:
    if verdict:
        response.headers = {**(response.headers or {}), **carrier.header(verdict)}
    return response


def _watched(http: Any, interceptor: Interceptor) -> Any:
    """A copy of an httpx client, sync or async, that lets no image out."""

    def send(request: Any, **options: Any) -> Any:
        body = None
        if "json" in request.headers.get("content-type", ""):
            with suppress(ValueError):
                body = json.loads(request.content)
        if carries_image(body):
            interceptor.stop_unguardable(f"This request to {request.url.path}")
        return http.send(request, **options)

    cls: type = type(http)
    copy: Any = object.__new__(_borrower(cls))
    vars(copy).update(vars(http), send=send)
    return copy
