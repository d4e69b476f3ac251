"""What each API's wire format must tell us, and helpers for reading its JSON."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from mirage_guard.answer import Reply
from mirage_guard.gate.delivery import bytes_in
from mirage_guard.gate.messages import Message
from mirage_guard.images import ImageFile
from mirage_guard.verdict import Usage

type Json = dict[str, Any]

PROBE_SECONDS = 30.0
PROBE_TOKENS = 1024  # The reply is one line, but a reasoning model thinks first.

_IMAGE_TYPES = ("image", "image_url", "image_file", "input_image")
# These fields may hold `"type": "image"` without holding an image.
_NOT_CONTENT = ("metadata", "labels", "attributes", "response_format")
# Compatible servers add fields of their own, so these go by a word in the field's name.
_EFFECTS = re.compile(
    r"conversation|thread|session|chat_id|^store$|background|container|mcp|search|plugin"
    r"|data_sources|cached_?[cC]ontent|^prompt$"  # The last two may bring tools.
)
# A refusal's id ends in that of the last real response, since the server knows only that one.
_OUR_ID = re.compile(r"[a-z]*_mirageguard[0-9a-f]{24}(.*)")


class WireFormat(ABC):
    """Readers never raise on a malformed body: rejecting those is the provider's job."""

    routing_fields: ClassVar[tuple[str, ...]] = ()
    """Fields that say who asks, who pays, or where data may go. A probe repeats them."""

    @abstractmethod
    def read(self, body: Json) -> Iterator[Message]:
        """A request's conversation, system prompt included."""

    @abstractmethod
    def offers_tools(self, body: Json) -> bool:
        """Whether the model may choose to call a tool. One forced tool is only an output format."""

    @abstractmethod
    def is_hosted(self, tool: Json) -> bool:
        """Whether the provider may run the tool itself."""

    @abstractmethod
    def image_part(self, image: ImageFile) -> Json: ...

    @abstractmethod
    def user_turn(self, image_parts: list[Json], prompt: str) -> Json:
        """The fields of a request that hold one user turn."""

    @abstractmethod
    def probe_settings(
        self, model: str | None, address: str, body: Mapping[str, Any], *, is_plain: bool
    ) -> Json:
        """A probe's fields besides its turn. `body` is the caller's own request.

        Unless `is_plain`, they ask for the least thinking and for a reply that fits `VOTE_SCHEMA`.
        """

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

    def draws(self, body: Json, model: str) -> bool:
        """Whether the call makes or edits an image, and so asks no question."""
        return False

    def only_prepares(self, body: Json) -> bool:
        """Whether the call compacts or caches the conversation, and so gets no answer."""
        return False

    def tools(self, body: Json) -> list[Json]:
        """All that the request declares. A generator reads as one empty tool."""
        return dicts(body.get("tools") or None)

    def has_lone_function(self, body: Json) -> bool:
        """Whether the only tool is one function, so that requiring any tool forces that one."""
        tools = self.tools(body)
        return len(tools) == 1 and not self.is_hosted(tools[0])

    def has_effects(self, body: Json) -> bool:
        """Whether the provider may run a tool of its own for this request, or add to a history."""
        names = (name for name, value in body.items() if value or value == {})
        tools = self.tools(body)
        return any(map(_EFFECTS.search, names)) or any(not t or self.is_hosted(t) for t in tools)

    def delta(self, event: Json) -> str:
        """The text that one event of a stream adds to the answer."""
        return self.text(event)

    def event_usage(self, event: object) -> Usage | None:
        """What one event of a stream counts: by itself, or in the response that it holds."""
        fields = as_dict(event)
        return self.usage(as_dict(fields.get("response") or fields.get("message")) or fields)

    def text_part(self, text: str) -> Json:
        return {"type": "text", "text": text}

    def question(self, images: Iterable[ImageFile | Json], prompt: str) -> Json:
        parts = [self.image_part(i) if isinstance(i, ImageFile) else i for i in images]
        return self.user_turn(parts, prompt)

    def reply(self, response: object) -> Reply:
        fields = as_dict(response)
        return Reply(self.text(fields), response, self.usage(fields))

    def routing(self, body: Mapping[str, Any]) -> Json:
        return {name: body[name] for name in self.routing_fields if name in body}

    def text_bytes(self, body: Json) -> int:
        """About how much text the model is sent, with four tokens' worth for each message."""
        texts = [f"{message.text}{' ' * 16}" for message in self.read(body)]
        texts += [f"{name}: {value}" for name, value in leaves(body.get("tools") or [])]
        return bytes_in("".join(texts))

    def with_notes(self, body: Json, images: list[Json], note: str, *, keep: bool = True) -> Json:
        """A copy of a body with `note` after each of those image parts, or else in its place."""
        turns = self.user_turn([], "").keys() & body.keys()
        return body | {name: self._noted(body[name], images, note, keep) for name in turns}

    def _noted(self, value: Any, images: list[Json], note: str, keep: bool) -> Any:
        if not isinstance(value, list | tuple):
            fields = as_dict(value).items()
            return {k: self._noted(v, images, note, keep) for k, v in fields} or value
        items = []
        for item in value:
            if as_dict(item) in images:
                items += [item] * keep + [self.text_part(note)]
            else:
                items += self.noted_result(item, images, note) or [
                    self._noted(item, images, note, keep)
                ]
        return items

    def noted_result(self, item: object, images: list[Json], note: str) -> list[Json]:
        """What replaces a tool's result that has one of `images` but no room for a text part."""
        return []

    def after_refusal(self, body: Json) -> Json:
        """`body` itself, unless one of our refusals in its history would make the provider fail."""
        return body

    # The rest is for APIs whose server can hold the history.

    def has_stored_history(self, body: Json) -> bool:
        return False

    def previous_id(self, body: Json) -> str:
        """The response that this request continues from."""
        return ""

    def conversation_id(self, body: Json) -> str:
        return ""

    def refused_turn(self, body: Json, text: str) -> Json | None:
        """The fields that the server would have stored, had it replied to `body` with `text`."""
        return None

    def with_history(self, body: Json, refused: Json | None, previous_id: str) -> Json:
        """`body` after a `refused_turn`, continuing from `previous_id`. None is a lost turn."""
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
    return Usage(token_count(counted, input_name), token_count(counted, *output_names))


def token_count(counts: Json, *names: str) -> int:
    """Their sum. Compatible servers send other things too, and those are no count."""
    return sum(
        int(n) for n in map(counts.get, names) if isinstance(n, int | float) and 0 < n < 1e12
    )


def leaves(
    value: object, name: str = "", *, without: Container[str] = ()
) -> Iterator[tuple[str, object]]:
    """Every plain value in a body, with the name of the field that holds it."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item, name, without=without)
    elif fields := as_dict(value):
        for inner_name, item in fields.items():
            if inner_name not in without:
                yield from leaves(item, inner_name, without=without)
    else:
        yield name, value


def carries_image(body: object) -> bool:
    """Whether a body in a format that we don't read has any provider's image part."""
    return any(
        value in _IMAGE_TYPES if name == "type" else as_text(value).startswith("image/")
        for name, value in leaves(body, without=_NOT_CONTENT)
        if name in ("type", "mimeType", "mime_type")
    )


def new_id(prefix: str) -> str:
    return f"{prefix}mirageguard{secrets.token_hex(12)}"


def parent_of_refusal(id: str) -> str | None:
    """None unless the id is one of ours. Empty if no real response came before that refusal."""
    ours = _OUR_ID.fullmatch(id)
    return ours and ours[1]
