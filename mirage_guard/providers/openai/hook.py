"""OpenAI's clients, Azure's included. All our uses of that SDK's private names are here."""

from __future__ import annotations

import re
from typing import Any, ClassVar

import httpx2
import openai

from mirage_guard.providers import carrier, rest
from mirage_guard.providers.interceptor import Interceptor, require_names
from mirage_guard.providers.openai.chat import CHAT
from mirage_guard.providers.openai.responses import RESPONSES
from mirage_guard.providers.rest import unguarded
from mirage_guard.providers.wire import Json, WireFormat, as_dict, as_text
from mirage_guard.verdict import Verdict

__all__ = ["guard", "unguarded"]


def guard(client: Any, interceptor: Interceptor) -> Any:
    private = ("_process_response", "_maybe_override_cast_to", "_websocket_query_params")
    require_names("openai", client, "request", *private)
    require_names("openai", getattr(openai, "_models", None), "FinalRequestOptions")
    options = openai._models.FinalRequestOptions(method="post", url="/")
    require_names("openai", options, *rest.OPTION_NAMES)
    return _Hook(client.copy(), interceptor).client


class _Hook(rest.Hook):
    routes: ClassVar[dict[str, WireFormat]] = {"/chat/completions": CHAT, "/responses": RESPONSES}
    answerless = re.compile(
        r"/(input_tokens|compact|moderations|embeddings)$|/(images|videos|fine_tuning)(/|$)"
    )

    def __init__(self, client: Any, interceptor: Interceptor) -> None:
        super().__init__(client, interceptor)
        client._websocket_query_params = self._before_websocket  # Each one asks it for its URL.

    def prepare(self, options: Any) -> Any:
        body = options.json_data
        if not options.extra_json or not isinstance(body, dict | None):
            return options
        merged = as_dict(body) | as_dict(options.extra_json)
        body = {name: value for name, value in merged.items() if not isinstance(value, openai.Omit)}
        return options.model_copy(update={"json_data": body, "extra_json": None})

    def respond(self, response: httpx2.Response, cast_to: Any, options: Any, **how: Any) -> Any:
        cast_to = self.client._maybe_override_cast_to(cast_to, options)
        return self.client._process_response(
            cast_to=cast_to, options=options, response=response, **how
        )

    def stamp_events(self, stream: Any, verdict: Verdict) -> None:
        if isinstance(stream, openai.Stream | openai.AsyncStream):
            stream.response.headers.update(carrier.header(verdict))
            stream._iterator = carrier.stamped(stream._iterator, verdict)

    def hides_images(self, path: str, body: Json) -> bool:
        endpoint = as_text(body.get("endpoint"))
        return path.endswith("/batches") and endpoint.endswith(tuple(self.routes))

    def _before_websocket(self, url: httpx2.URL, *args: Any, **kwargs: Any) -> Any:
        if "/translations" not in url.path:  # Those take audio alone.
            self.interceptor.stop_unguardable("A WebSocket connection")
        return type(self.client)._websocket_query_params(self.client, url, *args, **kwargs)
