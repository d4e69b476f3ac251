"""`guard(client)`: an SDK's own client, with every request checked before it leaves."""

from __future__ import annotations

from importlib import import_module
from typing import Any, TypeVar, Unpack

from mirage_guard.errors import ArgumentTypeError
from mirage_guard.gate import Gate, Settings
from mirage_guard.providers.carrier import verdict_of
from mirage_guard.providers.interceptor import Checkpoint
from mirage_guard.providers.registry import describe, library_of

__all__ = ["guard", "unguarded", "verdict_of"]

Client = TypeVar("Client")

_HOOKS = {"openai": "openai", "anthropic": "anthropic", "google.genai": "google"}


def guard(client: Client, require_image: bool = False, **settings: Unpack[Settings]) -> Client:
    """A guarded copy of an OpenAI, Anthropic or google-genai client; the original is untouched.

    `require_image=True` also refuses a conversation that has no image at all. Guarding a guarded
    client replaces its settings.
    """
    checkpoint = Checkpoint(Gate(**settings), require_image)
    hooks = _hooks_for(client)
    if hooks is None:
        raise ArgumentTypeError(
            f"guard takes an OpenAI, Anthropic or google-genai client, not {describe(client)}. "
            "For a transformers model or a function, use GuardedVLM."
        )
    guarded: Client = hooks.guard(hooks.unguarded(client), checkpoint)
    return guarded


def unguarded(client: object) -> object:
    """The client without its guard, if it has one, so that nothing is judged twice."""
    hooks = _hooks_for(client)
    return hooks.unguarded(client) if hooks else client


def _hooks_for(client: object) -> Any:
    name = _HOOKS.get(library_of(client) or "")
    return name and import_module(f"mirage_guard.providers.{name}.hook")
