"""One adapter for each provider, and the choice between them."""

from mirage_guard.adapters.base import Adapter
from mirage_guard.errors import ArgumentTypeError


def adapter_for(client: object) -> Adapter:
    if isinstance(client, Adapter):
        return client
    raise ArgumentTypeError("Pass an Adapter.")
