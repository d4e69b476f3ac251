"""Refused turns of conversations that a provider holds. It never saw them, so we keep them."""

from contextlib import suppress
from copy import deepcopy

from cachetools import TTLCache

from mirage_guard.concurrency.process import ProcessLock
from mirage_guard.providers.wire import Json, WireFormat, leaves, parent_of_refusal

MAX_BYTES = 64_000_000
SECONDS = 3600


def _size(fields: Json) -> int:
    return sum(64 + (len(value) if isinstance(value, str) else 0) for _, value in leaves(fields))


# One for the process, since many applications build a client for each request.
_turns: TTLCache[str, Json] = TTLCache(MAX_BYTES, SECONDS, getsizeof=_size)
_lock = ProcessLock()


def restore(wire: WireFormat, body: Json) -> tuple[Json, bool]:
    """The request with the refused turns that it follows written in; and whether any are lost."""
    previous = wire.previous_id(body)
    parent = parent_of_refusal(previous)
    with _lock:
        fields = _turns.get(wire.conversation_id(body) if parent is None else previous)
    if fields is None and parent is None:
        return body, False
    return wire.with_history(body, fields, previous if parent is None else parent), fields is None


def remember(wire: WireFormat, body: Json, refusal: Json, text: str) -> None:
    if fields := wire.refused_turn(body, text):
        for key in filter(None, (refusal["id"], wire.conversation_id(body))):
            with _lock, suppress(ValueError):  # Larger than the whole store.
                _turns[key] = deepcopy(fields)


def forget(wire: WireFormat, body: Json) -> None:
    """The server has taken this request, and with it whatever we held for its conversation."""
    with _lock:
        _turns.pop(wire.conversation_id(body), None)
