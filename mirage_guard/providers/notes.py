"""Bad images that don't stop a request, and the note that tells the model about each."""

from collections.abc import Iterable
from itertools import takewhile

from mirage_guard.concurrency.cache import BatchCache
from mirage_guard.detector.blank import measure_blankness
from mirage_guard.errors import LimitError
from mirage_guard.gate.conversation import Conversation
from mirage_guard.gate.messages import ImagePart, load_parts
from mirage_guard.images import Picture, Unseen, UnusableImage
from mirage_guard.verdict import Label, Reason, Verdict

BLANK_NOTE = "[This image is blank: it shows nothing.]"
BROKEN_NOTE = "[A file was attached here, but it could not be read.]"
REFUSED_NOTE = "[The request that came with this image was refused. Answer only what follows it.]"
BLANK_RESULT = Verdict(
    Label.BLANK, Reason.BLANK_IMAGE, "An image in a tool's result is blank.", 0.0
)

# Each request brings the conversation's images again.
_faults: BatchCache[Reason | None] = BatchCache(4096)


def blank_results(conversation: Conversation) -> tuple[list[ImagePart], bool]:
    """The blank images of all tool results, and whether the newest results hold one."""
    results = [m for turn in conversation.turns for m in turn.replies if m.role == "tool"]
    blanks = _with_fault(Reason.BLANK_IMAGE, (i for message in results for i in message.images))
    newest = takewhile(lambda message: not message.is_call, conversation.turns[-1].replies[::-1])
    return blanks, any(image in blanks for message in newest for image in message.images)


def left_unanswered(conversation: Conversation) -> list[ImagePart]:
    """The images of refused turns that the model would take for part of the next turn.

    A note goes beside every copy of an image, so one that is also in another turn gets none.
    """
    turns = conversation.turns
    others = {image.key for turn in turns if not turn.lacks_refusal for image in turn.images}
    return [image for turn in turns for image in turn.images if image.key not in others]


def broken_files(parts: Iterable[ImagePart]) -> list[ImagePart]:
    """A provider rejects any request with one of these, so one in the history ends the chat."""
    return _with_fault(Reason.UNREADABLE_IMAGE, parts)


def _with_fault(fault: Reason, parts: Iterable[ImagePart]) -> list[ImagePart]:
    inline = [part for part in parts if not part.is_remote]
    found = _faults.fill({part.key: part for part in inline}, lambda new: [*map(_fault, new)])
    return [part for part in inline if found[part.key] is fault]


def _fault(part: ImagePart) -> Reason | None:
    try:
        (image,) = load_parts([part], allow_private_urls=False)
        if not isinstance(image, Picture):
            return None if isinstance(image, Unseen) else Reason.UNREADABLE_IMAGE
        if part.is_document:
            return None
        is_blank = all(measure_blankness(frame).is_blank for frame in image.frames())
    except UnusableImage:
        return Reason.UNREADABLE_IMAGE
    except LimitError:
        return None
    return Reason.BLANK_IMAGE if is_blank else None
