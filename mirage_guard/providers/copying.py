"""Copies an OpenAI or Anthropic client, also one of an application's own subclass.

The SDKs' `copy` calls the class's constructor with the SDK's arguments. A subclass may reject
those, or fall back on its defaults for its own.
"""

import gc
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from mirage_guard.errors import UnguardableError

_SDKS = ("openai", "anthropic")
_DEPTH = 5  # Enough for a method of a helper that keeps one of the client's resources.


def copy_client(client: Any, *, is_for_guard: bool = False) -> Any:
    """A client with the same state and connections, whose resources send through itself.

    With `is_for_guard`, it keeps no attribute that could send through the original.
    """
    cls = type(client)
    if _is_from_sdk(cls):
        return cls.copy(client)
    # Patched methods and cached resources are left out: they would send through the original.
    state = {
        name: value
        for name, value in vars(client).items()
        if not hasattr(getattr(cls, name, None), "__get__")
        and not (is_for_guard and _holds(value, client))
    }
    copy = None
    with suppress(Exception):
        copy = cls.copy(client)
    if copy is None:
        copy = _without_constructor(client, state, is_for_guard)
    for name, value in state.items():  # What the copy has bound to itself stays.
        if not _holds(vars(copy).get(name), copy):
            vars(copy)[name] = value
    return copy


def _without_constructor(client: Any, state: dict[str, Any], is_for_guard: bool) -> Any:
    """Runs the SDK's `copy` on a subclass whose constructor is the SDK's own."""
    cls, fields = type(client), vars(client)
    sdk_class: Any = next(filter(_is_from_sdk, cls.__mro__))
    resources = {name: type(value) for name, value in fields.items() if _is_resource(value)}

    def construct(self: Any, **options: Any) -> None:
        vars(self).update(state)
        sdk_class.__init__(self, **options)
        vars(self).update({name: resource(self) for name, resource in resources.items()})

    # It borrows the connections, so it must not close them when it is collected.
    members = {"__init__": construct, "__del__": lambda self: None, "copy": sdk_class.copy}
    template: Any = object.__new__(type(cls.__name__, (cls,), members))
    vars(template).update(fields)
    copy = sdk_class.copy(template)
    for name, value in fields.items():
        is_lost = name not in vars(copy) and not _is_from_sdk(type(value))
        if is_for_guard and is_lost and _holds(value, client):
            raise UnguardableError(
                f"{cls.__name__}.{name} would send through the unguarded client. Make it a "
                "property, or let the constructor take the SDK's arguments, as with_options needs."
            )
    return copy


def _is_from_sdk(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in _SDKS


def _is_resource(value: object) -> bool:
    return any(_is_from_sdk(c) and c.__name__.endswith("APIResource") for c in type(value).__mro__)


def _holds(value: object, client: object, depth: int = _DEPTH) -> bool:
    """Whether `value` refers to `client`, other than through a module's globals."""
    if value is client:
        return True
    if not depth or isinstance(value, type | ModuleType):
        return False
    inner = value.__closure__ if isinstance(value, FunctionType) else gc.get_referents(value)
    return any(_holds(item, client, depth - 1) for item in inner or ())
