"""What every wire format must tell us, and the provider-neutral form that it is read into."""

from __future__ import annotations

import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, TypeAlias

from mirage_guard.images import ImageFile
from mirage_guard.verdict import Usage

Json: TypeAlias = dict[str, Any]
Role: TypeAlias = Literal["system", "user", "assistant", "tool"]

PROBE_SECONDS = 30.0
PROBE_TOKENS = 1024  # The reply is one line, but a reasoning model thinks first.

_IMAGE_TYPES = ("image", "image_url", "image_file", "input_image")


@dataclass(frozen=True, repr=False)
class ImagePart:
    """An image as a request gives it: inline, by URL, or by a name only the provider knows."""

    part: Json
    url: str | None = None
    base64: str | None = None


class Attachment:
    """A document, audio or video."""


Content: TypeAlias = str | ImagePart | Attachment


@dataclass(frozen=True)
class Message:
    """A model's tool calls count as "tool" messages, like their results."""

    role: Role
    content: Sequence[Content] = field(default=(), repr=False)

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.content if isinstance(part, str))

    @property
    def images(self) -> list[ImagePart]:
        return [part for part in self.content if isinstance(part, ImagePart)]

    @property
    def has_attachment(self) -> bool:
        return any(isinstance(part, Attachment) for part in self.content)


class Dialect(ABC):
    """Readers take malformed bodies in their stride: rejecting those is the provider's job."""

    routing_fields: ClassVar[tuple[str, ...]] = ()
    """Fields that say who is asking, or where data may go. A probe repeats them."""
    history_fields: ClassVar[tuple[str, ...]] = ()
    """Fields that bring in earlier content, which only the provider holds."""

    @abstractmethod
    def read(self, body: Json) -> Iterator[Message]:
        """A request's conversation, system prompt included."""

    @abstractmethod
    def image_part(self, image: ImageFile) -> Json: ...

    @abstractmethod
    def user_turn(self, image_parts: list[Json], prompt: str) -> Json:
        """The fields of a request that hold one user turn."""

    @abstractmethod
    def probe_settings(self, model: str | None, host: str) -> Json: ...

    @abstractmethod
    def text(self, response: Json) -> str:
        """The answer in a response, without the model's thinking. Empty if there is none."""

    @abstractmethod
    def usage(self, response: Json) -> Usage | None: ...

    @abstractmethod
    def refusal(self, body: Json, text: str) -> Json:
        """The response that refuses `body`, in the form that its caller expects."""

    @abstractmethod
    def events(self, body: Json, refusal: Json) -> list[Json]:
        """A refusal as the events of a stream."""

    def question(self, images: Iterable[ImageFile | Json], prompt: str) -> Json:
        parts = [self.image_part(i) if isinstance(i, ImageFile) else i for i in images]
        return self.user_turn(parts, prompt)

    def routing(self, body: Mapping[str, Any]) -> Json:
        return {name: body[name] for name in self.routing_fields if name in body}

    def after_refusal(self, body: Json) -> Json:
        """`body` itself, unless one of our refusals in its history would make the provider fail."""
        return body


def as_dict(value: object) -> Json:
    """Callers put the SDKs' own response objects back into their requests."""
    if isinstance(value, dict):
        return value
    if isinstance(value, Mapping):
        return dict(value)
    dump = getattr(value, "model_dump", None)
    return dump(exclude_none=True, by_alias=True, warnings=False) if dump else {}


def as_list(value: object) -> Sequence[Any]:
    """A lone string or object stands for a list of one, as it does on the wire."""
    if isinstance(value, list | tuple):
        return value
    return () if value is None else (value,)


def dicts(value: object) -> list[Json]:
    return [as_dict(item) for item in as_list(value)]


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def token_usage(counts: object, input_name: str, *output_names: str) -> Usage | None:
    if not (counted := as_dict(counts)):
        return None
    return Usage(counted.get(input_name) or 0, sum(counted.get(n) or 0 for n in output_names))


def leaves(value: object, name: str = "") -> Iterator[tuple[str, object]]:
    """Every plain value in a body, with the name of the field that holds it."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item, name)
    elif fields := as_dict(value):
        for inner_name, item in fields.items():
            yield from leaves(item, inner_name)
    else:
        yield name, value


def carries_image(body: object) -> bool:
    """Whether a body in a format that we don't read has any provider's image part."""
    return any(
        value in _IMAGE_TYPES if name == "type" else as_text(value).startswith("image/")
        for name, value in leaves(body)
        if name in ("type", "mimeType", "mime_type")
    )


def new_id(prefix: str) -> str:
    return f"{prefix}mirageguard{secrets.token_hex(12)}"
