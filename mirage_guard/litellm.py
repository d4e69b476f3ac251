"""A guardrail for the LiteLLM proxy, so that one gateway guards applications in any language."""

import asyncio
import inspect
import re
import time
from contextvars import ContextVar
from typing import Any

from cachetools import TTLCache

from mirage_guard.concurrency import flow
from mirage_guard.detector.detector import Detector
from mirage_guard.errors import (
    ArgumentTypeError,
    LimitError,
    MirageGuardError,
    UnguardableError,
    flag,
    require,
)
from mirage_guard.gate import delivery
from mirage_guard.gate.probe import Probe
from mirage_guard.gate.settings import Config, Settings
from mirage_guard.providers import carrier
from mirage_guard.providers.anthropic.messages import MESSAGES
from mirage_guard.providers.google.gemini import GEMINI
from mirage_guard.providers.interceptor import Interceptor, Outgoing
from mirage_guard.providers.openai.chat import CHAT
from mirage_guard.providers.openai.responses import RESPONSES
from mirage_guard.providers.wire import Json, WireFormat, as_dict, as_text, carries_image
from mirage_guard.verdict import Usage, Verdict

litellm = require("litellm", "litellm")
CustomGuardrail: Any = require("litellm.integrations.custom_guardrail", "litellm").CustomGuardrail

