"""google-genai, on the Gemini API or Vertex AI. Takes a client or its `.aio`."""

from collections.abc import Mapping
from typing import Any

from google.genai import client as genai
from google.genai import types

from mirage_guard.gate.probe import Probe
from mirage_guard.images import ProviderLimits
from mirage_guard.images.pdf import PDF
from mirage_guard.images.video import VIDEO_TYPES
from mirage_guard.providers.adapter import Call
from mirage_guard.providers.google.gemini import GEMINI
from mirage_guard.providers.sdk import SdkAdapter, probe_timeout, request_bytes
from mirage_guard.providers.wire import Json, leaves

DEFAULT_MODEL = "gemini-4-hydrogen"

_ROUTING = {"safety_settings", "labels", "model_armor_config", "store"}


class GoogleAdapter(SdkAdapter):
    wire = GEMINI
    limits = ProviderLimits(
        ProviderLimits().media_types | VIDEO_TYPES | {PDF},
        max_bytes=7_000_000,
        max_images=3000,
        max_request_bytes=request_bytes(100),
    )

    def __init__(self, client: Any) -> None:
        super().__init__(client, is_async=isinstance(client, genai.AsyncClient))

    def send(self, call: Call, *, stream: bool) -> Any:
        # Bytes, since the SDK would decode base64 only to encode it again.
        parts = [{"inlineData": {"mimeType": i.media_type, "data": i.data}} for i in call.images]
        args = {**GEMINI.question(parts, call.prompt), **call.args}
        models = self.client.models
        generate = models.generate_content_stream if stream else models.generate_content
        return generate(model=call.model or DEFAULT_MODEL, **args)

    def send_probe(self, probe: Probe, model: str | None, args: Mapping[str, Any]) -> Any:
        callers, model = _config(args), model or DEFAULT_MODEL
        body = callers.model_dump(by_alias=True, exclude_none=True, include=_ROUTING)
        settings = GEMINI.probe_settings(model, "", body, is_plain=probe.is_plain)
        options = probe_http_options(self.client._api_client, callers.http_options)
        config = settings.pop("generationConfig") | settings | {"httpOptions": options}
        return self.send(
            Call(probe.files, probe.prompt, model, args={"config": config}), stream=False
        )

    def connection(self, args: Mapping[str, Any]) -> tuple[str, float]:
        return connection(self.client._api_client, _config(args).http_options)

    def has_effects(self, args: Mapping[str, Any]) -> bool:
        config = _config(args)
        options = config.http_options, self.client._api_client._http_options
        bodies = dict(config), *(own.extra_body or {} for own in options if own)
        # The SDK calls Python tools by itself.
        return bool(config.tools) or any(map(GEMINI.has_effects, bodies))

    def instructions(self, args: Mapping[str, Any]) -> str:
        system = _config(args).model_dump(include={"system_instruction"})
        texts = (v for name, v in leaves(system) if name in ("system_instruction", "text"))
        return "\n".join(text for text in texts if isinstance(text, str))

    def identity(self, model: str | None, wait: object) -> object:
        api = self.client._api_client
        return api.get_read_only_http_options(), api.project, api.location


def connection(api: Any, callers: object) -> tuple[str, float]:
    """A call's address and its probe's time-out, from its own options or else the client's."""
    own, shared = types.HttpOptions.model_validate(callers or {}), api._http_options
    milliseconds = own.timeout or shared.timeout
    return own.base_url or shared.base_url, probe_timeout(milliseconds and milliseconds / 1000)


def probe_http_options(
    api: Any, callers: object, *, is_essential: bool = False
) -> types.HttpOptions:
    """The caller's address and headers, with one attempt and a time-out; the SDK has none."""
    options = types.HttpOptions.model_validate(callers or {})
    changes: Json = {"extra_body": None}
    if not is_essential:
        changes["timeout"] = round(connection(api, callers)[1] * 1000)
        changes["retry_options"] = types.HttpRetryOptions(attempts=1)
    return options.model_copy(update=changes)


def _config(args: Mapping[str, Any]) -> types.GenerateContentConfig:
    return types.GenerateContentConfig.model_validate(args.get("config") or {})


ADAPTER = GoogleAdapter
