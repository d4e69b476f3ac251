"""Anthropic, directly or through Bedrock, Vertex AI and the other cloud clients."""

import inspect
from collections.abc import Mapping
from typing import Any

import anthropic

from mirage_guard.errors import UsageError
from mirage_guard.gate.probe import Probe
from mirage_guard.images import ProviderLimits
from mirage_guard.images.pdf import PDF
from mirage_guard.providers.adapter import Call
from mirage_guard.providers.anthropic.messages import MESSAGES
from mirage_guard.providers.sdk import RestAdapter, request_bytes
from mirage_guard.providers.wire import as_dict

DEFAULT_MODEL = "claude-sonnet-5-6"
DEFAULT_MAX_TOKENS = 8192

_BEDROCK = (anthropic.AnthropicBedrock, anthropic.AsyncAnthropicBedrock)
_MANTLE = (anthropic.AnthropicBedrockMantle, anthropic.AsyncAnthropicBedrockMantle)


class AnthropicAdapter(RestAdapter):
    wire = MESSAGES

    def __init__(self, client: Any) -> None:
        super().__init__(client, is_async=inspect.iscoroutinefunction(client.post))
        is_direct = isinstance(client, anthropic.Anthropic | anthropic.AsyncAnthropic)
        base64_bytes = 10_000_000 if is_direct else 5_000_000
        self.limits = ProviderLimits(
            ProviderLimits().media_types | {PDF},
            max_bytes=base64_bytes * 3 // 4,
            max_images=100,
            max_request_bytes=request_bytes(32 if is_direct else 20),
            many_images=(20, 2000),
        )

    def send(self, call: Call, *, stream: bool) -> Any:
        model = call.model or self._default_model()
        # The API requires a limit, and counts thinking against it.
        thinking = as_dict(call.args.get("thinking")).get("budget_tokens", 0)
        args = {"model": model, "max_tokens": DEFAULT_MAX_TOKENS + thinking, **call.args}
        if stream:
            args["stream"] = True
        turn = MESSAGES.question(call.images, call.prompt)
        return _messages(self.client, call.args).create(**turn, **args)

    def send_probe(self, probe: Probe, model: str | None, args: Mapping[str, Any]) -> Any:
        request = self.probe_request(probe, model or self._default_model(), args)
        betas = {"betas": args["betas"]} if "betas" in args else {}
        return _messages(self.probe_client(args), args).create(**request, **betas)

    def instructions(self, args: Mapping[str, Any]) -> str:
        return next(MESSAGES.read({"system": args.get("system")})).text

    def _default_model(self) -> str:
        if isinstance(self.client, _MANTLE):
            return f"anthropic.{DEFAULT_MODEL}"
        if not isinstance(self.client, _BEDROCK):
            return DEFAULT_MODEL
        # The prefix decides where images are processed, so "global." is never our choice to make.
        geography, area, *_ = *self.client.aws_region.split("-"), ""
        if geography not in ("us", "eu") or area == "gov":
            raise UsageError("In this Bedrock region, pass an inference profile's id as model=.")
        return f"{geography}.anthropic.{DEFAULT_MODEL}"


def _messages(client: Any, args: Mapping[str, Any]) -> Any:
    return client.beta.messages if "betas" in args else client.messages


ADAPTER = AnthropicAdapter
