"""OpenAI, Azure OpenAI, and servers that speak their Chat Completions API."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import openai

from mirage_guard.concurrency import flow
from mirage_guard.concurrency.flow import Flow
from mirage_guard.errors import UsageError
from mirage_guard.gate.probe import Probe
from mirage_guard.images import ProviderLimits
from mirage_guard.images.pdf import PDF
from mirage_guard.providers.adapter import Call
from mirage_guard.providers.openai.chat import CHAT, is_openai
from mirage_guard.providers.sdk import RestAdapter, request_bytes
from mirage_guard.providers.wire import as_dict, dicts

DEFAULT_MODEL = "gpt-6.2-sol"

_HOSTED_LIMITS = ProviderLimits(
    ProviderLimits().media_types | {PDF},
    max_pixels=30_000_000,  # 30,000 patches of 32 pixels, with room for those at the edges.
    max_images=500,
    max_request_bytes=request_bytes(50),
)
# llama.cpp and some Ollama builds can't read WebP.
_OTHER_LIMITS = ProviderLimits(frozenset({"image/png", "image/jpeg"}), max_pixels=30_000_000)
_GROQ_LIMITS = replace(_OTHER_LIMITS, max_request_bytes=request_bytes(4))
_NO_MODEL_LIST = (openai.NotFoundError, openai.PermissionDeniedError)


class OpenAIAdapter(RestAdapter):
    wire = CHAT
    is_hosted = False

    def __init__(self, client: Any) -> None:
        super().__init__(client, is_async=isinstance(client, openai.AsyncOpenAI))
        self._default_model: str | None = None
        is_azure = isinstance(client, openai.AzureOpenAI | openai.AsyncAzureOpenAI)
        if is_azure or is_openai(str(client.base_url)):
            deployment = client.base_url.path.partition("/deployments/")[2].strip("/")
            self._default_model = deployment or DEFAULT_MODEL
            self.is_hosted, self.limits = True, _HOSTED_LIMITS
        else:
            self.limits = _GROQ_LIMITS if client.base_url.host == "api.groq.com" else _OTHER_LIMITS

    def send(self, call: Call, *, stream: bool) -> Any:
        def create(model: str) -> Any:
            args = {"model": model, **CHAT.question(call.images, call.prompt), **call.args}
            return self.client.chat.completions.create(**args, **{"stream": True} if stream else {})

        return self._with_model(create, call.model, self.client, call.args)

    def send_probe(self, probe: Probe, model: str | None, args: Mapping[str, Any]) -> Any:
        def create(model: str) -> Any:
            return client.chat.completions.create(**self.probe_request(probe, model, args))

        client = self.probe_client(args)
        return self._with_model(create, model, client, args)

    def identity(self, model: str | None, wait: Callable[[Any], Any]) -> object:
        served = []
        if not (model or self.is_hosted):  # The same port may serve another model tomorrow.
            with suppress(Exception):  # If the server is down, the first probe will say so.
                listing = self.probe_client({"timeout": 10}).models.list()
                listing = wait(listing) if inspect.isawaitable(listing) else listing
                served = sorted(entry.id for entry in listing.data)
        return super().identity(model, wait), served

    def _with_model(
        self, create: Callable[[str], Any], model: str | None, client: Any, args: Mapping[str, Any]
    ) -> Any:
        """`create(model)`. Without a model's name, the server is asked which one it has."""
        if model := model or self._default_model:
            return create(model)
        headers = {name: args[name] for name in ("extra_headers", "extra_query") if name in args}

        def steps() -> Flow[Any]:
            listing = None
            with suppress(*_NO_MODEL_LIST):
                listing = yield from flow.remote(lambda: client.models.list(**headers))
            self._default_model = _only_model(listing)
            return (yield from flow.remote(create, self._default_model))

        return flow.arun(steps()) if self.is_async else flow.run(steps())


def _only_model(listing: object) -> str:
    names = [str(model.get("id")) for model in dicts(as_dict(listing).get("data"))]
    if len(names) == 1:
        return names[0]
    if not names or DEFAULT_MODEL in names:
        return DEFAULT_MODEL
    some = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
    raise UsageError(f"The server has several models; pass one as model=. It lists: {some}.")


ADAPTER = OpenAIAdapter
