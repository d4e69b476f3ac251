"""`guard(client)`: an SDK's own client, with every request checked before it leaves."""

from typing import Unpack

from mirage_guard.errors import ArgumentTypeError
from mirage_guard.gate.settings import Config, Settings
from mirage_guard.providers.interceptor import Interceptor
from mirage_guard.providers.registry import describe, hook_for


def guard[Client](
    client: Client, require_image: bool = False, **settings: Unpack[Settings]
) -> Client:
    """A guarded copy of an OpenAI, Anthropic or google-genai client; the original is untouched.

    `require_image=True` also refuses a conversation that has no image at all. Guarding a guarded
    client replaces its settings.
    """
    hook = hook_for(client)
    if hook is None:
        raise ArgumentTypeError(
            f"guard takes an OpenAI, Anthropic or google-genai client, not {describe(client)}. "
            "For a transformers model or a function, use GuardedVLM."
        )
    interceptor = Interceptor(Config.of(settings), require_image)
    guarded: Client = hook.guard(hook.unguarded(client), interceptor)
    return guarded
