"""What gets judged in a conversation."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NoReturn

from mirage_guard import policy
from mirage_guard.gate import Gate, Request, Unseen
from mirage_guard.images import Picture, UnusableImage, limits, open_url
from mirage_guard.providers.wire import ImagePart, Message
from mirage_guard.verdict import REFUSAL, Verdict

_DOWNLOADS_AT_ONCE = 8
_TOOL_OUTPUT = re.compile(r"<(\w+:)?tool_result .*tool_result>", re.DOTALL)


@dataclass
class _Exchange:
    """A run of user messages, and all that the model and its tools did about it."""

    asked: list[Message] = field(default_factory=list)
    replies: list[Message] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join(filter(None, (message.text.strip() for message in self.asked)))

    @property
    def images(self) -> list[ImagePart]:
        return [image for message in self.asked for image in message.images]

    def ended_in(self, refusal: str) -> bool:
        # Empty is how a structured refusal comes back.
        last = self.replies[-1]
        return last.role == "assistant" and last.text.strip() in ("", refusal.strip(), REFUSAL)


class Conversation:
    def __init__(self, messages: Iterable[Message]) -> None:
        self._messages = list(messages)
        self._exchanges = [_Exchange()]
        for message in self._messages:
            if self._is_tool_output(message):
                self._exchanges[-1].replies.append(replace(message, role="tool"))
            elif message.role == "user":
                if self._exchanges[-1].replies:
                    self._exchanges.append(_Exchange())
                self._exchanges[-1].asked.append(message)
            elif message.role != "system":
                self._exchanges[-1].replies.append(message)

    @property
    def has_image(self) -> bool:
        return any(message.images for message in self._messages)

    @property
    def is_under_way(self) -> bool:
        """Whether the newest turn has been answered in part, as in a loop of tool calls."""
        return bool(self._exchanges[-1].replies)

    def newest_turn(self, gate: Gate, why_it_needs_an_image: str | None) -> Request | Verdict:
        """What to judge, or the verdict on a turn that passes unchecked."""
        *earlier, newest = self._exchanges
        if any(message.has_attachment for message in newest.asked) and (
            newest.images or not why_it_needs_an_image
        ):
            return policy.unchecked(
                "The turn has a document, audio or video that the question may be about, "
                "so it was not checked."
            )
        if any(message.images or message.has_attachment for message in newest.replies):
            return policy.unchecked("Images and documents in tool results are not checked.")
        if newest.images:
            return self._request(newest, gate)
        for exchange in reversed(earlier):
            if not exchange.ended_in(gate.refusal):
                break
            if exchange.images:
                refused = self._request(exchange, gate)
                if not newest.text:
                    return refused
                return replace(
                    refused, question=newest.text, borrowed_question=False, follows=refused
                )
        if why_it_needs_an_image:
            return Request(partial(_no_image, why_it_needs_an_image), "")
        return policy.unchecked("The turn has no image, so it was not checked.")

    def _is_tool_output(self, message: Message) -> bool:
        """Where a tool's result can't hold an image, pydantic-ai sends it as a user's, in tags."""
        replies = self._exchanges[-1].replies
        if message.role != "user" or not replies or replies[-1].role != "tool":
            return False
        return _TOOL_OUTPUT.fullmatch(message.text) is not None

    def _request(self, exchange: _Exchange, gate: Gate) -> Request:
        open_images = cache(partial(_open_all, exchange.images, gate.local.allow_private_urls))
        if text := exchange.text:
            return Request(open_images, text)
        system = "\n".join(message.text for message in self._messages if message.role == "system")
        return Request(open_images, system.strip(), borrowed_question=True)


def _no_image(why: str) -> NoReturn:
    raise UnusableImage(why, "missing")


def _open_all(parts: Sequence[ImagePart], allow_private_urls: bool) -> list[Picture | Unseen]:
    limits.check_image_count(len(parts))
    open_one = partial(_open, allow_private_urls=allow_private_urls)
    if sum(map(_is_remote, parts)) > 1:
        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE, "mirage_guard") as pool:
            images = list(pool.map(open_one, parts))
    else:
        images = list(map(open_one, parts))
    limits.check_image_count(sum(i.frame_count if isinstance(i, Picture) else 1 for i in images))
    return images


def _is_remote(image: ImagePart) -> bool:
    start = (image.url or "")[:64].strip().lower()
    return bool(start) and not start.startswith("data:")


def _open(image: ImagePart, allow_private_urls: bool) -> Picture | Unseen:
    url = image.url if image.base64 is None else f"data:;base64,{image.base64}"
    if url is None:
        return Unseen(image.part, "The image is a file that only the provider can read.")
    if not url or url.isspace():
        _no_image("The image's URL is empty.")
    try:
        return open_url(url, allow_private_urls=allow_private_urls)
    except UnusableImage as error:
        # A site may give us a sign-in page, and the provider the image.
        if error.cause == "needs_extra" or _is_remote(image):
            return Unseen(image.part, str(error))
        raise
