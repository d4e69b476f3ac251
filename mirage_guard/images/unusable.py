"""The error for an image that can't be had or read."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from PIL import Image

from mirage_guard.errors import LimitError, MirageGuardError, MissingExtraError

type Cause = Literal[
    "missing", "undecodable", "unsupported", "needs_extra", "unfetchable", "unseen"
]


class UnusableImage(MirageGuardError):
    """There is no image to check. The message is one sentence that is safe to log."""

    def __init__(self, message: str, cause: Cause) -> None:
        super().__init__(message, cause)
        self.cause: Cause = cause

    def __str__(self) -> str:
        return str(self.args[0])


class Unseen(UnusableImage):
    """An image whose pixels only the provider can have. `part` is how the request names it."""

    def __init__(self, message: str, part: dict[str, Any]) -> None:
        super().__init__(message, "unseen")
        self.part = part


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Turn whatever a decoder raises into one of our errors."""
    try:
        yield
    except Image.DecompressionBombError, Image.DecompressionBombWarning:
        raise LimitError(
            f"The {kind} image has more pixels than PIL.Image.MAX_IMAGE_PIXELS allows."
        ) from None
    except MissingExtraError as error:
        raise UnusableImage(f"The file is a {_noun(kind)}. {error}", "needs_extra") from None
    except MirageGuardError, MemoryError:
        raise
    except Exception:  # Decoders raise a dozen types, and their messages can quote the file.
        # Pillow reads only some layouts of these, and fails on the others as it does on damage.
        other = ", or is of a kind that we don't read" if kind in ("TIFF", "PSD") else ""
        message = f"The {_noun(kind)} is damaged or cut short{other}."
        raise UnusableImage(message, "undecodable") from None


def _noun(kind: str) -> str:
    return kind if kind in ("PDF", "video") else f"{kind} image"
