"""Refused turns of conversations that OpenAI's server holds. It never saw them, so we keep them."""

from __future__ import annotations

import threading
from contextlib import suppress
from copy import deepcopy

from cachetools import TTLCache

from mirage_guard.providers.openai.responses import RESPONSES
from mirage_guard.providers.wire import Json, leaves

MAX_BYTES = 64_000_000
SECONDS = 3600


def _size(items: list[Json]) -> int:
    return sum(64 + (len(value) if isinstance(value, str) else 0) for _, value in leaves(items))


# One for the process, since many applications build a client for each request.
_turns: TTLCache[str, list[Json]] = TTLCache(MAX_BYTES, SECONDS, getsizeof=_size)
_lock = threading.Lock()


def restore(body: Json) -> tuple[Json, bool]:
    """The request with the refused turns that it follows written in; and whether any are lost."""
    refusal_id = RESPONSES.previous_refusal(body)
    with _lock:
        items = _turns.get(refusal_id or RESPONSES.conversation(body))
    if not (items or refusal_id):
        return body, False
    return RESPONSES.with_history(body, items or []), items is None


def remember(body: Json, refusal: Json, text: str) -> None:
    if body.get("store") is False:
        return
    items = deepcopy([*RESPONSES.input_items(body), {"role": "assistant", "content": text}])
    for key in filter(None, (refusal["id"], RESPONSES.conversation(body))):
        with _lock, suppress(ValueError):  # Larger than the whole store.
            _turns[key] = items


def forget(body: Json) -> None:
    """The server has taken this request, and with it whatever we held for its conversation."""
    with _lock:
        _turns.pop(RESPONSES.conversation(body), None)
