"""Anthropic's clients, cloud ones included. All our uses of that SDK's private names are here.

Its middleware would be the public hook, but that runs again for each retry, changes Bedrock's raw
streams, and is dropped without a word by `with_options(middleware=...)`.
"""

from __future__ import annotations

import re
from types import MethodType
from typing import Any, ClassVar

import anthropic
import httpx2

from mirage_guard.providers import carrier, rest
from mirage_guard.providers.anthropic.messages import MESSAGES
from mirage_guard.providers.interceptor import Interceptor, require_names
from mirage_guard.providers.rest import unguarded
from mirage_guard.providers.wire import WireFormat
from mirage_guard.verdict import Verdict

__all__ = ["guard", "unguarded"]


def guard(client: Any, interceptor: Interceptor) -> Any:
    private = (
        "_process_response",
        "_maybe_override_cast_to",
        "_copy_and_prepare",
        "_make_sse_decoder",
    )
    require_names("anthropic", client, "request", *private)
    require_names("anthropic", getattr(anthropic, "_models", None), "FinalRequestOptions")
    options = anthropic._models.FinalRequestOptions(method="post", url="/")
    require_names("anthropic", options, *rest.OPTION_NAMES)
    return _Hook(client.copy(), interceptor).client


class _Hook(rest.Hook):
    routes: ClassVar[dict[str, WireFormat]] = {"/v1/messages": MESSAGES}
    answerless = re.compile("/count_tokens$")

    def prepare(self, options: Any) -> Any:
        # The SDK drains generators and reads open files here, which can be done only once.
        return self.client._copy_and_prepare(options)

    def respond(self, response: httpx2.Response, cast_to: Any, options: Any, **how: Any) -> Any:
        # A Bedrock client would expect AWS's binary frames.
        client = type(self.client).copy(self.client)
        client._make_sse_decoder = MethodType(anthropic.Anthropic._make_sse_decoder, client)
        cast_to = client._maybe_override_cast_to(cast_to, options)
        return client._process_response(cast_to=cast_to, options=options, response=response, **how)

    def stamp_events(self, stream: Any, verdict: Verdict) -> None:
        if isinstance(stream, anthropic.Stream | anthropic.AsyncStream):
            stream.response.headers.update(carrier.header(verdict))
            stream._iterator = carrier.stamped(stream._iterator, verdict)  # type: ignore[misc]
