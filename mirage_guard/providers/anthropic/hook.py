"""Anthropic's clients, cloud ones included.

Its middleware would be the public hook, but that runs again for each retry, changes Bedrock's raw
streams, and is dropped without a word by `with_options(middleware=...)`.
"""

import re
from types import MethodType
from typing import Any, ClassVar

import anthropic

from mirage_guard.providers import rest
from mirage_guard.providers.anthropic.messages import MESSAGES
from mirage_guard.providers.copying import copy_client
from mirage_guard.providers.rest import unguarded
from mirage_guard.providers.wire import WireFormat

__all__ = ["guard", "unguarded"]


class _Hook(rest.Hook):
    sdk: ClassVar[Any] = anthropic
    private_names = ("_copy_and_prepare", "_make_sse_decoder")
    routes: ClassVar[dict[str, WireFormat]] = {"/v1/messages": MESSAGES}
    history_routes: ClassVar[dict[str, WireFormat]] = {"/v1/messages/count_tokens": MESSAGES}
    answerless = re.compile("/count_tokens$")

    def prepare(self, options: Any) -> Any:
        # The SDK drains generators and reads open files here, which can be done only once.
        return self.client._copy_and_prepare(options)

    def refusing_client(self) -> Any:
        # A Bedrock client would expect AWS's binary frames.
        client = copy_client(self.client)
        client._make_sse_decoder = MethodType(anthropic.Anthropic._make_sse_decoder, client)
        return client


guard = _Hook.guard
