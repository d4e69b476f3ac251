"""google-genai, on the Gemini API or Vertex AI. Takes a client or its `.aio`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from google.genai import client as genai
from google.genai import types

from mirage_guard.images import ProviderLimits
from mirage_guard.providers.adapter import Call
from mirage_guard.providers.google.gemini import GEMINI
from mirage_guard.providers.sdk import SdkAdapter, probe_timeout
from mirage_guard.providers.wire import PROBE_TOKENS, Json

DEFAULT_MODEL = "gemini-4-hydrogen"


class GoogleAdapter(SdkAdapter):
    dialect = GEMINI
    limits = ProviderLimits(max_bytes=7_000_000)

    def __init__(self, client: Any) -> None:
        super().__init__(client, is_async=isinstance(client, genai.AsyncClient))

    def send(self, call: Call, *, stream: bool) -> Any:
        # Bytes, since the SDK would decode base64 only to encode it again.
        parts = [{"inlineData": {"mimeType": i.media_type, "data": i.data}} for i in call.images]
        args = {**GEMINI.question(parts, call.prompt), **call.args}
        if call.probe:
            args["config"] = _probe_config(args.get("config"))
        models = self.client.models
        generate = models.generate_content_stream if stream else models.generate_content
        return generate(model=call.model or DEFAULT_MODEL, **args)

    def delta(self, event: Json) -> str:
        return GEMINI.text(event)

    def probe_args(self, args: Mapping[str, Any]) -> Json:
        return {"config": args.get("config")}


def probe_http_options(callers: object, *, is_essential: bool = False) -> types.HttpOptions:
    """The caller's address and headers, with one attempt and a time-out; the SDK has none."""
    options = types.HttpOptions.model_validate(callers or {})
    options = options.model_copy(update={"extra_body": None})
    if is_essential:
        return options
    seconds = probe_timeout(options.timeout / 1000 if options.timeout else None)
    once = types.HttpRetryOptions(attempts=1)
    return options.model_copy(update={"timeout": round(seconds * 1000), "retry_options": once})


def _probe_config(callers: object) -> types.GenerateContentConfig:
    config = types.GenerateContentConfig.model_validate(callers or {})
    return types.GenerateContentConfig(
        max_output_tokens=PROBE_TOKENS,
        http_options=probe_http_options(config.http_options),
        safety_settings=config.safety_settings,
        labels=config.labels,
    )
