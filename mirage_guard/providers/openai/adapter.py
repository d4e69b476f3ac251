"""OpenAI, Azure OpenAI, and servers that speak their Chat Completions API."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import openai

from mirage_guard.errors import UsageError
from mirage_guard.images import ProviderLimits
from mirage_guard.providers.adapter import Call
from mirage_guard.providers.openai.chat import CHAT, is_openai_host
from mirage_guard.providers.sdk import SdkAdapter, connection_args, probe_timeout
from mirage_guard.providers.wire import Json, as_dict, dicts

DEFAULT_MODEL = "gpt-6.2-sol"

_NO_MODEL_LIST = (openai.NotFoundError, openai.PermissionDeniedError)


class OpenAIAdapter(SdkAdapter):
    dialect = CHAT

    def __init__(self, client: Any) -> None:
        super().__init__(client, is_async=isinstance(client, openai.AsyncOpenAI))
        self._default_model: str | None = None
        is_azure = isinstance(client, openai.AzureOpenAI | openai.AsyncAzureOpenAI)
        if is_azure or is_openai_host(client.base_url.host):
            deployment = client.base_url.path.partition("/deployments/")[2].strip("/")
            self._default_model = deployment or DEFAULT_MODEL
        else:  # llama.cpp and some Ollama builds can't read WebP.
            self.limits = ProviderLimits(frozenset({"image/png", "image/jpeg"}))

    def send(self, call: Call, *, stream: bool) -> Any:
        if call.model or self._default_model:
            return self._create(call, stream)
        if self.is_async:
            return self._alist_and_create(call, stream)
        listing = None
        with suppress(*_NO_MODEL_LIST):
            listing = self._client_for(call).models.list(**_headers(call))
        self._default_model = _only_model(listing)
        return self._create(call, stream)

    def delta(self, event: Json) -> str:
        return CHAT.delta(event)

    def probe_args(self, args: Mapping[str, Any]) -> Json:
        return connection_args(CHAT, args)

    async def _alist_and_create(self, call: Call, stream: bool) -> Any:
        listing = None
        with suppress(*_NO_MODEL_LIST):
            listing = await self._client_for(call).models.list(**_headers(call))
        self._default_model = _only_model(listing)
        return await self._create(call, stream)

    def _create(self, call: Call, stream: bool) -> Any:
        model = call.model or self._default_model
        args = {"model": model, **CHAT.question(call.images, call.prompt), **call.args}
        if call.probe:
            args |= CHAT.probe_settings(model, self.client.base_url.host)
        if stream:
            args["stream"] = True
        return self._client_for(call).chat.completions.create(**args)

    def _client_for(self, call: Call) -> Any:
        if not call.probe:
            return self.client
        return self.client.with_options(timeout=probe_timeout(self.client.timeout), max_retries=0)


def _headers(call: Call) -> Json:
    return {name: call.args[name] for name in ("extra_headers", "extra_query") if name in call.args}


def _only_model(listing: object) -> str:
    names = [str(model.get("id")) for model in dicts(as_dict(listing).get("data"))]
    if len(names) == 1:
        return names[0]
    if not names or DEFAULT_MODEL in names:
        return DEFAULT_MODEL
    some = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
    raise UsageError(f"The server has several models; pass one as model=. It lists: {some}.")
