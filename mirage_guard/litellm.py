"""A guardrail for the LiteLLM proxy, so that one gateway guards applications in any language."""

from __future__ import annotations

import re
import time
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from mirage_guard.detector.detector import Detector
from mirage_guard.errors import LimitError, UnguardableError, require
from mirage_guard.gate import Gate, Settings
from mirage_guard.providers import carrier
from mirage_guard.providers.anthropic.messages import MESSAGES
from mirage_guard.providers.google.gemini import GEMINI
from mirage_guard.providers.interceptor import Checkpoint, ProbeRequest
from mirage_guard.providers.openai.chat import CHAT
from mirage_guard.providers.openai.responses import RESPONSES
from mirage_guard.providers.wire import (
    PROBE_SECONDS,
    Dialect,
    Json,
    as_dict,
    as_text,
    carries_image,
)

litellm = require("litellm", "litellm")
CustomGuardrail: Any = require("litellm.integrations.custom_guardrail", "litellm").CustomGuardrail

# Each kind of call: its wire format, and the router's method that takes a probe in it.
_ROUTES: dict[str, tuple[Dialect, str]] = {
    "completion": (CHAT, "acompletion"),
    "acompletion": (CHAT, "acompletion"),
    "responses": (RESPONSES, "aresponses"),
    "aresponses": (RESPONSES, "aresponses"),
    "anthropic_messages": (MESSAGES, "aanthropic_messages"),
    "agenerate_content": (GEMINI, "agenerate_content"),
    "agenerate_content_stream": (GEMINI, "agenerate_content"),
}
_ANSWERLESS = re.compile("embedding|moderation|image|video|ocr|rerank|token|compact|file")
_CONTENT_FIELDS = ("messages", "input", "contents", "items", "requests")
_CONNECTION_FIELDS = ("api_key", "api_base", "api_version", "extra_headers")
_DETECTOR_SETTINGS = (
    "encoder",
    "calibration",
    "device",
    "max_false_refusals",
    "allow_private_urls",
)

# A guardrail that is set on a model, not on the proxy, would otherwise judge its own probe.
_is_probing = ContextVar("is_probing", default=False)


class MirageGuardrail(CustomGuardrail):  # type: ignore[misc]
    """Takes the settings of `guard` and of `Detector` from its `litellm_params`."""

    def __init__(self, require_image: bool = False, **params: Any) -> None:
        settings = {name: params.pop(name) for name in Settings.__annotations__ if name in params}
        if local := {name: params.pop(name) for name in _DETECTOR_SETTINGS if name in params}:
            settings["detector"] = Detector(**local)
        gate = Gate(**settings)
        self.refuses_as_error = gate.raise_on_refusal
        self.checkpoint = Checkpoint(replace(gate, raise_on_refusal=False), require_image)
        before = litellm.types.guardrails.GuardrailEventHooks.pre_call
        super().__init__(supported_event_hooks=[before], **params)
        gate.local.load()

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: Json, call_type: str
    ) -> Json:
        try:
            return data if _is_probing.get() else await self._check(data, call_type)
        except (LimitError, UnguardableError) as error:
            raise self._bad_request(str(error)) from None

    async def async_post_call_response_headers_hook(
        self, data: Json, user_api_key_dict: Any, response: Any, **_: Any
    ) -> dict[str, str] | None:
        verdict = as_text(_metadata(data).get(carrier.HEADER))
        return {carrier.HEADER: verdict} if verdict else None

    async def _check(self, data: Json, call_type: str) -> Json:
        if call_type not in _ROUTES:
            content = [data.get(name) for name in _CONTENT_FIELDS]
            if not _ANSWERLESS.search(call_type) and carries_image(content):
                self.checkpoint.stop_unguardable(f"This call to {call_type}")
            return data
        dialect, method = _ROUTES[call_type]
        started = time.time()
        ruling = await self.checkpoint.arule(
            dialect, data, "", lambda probe: self._probe(method, data, probe)
        )
        self.add_standard_logging_guardrail_information_to_request_data(
            guardrail_json_response=ruling.verdict.to_dict(),
            request_data=data,
            guardrail_status="guardrail_intervened" if ruling.refusal else "success",
            start_time=started,
            end_time=time.time(),
            duration=time.time() - started,
        )
        if ruling.refusal is None:
            # Proxies cap the size of a header, so it goes without the result for each image.
            _metadata(data).update(carrier.header(replace(ruling.verdict, images=())))
            ruling.on_sent()
            return ruling.rewritten or data
        refusal = self.checkpoint.gate.refusal
        # LiteLLM can't put a guardrail's text into Gemini's format, or into Anthropic's events.
        has_no_form = dialect is GEMINI or (dialect is MESSAGES and data.get("stream"))
        if self.refuses_as_error or has_no_form:
            raise self._bad_request(f"{refusal} {ruling.verdict.explanation}", is_verdict=True)
        raise litellm.exceptions.ModifyResponseException(
            refusal, data.get("model"), data, self.guardrail_name, ruling.verdict.to_dict()
        )

    async def _probe(self, method: str, data: Json, probe: ProbeRequest) -> object:
        router = require("litellm.proxy.proxy_server", "litellm").llm_router
        args = {name: data[name] for name in _CONNECTION_FIELDS if name in data} | probe.body
        args["model"] = self.checkpoint.gate.probe_model or data.get("model")
        if not probe.is_essential:
            args |= {"timeout": PROBE_SECONDS, "num_retries": 0}
        # The caller's key and tags decide where the probe may be routed, and who pays for it.
        args["metadata" if method == "acompletion" else "litellm_metadata"] = {
            name: value
            for name, value in _metadata(data).items()
            if name.startswith("user_api_key") or name == "tags"
        }
        token = _is_probing.set(True)
        try:
            return await getattr(router, method)(**args)
        finally:
            _is_probing.reset(token)

    def _bad_request(self, message: str, *, is_verdict: bool = False) -> Exception:
        error: Exception = litellm.exceptions.GuardrailRaisedException(
            self.guardrail_name,
            message,
            should_wrap_with_default_message=False,
            blocked_content=is_verdict,
        )
        return error


def _metadata(data: Json) -> Json:
    return as_dict(data.get("litellm_metadata") or data.get("metadata"))
