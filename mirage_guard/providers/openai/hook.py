"""OpenAI's clients, Azure's included."""

import re
from typing import Any, ClassVar

import httpx2
import openai

from mirage_guard.providers import rest
from mirage_guard.providers.interceptor import Interceptor
from mirage_guard.providers.openai.chat import CHAT
from mirage_guard.providers.openai.responses import RESPONSES
from mirage_guard.providers.rest import unguarded
from mirage_guard.providers.wire import Json, WireFormat, as_dict, as_text

__all__ = ["guard", "unguarded"]


class _Hook(rest.Hook):
    sdk: ClassVar[Any] = openai
    private_names = ("_websocket_query_params",)
    routes: ClassVar[dict[str, WireFormat]] = {"/chat/completions": CHAT, "/responses": RESPONSES}
    history_routes: ClassVar[dict[str, WireFormat]] = {
        "/responses/compact": RESPONSES,
        "/responses/input_tokens": RESPONSES,
    }
    answerless = re.compile(
        r"/(input_tokens|compact|moderations|embeddings|uploads)$"
        r"|/(images|videos|fine_tuning)(/|$)"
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

    def hides_images(self, path: str, body: Json) -> bool:
        endpoint = as_text(body.get("endpoint"))
        return path.endswith("/batches") and endpoint.endswith(tuple(self.routes))

    def _before_websocket(self, url: httpx2.URL, *args: Any, **kwargs: Any) -> Any:
        if "/translations" not in url.path:  # Those take audio alone.
            self.interceptor.stop_unguardable("A WebSocket connection")
        return type(self.client)._websocket_query_params(self.client, url, *args, **kwargs)


guard = _Hook.guard
