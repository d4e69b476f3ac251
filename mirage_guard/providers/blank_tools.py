"""Blank images in tool results. The agent goes on, and the model is told that they are blank."""

from __future__ import annotations

from contextlib import suppress
from itertools import takewhile

from mirage_guard.cache import BatchCache
from mirage_guard.conversation import Conversation
from mirage_guard.detector.blank import measure_blankness
from mirage_guard.errors import MirageGuardError
from mirage_guard.images import Picture
from mirage_guard.messages import ImagePart, load_parts
from mirage_guard.verdict import Label, Reason, Verdict

NOTE = "[This image is blank: it shows nothing.]"
VERDICT = Verdict(Label.BLANK, Reason.BLANK_IMAGE, "An image in a tool's result is blank.", 0.0)

# An agent sends all its screenshots again at each step.
_is_blank: BatchCache[bool] = BatchCache(4096)


def find(conversation: Conversation) -> tuple[list[ImagePart], bool]:
    """The blank images of all tool results, and whether the newest results hold one."""
    results = [m for turn in conversation.turns for m in turn.replies if m.role == "tool"]
    parts = [image for message in results for image in message.images if _is_inline_image(image)]
    found = _is_blank.fill({part.key: part for part in parts}, lambda new: [*map(_measure, new)])
    newest = takewhile(lambda message: not message.is_call, conversation.turns[-1].replies[::-1])
    is_new = any(found.get(image.key) for message in newest for image in message.images)
    return [part for part in parts if found[part.key]], is_new


def _is_inline_image(part: ImagePart) -> bool:
    return not part.is_remote and not part.is_document


def _measure(part: ImagePart) -> bool:
    with suppress(MirageGuardError):  # What we can't read is the provider's to reject.
        (image,) = load_parts([part], allow_private_urls=False)
        if isinstance(image, Picture):
            return all(measure_blankness(frame).is_blank for frame in image.frames())
    return False
