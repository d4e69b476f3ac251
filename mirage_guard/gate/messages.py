"""The provider-neutral form that every API's messages are read into, and loading their images."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from mirage_guard.errors import LimitError
from mirage_guard.images import Loaded, Picture, Unseen, UnusableImage, limits, open_url

type Role = Literal["system", "user", "assistant", "tool"]

_DOWNLOADS_AT_ONCE = 8


@dataclass(frozen=True, repr=False)
class ImagePart:
    """An image, PDF or video as a request gives it: inline, by URL, or by a provider's name."""

    part: dict[str, Any]
    url: str | None = None
    base64: str | None = None
    is_document: bool = False
    """A PDF or video. If we can't see it, it is an attachment: a probe would send it twice."""

    @property
    def key(self) -> int:
        return hash(self.url or self.base64 or repr(self.part))

    @property
    def is_remote(self) -> bool:
        start = (self.url or "")[:64].strip().lower()
        return bool(start) and not start.startswith("data:")


@dataclass(frozen=True, repr=False)
class Attachment:
    """A file that is not judged. One of kind "file" may be anything, a PDF or video included."""

    kind: Literal["text", "sound", "file"] = "file"
    text: str = ""


type Content = str | ImagePart | Attachment


@dataclass(frozen=True)
class Message:
    """A model's tool calls count as "tool" messages, like their results."""

    role: Role
    content: Sequence[Content] = field(default=(), repr=False)
    is_call: bool = False

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.content if isinstance(part, str))

    @property
    def images(self) -> list[ImagePart]:
        return [part for part in self.content if isinstance(part, ImagePart)]

    @property
    def attachments(self) -> list[Attachment]:
        return [part for part in self.content if isinstance(part, Attachment)]


def load_parts(parts: Sequence[ImagePart], *, allow_private_urls: bool) -> list[Loaded]:
    """One value a part, in order. Never reads a local file, so the parts may be untrusted."""
    limits.check_image_count(len(parts))
    load = partial(_load, allow_private_urls=allow_private_urls)
    if sum(part.is_remote for part in parts) > 1:
        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE, "mirage_guard") as pool:
            images = list(pool.map(load, parts))
    else:
        images = list(map(load, parts))
    limits.check_image_count(
        sum(i.reader.image_count if isinstance(i, Picture) else 1 for i in images)
    )
    return images


def _load(image: ImagePart, allow_private_urls: bool) -> Loaded:
    url = image.url if image.base64 is None else f"data:;base64,{image.base64}"
    if url is None:
        return Unseen("The image is a file that only the provider can read.", image.part)
    if not url or url.isspace():
        return UnusableImage("The image's URL is empty.", "missing")
    try:
        return open_url(url, allow_private_urls=allow_private_urls)
    except LimitError as error:
        if image.is_document and image.is_remote:
            return Unseen(str(error), image.part)
        raise
    except UnusableImage as error:
        # A site may give us a sign-in page, and the provider the image.
        if error.cause in ("needs_extra", "unsupported") or image.is_remote:
            return Unseen(str(error), image.part)
        return error