# Each kind of call: its wire format, and the router's method that takes a probe in it.
_ROUTES: dict[str, tuple[WireFormat, str]] = {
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
        try:
            self._set_up(require_image, params)
        except (TypeError, ValueError) as error:
            # LiteLLM catches these two types, and would start without the guardrail.
            raise MirageGuardError(f"The guardrail can't start: {error}") from error

    def _set_up(self, require_image: bool, params: Json) -> None:
        settings = {name: params.pop(name) for name in Settings.__annotations__ if name in params}
        if local := {name: params.pop(name) for name in _DETECTOR_SETTINGS if name in params}:
            settings["detector"] = Detector(**local)
        known = litellm.types.guardrails.LitellmParams.model_fields
        if unknown := params.keys() - known - inspect.signature(CustomGuardrail).parameters.keys():
            raise ArgumentTypeError(f"{min(unknown)} is not a setting, of ours or of LiteLLM's.")
        self.refuses_as_error = flag("raise_on_refusal", settings.pop("raise_on_refusal", False))
        self.interceptor = Interceptor(Config(**settings), require_image)
        # Released requests with an image, by call id, until their answer comes.
        self._sent: TTLCache[str, tuple[_Call, Verdict]] = TTLCache(1024, 600)
        hooks = litellm.types.guardrails.GuardrailEventHooks
        both = [hooks.pre_call, hooks.post_call]  # Whatever the mode: delivery shows in the answer.
        super().__init__(supported_event_hooks=both, **params | {"event_hook": both})
        self.interceptor.config.detector.load()

    async def async_pre_call_hook(
        self, user_api_key_dict: Any, cache: Any, data: Json, call_type: str
    ) -> Json:
        try:
            return data if _is_probing.get() else await self._check(data, call_type)
        except (LimitError, UnguardableError) as error:
            raise self._bad_request(str(error)) from None

    async def async_post_call_success_hook(
        self, data: Json, user_api_key_dict: Any, response: Any
    ) -> None:
        if not (sent := self._sent.pop(as_text(data.get("litellm_call_id")), None)):
            return
        (call, released), gate, started = sent, self.interceptor.gate, time.time()
        call.narrow_to(response)
        endpoint, reply = self.interceptor.endpoint(call), call.wire.reply(response)
        verdict = await flow.arun(gate.check_delivery(released, endpoint, reply, call.text_bytes))
        if verdict is not released:
            gate.announce(verdict)
            self._report(call, data, verdict, gate.config.blocks(verdict), started)

    async def async_post_call_failure_hook(self, request_data: Json, *_: Any, **__: Any) -> None:
        self._sent.pop(as_text(request_data.get("litellm_call_id")), None)

    async def async_post_call_response_headers_hook(
        self, data: Json, user_api_key_dict: Any, response: Any, **_: Any
    ) -> dict[str, str] | None:
        verdict = _metadata(data).get(carrier.HEADER)
        return {carrier.HEADER: str(verdict)} if isinstance(verdict, _OurHeader) else None

    async def _check(self, data: Json, call_type: str) -> Json:
        if call_type not in _ROUTES:
            content = [data.get(name) for name in _CONTENT_FIELDS]
            if not _ANSWERLESS.search(call_type) and carries_image(content):
                self.interceptor.stop_unguardable(f"This call to {call_type}")
            return data
        call, started = _Call(*_ROUTES[call_type], data), time.time()
        verdict, body = await flow.arun(self.interceptor.handle(call))
        self._report(call, data, verdict, body is None, started)
        if verdict.images and not data.get("stream") and "stream" not in call_type:
            self._sent[as_text(data.get("litellm_call_id"))] = call, verdict
        released: Json = body
        return released

    def _report(
        self, call: _Call, data: Json, verdict: Verdict, is_refused: bool, started: float
    ) -> None:
        """Log the verdict. LiteLLM takes a refusal as an exception."""
        self.add_standard_logging_guardrail_information_to_request_data(
            guardrail_json_response=verdict.to_dict(),
            request_data=data,
            guardrail_status="guardrail_intervened" if is_refused else "success",
            start_time=started,
            end_time=time.time(),
            duration=time.time() - started,
        )
        _metadata(data)[carrier.HEADER] = _OurHeader(carrier.header(verdict)[carrier.HEADER])
        if not is_refused:
            return
        refusal = self.interceptor.config.refusal_text(verdict)
        # LiteLLM can't put a guardrail's text into Gemini's format, or into Anthropic's events.
        has_no_form = call.wire is GEMINI or (call.wire is MESSAGES and data.get("stream"))
        if self.refuses_as_error or has_no_form:
            raise self._bad_request(f"{refusal} {verdict.explanation}", is_verdict=True)
        raise litellm.exceptions.ModifyResponseException(
            refusal, data.get("model"), data, self.guardrail_name, verdict.to_dict()
        )

    def _bad_request(self, message: str, *, is_verdict: bool = False) -> Exception:
        error: Exception = litellm.exceptions.GuardrailRaisedException(
            self.guardrail_name,
            message,
            should_wrap_with_default_message=False,
            blocked_content=is_verdict,
        )
        return error


class _OurHeader(str):
    """Callers can write to a request's metadata too, but only plain strings."""


class _Call(Outgoing):
    """The proxy sends and refuses by itself, so `send` gives back the body, and `refuse` None."""

    def __init__(self, wire: WireFormat, method: str, data: Json) -> None:
        self.wire, self.method, self.body = wire, method, data
        self._route(self.model, [entry["model_info"]["id"] for entry in _deployments(self.model)])

    @property
    def served_model(self) -> str:
        models = (entry["litellm_params"]["model"] for entry in _deployments(self.model))
        return next(models, super().served_model)

    def narrow_to(self, response: object) -> None:
        """Keep only the deployment that answered, which may be a fallback."""
        name = "_hidden_params"
        hidden = as_dict(getattr(response, name, None) or as_dict(response).get(name))
        if answered := hidden.get("model_id"):
            group = as_dict(hidden.get("additional_headers")).get("x-litellm-model-group")
            self._route(group or self.model, [answered])

    def _route(self, group: str | None, ids: list[str]) -> None:
        self.group, self.ids = group, ids
        self.address = " ".join(["litellm", as_text(self.body.get("api_base")), *sorted(ids)])

    async def probe(self, probe: Probe, body: Json) -> object:
        if not delivery.is_test(probe):
            return await self._ask(probe, body | {"model": probe.model or self.model})
        # A group drops images only if all its deployments do, so take the highest token count.
        models = {id if _has_one_model(id) else self.group for id in self.ids} or {self.group}
        tests = (self._ask(probe, body | {"model": m, "disable_fallbacks": True}) for m in models)
        responses = await asyncio.gather(*tests)
        return max(responses, key=lambda r: (self.wire.reply(r).usage or Usage(0, 0)).input_tokens)

    async def _ask(self, probe: Probe, body: Json) -> object:
        args = {name: self.body[name] for name in _CONNECTION_FIELDS if name in self.body}
        if probe.model and _providers(probe.model) != _providers(self.model):
            args = {}  # The caller's own key must not reach another provider.
        args |= body
        if not probe.is_essential:
            args |= {"timeout": self.probe_seconds, "num_retries": 0}
        # The caller's key and tags decide where the probe may be routed, and who pays for it.
        args["metadata" if self.method == "acompletion" else "litellm_metadata"] = {
            name: value
            for name, value in _metadata(self.body).items()
            if name.startswith("user_api_key") or name == "tags"
        }
        token = _is_probing.set(True)
        try:
            return await getattr(_router(), self.method)(**args)
        finally:
            _is_probing.reset(token)

    def send(self, body: Json) -> Json:
        return body

    def refuse(self, refusal: Json) -> None:
        return None


def _router() -> Any:
    return require("litellm.proxy.proxy_server", "litellm").llm_router


def _deployments(group: str | None) -> list[Json]:
    """A group is a `model_name` of the proxy's, and a deployment one of its entries."""
    return (group and _router() and _router().get_model_list(model_name=group)) or []


def _has_one_model(id: str) -> bool:
    """A wildcard deployment can't be asked by its id."""
    deployment = _router().get_model_info(id)
    return bool(deployment) and "*" not in deployment["litellm_params"]["model"]


def _providers(group: str | None) -> set[tuple[str, str | None]]:
    """Each deployment's provider and address."""
    return {
        (own.get("custom_llm_provider") or own["model"].partition("/")[0], own.get("api_base"))
        for own in (entry["litellm_params"] for entry in _deployments(group))
    }


def _metadata(data: Json) -> Json:
    return as_dict(data.get("litellm_metadata") or data.get("metadata"))
