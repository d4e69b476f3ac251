"""Which provider a client belongs to. A new provider is one folder, and one line in `PROVIDERS`."""

from importlib import import_module
from types import ModuleType
from typing import Any

from mirage_guard.errors import ArgumentTypeError
from mirage_guard.providers.adapter import Adapter
from mirage_guard.providers.function import FunctionAdapter

# Each folder, with its SDK's module and the classes that every client of that SDK descends from.
# A folder has `adapter.ADAPTER`, and `hook.guard` and `hook.unguarded`.
PROVIDERS = {
    "openai": ("openai", {"OpenAI", "AsyncOpenAI"}),
    "anthropic": ("anthropic", {"SyncAPIClient", "AsyncAPIClient"}),
    "google": ("google.genai", {"Client", "AsyncClient"}),
}
_CHOICES = (
    "an OpenAI, Anthropic or google-genai client, a transformers image-text-to-text pipeline, "
    "a (model, processor) tuple, a function (images, prompt) -> str, or an Adapter"
)


def adapter_for(client: object) -> Adapter:
    """A guarded client is taken without its guard, so that nothing is judged twice."""
    if isinstance(client, Adapter):
        return client
    if hook := hook_for(client):
        adapter: Adapter = _part(client, "adapter").ADAPTER(hook.unguarded(client))
        return adapter
    model = client[0] if isinstance(client, tuple) and len(client) == 2 else client
    if _descends_from(model, "transformers", {"Pipeline", "PreTrainedModel"}):
        from mirage_guard.providers.local import TransformersAdapter

        return TransformersAdapter(client)
    if callable(client) and not isinstance(client, type):
        return FunctionAdapter(client)
    raise ArgumentTypeError(f"GuardedVLM takes {_CHOICES}; not {describe(client)}.")


def hook_for(client: object) -> Any:
    """The `hook` module of the client's provider, or None."""
    return _part(client, "hook")


def describe(client: object) -> str:
    if isinstance(client, type):
        return f"the class {client.__name__} itself"
    return "a module" if isinstance(client, ModuleType) else type(client).__name__


def _part(client: object, name: str) -> Any:
    for folder, (sdk, classes) in PROVIDERS.items():
        if _descends_from(client, sdk, classes):
            return import_module(f"{__package__}.{folder}.{name}")
    return None


def _descends_from(client: object, library: str, classes: set[str]) -> bool:
    """Told by names, so that no SDK is imported."""
    return any(
        ancestor.__name__ in classes and f"{ancestor.__module__}.".startswith(f"{library}.")
        for ancestor in type(client).__mro__
    )
