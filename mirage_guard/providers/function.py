"""A plain function, sync or async: `(images, prompt, **provider_args) -> str`."""

import asyncio
import inspect
import io
import sys
from annotationlib import Format
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from PIL import Image, UnidentifiedImageError

from mirage_guard.answer import Reply
from mirage_guard.errors import ArgumentTypeError, UsageError
from mirage_guard.images import ProviderLimits, limits
from mirage_guard.providers.adapter import Adapter, Call, object_id

IN_PROCESS_LIMITS = ProviderLimits(
    ProviderLimits().media_types | {"image/bmp"}, max_bytes=sys.maxsize, max_side=limits.MAX_SIDE
)
_ASYNC_ONLY = "This function is async: use aask or astream."


def pil_images(call: Call) -> list[Image.Image]:
    """RGB images, each decoded only if it is looked at."""
    images = []
    for file in call.images:
        with suppress(UnidentifiedImageError):  # Only a guard that watches lets one through.
            images.append(Image.open(io.BytesIO(file.data)))
    # Converting also drops the format "BMP", which a function might save in and send on.
    return [i if i.mode == "RGB" and i.format != "BMP" else i.convert("RGB") for i in images]


class FunctionAdapter(Adapter):
    limits = IN_PROCESS_LIMITS

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))

    def complete(self, call: Call) -> Reply:
        result = self._call(call)
        if inspect.iscoroutine(result):  # From a lambda around an async function.
            result.close()
            raise UsageError(_ASYNC_ONLY)
        return _reply(result)

    async def acomplete(self, call: Call) -> Reply:
        result = await asyncio.to_thread(self._call, call)
        return _reply(await result if inspect.isawaitable(result) else result)

    def identity(self, model: str | None, wait: object) -> object:
        return object_id(self.function)

    def check_sync(self) -> None:
        if self.is_async:
            raise UsageError(_ASYNC_ONLY)

    def _call(self, call: Call) -> Any:
        model = {"model": call.model} if call.model and self._takes_model() else {}
        return self.function(pil_images(call), call.prompt, **model, **call.args)

    def _takes_model(self) -> bool:
        signature = inspect.signature(self.function, annotation_format=Format.FORWARDREF)
        parameters = signature.parameters.values()
        return any(p.name == "model" or p.kind is p.VAR_KEYWORD for p in parameters)


def _reply(result: object) -> Reply:
    if not isinstance(result, str | None):
        raise ArgumentTypeError(f"The function must return a str, not {type(result).__name__}.")
    return Reply(result or "")
