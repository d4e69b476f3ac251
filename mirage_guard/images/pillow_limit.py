"""Our pixel limit in place of Pillow's, only while we decode.

Pillow's is lower than ours, and its one setting is process-wide: raising it would weaken the host.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from PIL import Image

from mirage_guard.images.limits import check_size

_is_ours = ContextVar("mirage_guard_is_decoding", default=False)
_pillows_check = Image._decompression_bomb_check


def _check(size: tuple[int, int], **options: bool) -> None:
    if _is_ours.get():
        check_size(*size)
    else:
        _pillows_check(size, **options)


Image._decompression_bomb_check = _check


@contextmanager
def our_pixel_limit() -> Iterator[None]:
    token = _is_ours.set(True)
    try:
        yield
    finally:
        _is_ours.reset(token)
