"""One adapter for each provider, and the choice between them."""

from types import ModuleType

from mirage_guard.errors import ArgumentTypeError
from mirage_guard.providers.adapter import Adapter
from mirage_guard.providers.function import FunctionAdapter

_CHOICES = (
    "an OpenAI, Anthropic or google-genai client, a transformers image-text-to-text pipeline, "
    "a (model, processor) tuple, a function (images, prompt) -> str, or an Adapter"
)
_CLIENT_CLASSES = {
    "openai": {"OpenAI", "AsyncOpenAI"},
    "anthropic": {"SyncAPIClient", "AsyncAPIClient"},  # Bedrock and Vertex share nothing closer.
    "google.genai": {"Client", "AsyncClient"},
    "transformers": {"Pipeline", "PreTrainedModel"},
}


def library_of(client: object) -> str | None:
    """The library that a client comes from, told by its ancestors so that none is imported."""
    for ancestor in type(client).__mro__:
        for library, names in _CLIENT_CLASSES.items():
            if ancestor.__name__ in names and f"{ancestor.__module__}.".startswith(f"{library}."):
                return library
    return None


def describe(client: object) -> str:
    if isinstance(client, type):
        return f"the class {client.__name__} itself"
    return "a module" if isinstance(client, ModuleType) else type(client).__name__


def adapter_for(client: object) -> Adapter:
    if isinstance(client, Adapter):
        return client
    is_pair = isinstance(client, tuple) and len(client) == 2
    match library_of(client[0] if isinstance(client, tuple) and is_pair else client):
        case "transformers":
            from mirage_guard.providers.local import TransformersAdapter

            return TransformersAdapter(client)
        case "openai" if not is_pair:
            from mirage_guard.providers.openai.adapter import OpenAIAdapter

            return OpenAIAdapter(client)
        case "anthropic" if not is_pair:
            from mirage_guard.providers.anthropic.adapter import AnthropicAdapter

            return AnthropicAdapter(client)
        case "google.genai" if not is_pair:
            from mirage_guard.providers.google.adapter import GoogleAdapter

            return GoogleAdapter(client)
    if callable(client) and not isinstance(client, type):
        return FunctionAdapter(client)
    raise ArgumentTypeError(f"GuardedVLM takes {_CHOICES}; not {describe(client)}.")
