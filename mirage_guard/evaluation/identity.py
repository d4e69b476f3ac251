"""Tells backends apart, so that none is ever given another's cached replies."""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

from mirage_guard.providers.openai.chat import is_openai_host
from mirage_guard.providers.registry import library_of

Wait = Callable[[Awaitable[Any]], Any]

_tokens: WeakKeyDictionary[object, str] = WeakKeyDictionary()


def identify(backend: Any, model: str | None, wait: Wait) -> str:
    """A hash of all that decides who answers. `wait` runs an async client's request."""
    facts: object
    match library := library_of(backend[0] if isinstance(backend, tuple) else backend):
        case "openai" | "anthropic":
            # A gateway may route by any header, the key included.
            headers = {k: v for k, v in backend.default_headers.items() if isinstance(v, str)}
            facts = [str(backend.base_url), headers, backend.default_query]
            facts += [getattr(backend, name, None) for name in ("api_key", "project_id")]
            if library == "openai" and not model and not is_openai_host(backend.base_url.host):
                facts.append(_served_models(backend, wait))
        case "google.genai":
            api = backend._api_client
            facts = api.get_read_only_http_options(), api.project, api.location
        case "transformers":
            parts = backend if isinstance(backend, tuple) else (backend.model, backend.processor)
            facts = _local_model(*parts)
        case _:
            facts = _token(backend)
    return hashlib.sha256(repr((library, model, facts)).encode()).hexdigest()


def _served_models(client: Any, wait: Wait) -> list[str]:
    """The same port may serve another model tomorrow."""
    with suppress(Exception):  # If the server is down, the first probe will say so.
        listing = client.with_options(max_retries=0, timeout=10).models.list()
        listing = wait(listing) if inspect.isawaitable(listing) else listing
        return sorted(model.id for model in listing.data)
    return []


def _local_model(model: Any, processor: Any) -> object:
    """Some of every tensor: a name says nothing of fine-tuning since."""
    tensors = [tensor.detach().flatten() for tensor in model.parameters()]
    if any(tensor.is_meta for tensor in tensors):
        return _token(model)
    weights = [tensor[:: len(tensor) // 64 + 1].tolist() for tensor in tensors]
    return model.name_or_path, weights, repr(processor.image_processor), processor.chat_template


def _token(backend: object) -> str:
    """Nothing that we can see says what a function will call, so only that very object matches."""
    try:
        return _tokens.setdefault(backend, uuid4().hex)
    except TypeError:
        return uuid4().hex
