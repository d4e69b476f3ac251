"""How a verdict travels with an SDK's response: in a header, and in a field where one fits."""

import json
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from contextlib import aclosing, closing
from dataclasses import replace
from typing import Any

from cachetools import LRUCache

from mirage_guard.concurrency.process import ProcessLock
from mirage_guard.errors import UsageError
from mirage_guard.verdict import Verdict

HEADER = "x-mirage-guard"
FIELD = "mirage_guard"

_MAX_HEADER_BYTES = 1900
_STABLE_FEATURES = {
    *("is_blank", "grey_std", "patch_variance_cv", "spectral_flatness"),
    *("p_medical", "p_natural", "domain", "final_cos", "late", "gain", "slope", "ias"),
    *("vlm_class", "control"),
}
# The whole verdict behind each recent header, for responses that have no field to carry it.
_whole: LRUCache[str, Verdict] = LRUCache(1024)
_lock = ProcessLock()

# Where streams, their helpers and events, and Google's responses keep what carries the verdict.
_HOLDERS = ("response", "_response", "message", "chunk", "sdk_http_response")


def verdict_of(response: object) -> Verdict | None:
    """The verdict on a guarded call's response, raw response or stream; None if it has none."""
    if isinstance(response, Generator | AsyncGenerator):
        raise UsageError("A generator can't carry a verdict: pass one of its chunks instead.")
    for holder in (response, *(getattr(response, name, None) for name in _HOLDERS)):
        if isinstance(verdict := getattr(holder, "verdict", None), Verdict):
            return verdict
        field = holder.get(FIELD) if isinstance(holder, dict) else getattr(holder, FIELD, None)
        if isinstance(field, dict):
            return Verdict.from_dict(field)
        headers = getattr(holder, "headers", None)
        if isinstance(headers, Mapping) and HEADER in headers:
            with _lock:
                whole = _whole.get(headers[HEADER])
            return whole or Verdict.from_dict(json.loads(headers[HEADER]))
    return None


def header(verdict: Verdict) -> dict[str, str]:
    """Proxies cap a header's size, so the evidence is left out until it fits."""
    stable = {n: value for n, value in verdict.features.items() if n in _STABLE_FEATURES}
    short = replace(verdict, features=stable)
    for shown in (verdict, short, replace(short, images=())):
        if len(text := json.dumps(shown.to_dict(), separators=(",", ":"))) <= _MAX_HEADER_BYTES:
            break
    with _lock:
        _whole[text] = verdict
    return {HEADER: text}


def stamp(parsed: object, verdict: Verdict) -> None:
    if isinstance(parsed, dict):
        parsed[FIELD] = verdict.to_dict()
    elif hasattr(parsed, "model_fields_set"):
        setattr(parsed, FIELD, verdict.to_dict())


def passed_through(events: Any, visit: Callable[[Any], object]) -> Any:
    """A generator's events, sync or async, each handed to `visit` on its way."""

    def read() -> Generator[object]:
        with closing(events):
            for event in events:
                visit(event)
                yield event

    async def aread() -> AsyncGenerator[object]:
        async with aclosing(events):
            async for event in events:
                visit(event)
                yield event

    return aread() if isinstance(events, AsyncGenerator) else read()
