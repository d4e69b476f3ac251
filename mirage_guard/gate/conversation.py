"""What gets judged in a conversation, whichever API carries it."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from mirage_guard import policy
from mirage_guard.detector.question import Question
from mirage_guard.gate.assess import is_wordless
from mirage_guard.gate.messages import Attachment, ImagePart, Message, load_parts
from mirage_guard.gate.probe import clip
from mirage_guard.gate.request import Request, judged_text
from mirage_guard.gate.settings import Config
from mirage_guard.images import Unseen, UnusableImage
from mirage_guard.verdict import REFUSAL, Verdict

type WasRefused = Callable[[int], bool | None]
"""Takes a `Conversation.key`, and gives None for a turn that this guard has not seen."""

_TOOL_OUTPUT = re.compile(r"<(\w+:)?tool_result .*tool_result>", re.DOTALL)
# How instructor and pydantic-ai begin the user message that follows a reply they can't parse.
_REASK = re.compile(
    r"Validation Error(s|\(s\))? (found:|due to no tool)|Correct your JSON ONLY RESPONSE"
    r"|Validation feedback:\n|Your previous response failed the application's validation"
)
_MAX_TEXT = 200_000  # Characters kept of a text that no image came with.
_MAX_RETRIES = 8
_ONLY_ATTACHMENTS = policy.unchecked(
    "The turn has only text files, audio, or a document or video that the guard can't see."
)


@dataclass
class Turn:
    """A run of user messages, and all that the model and its tools did about it."""

    asked: list[Message] = field(default_factory=list)
    replies: list[Message] = field(default_factory=list)
    lacks_refusal: bool = False
    """We refused it, but the history does not say so."""

    @property
    def text(self) -> str:
        return "\n".join(filter(None, (message.text.strip() for message in self.asked)))

    @property
    def images(self) -> list[ImagePart]:
        return [image for message in self.asked for image in message.images]

    @property
    def attachments(self) -> list[Attachment]:
        return [attachment for message in self.asked for attachment in message.attachments]

    @property
    def answer(self) -> str | None:
        """Google's chats keep each chunk of a stream as a message, and the last is often empty."""
        last = list(takewhile(lambda message: message.role == "assistant", self.replies[::-1]))
        return "".join(message.text for message in last[::-1]).strip() if last else None


class Conversation:
    """`lost_refusal` is true if it continues from a refused turn that we no longer hold."""

    def __init__(
        self,
        messages: Iterable[Message],
        *,
        has_tools: bool = False,
        has_stored_history: bool = False,
        lost_refusal: bool = False,
        was_refused: WasRefused = lambda key: None,
    ) -> None:
        self.messages, self._was_refused = list(messages), was_refused
        self.has_stored_history, self.lost_refusal = has_stored_history, lost_refusal
        self.turns = [Turn()]
        for message in self.messages:
            if self._is_tool_output(message) or self._is_reask(message):
                self.turns[-1].replies.append(replace(message, role="tool"))
            elif message.role == "user":
                self._end_if_refused()
                if self.turns[-1].replies:
                    self.turns.append(Turn())
                self.turns[-1].asked.append(message)
            elif message.role != "system":
                self.turns[-1].replies.append(message)
        # The last step of a tool loop often leaves the tools out, to get an answer.
        self.has_tools = has_tools or any(message.is_call for message in self.turns[-1].replies)

    @property
    def has_image(self) -> bool:
        return any(message.images for message in self.messages)

    @property
    def is_under_way(self) -> bool:
        """Whether the newest turn has been answered in part, as in a loop of tool calls."""
        return bool(self.turns[-1].replies)

    def key(self, count: int) -> int:
        """Identifies what the user had sent by the end of the first `count` turns."""
        return hash(tuple((t.text, *(i.key for i in t.images)) for t in self.turns[:count]))

    def newest_turn(self, config: Config, require_image: bool) -> Request | Verdict:
        """What to judge, or the verdict on a turn that passes unchecked."""
        newest = self.turns[-1]
        if any(message.images or message.attachments for message in newest.replies):
            return policy.unchecked("Images and documents in tool results are not judged.")
        if newest.images:
            own = self._request(newest.images, Question.of(newest.text), config)
            own = replace(own, just_refused=self._just_refused(config))
            return _with_attachments(own, newest.attachments)
        has_file = any(a.kind == "file" for message in self.messages for a in message.attachments)
        lacks_image = require_image and not (self.has_image or has_file or self.has_stored_history)
        if newest.attachments and not lacks_image:
            return _ONLY_ATTACHMENTS
        if lacks_image:
            return Request(
                [UnusableImage("The conversation has no image.", "missing")], Question("")
            )
        request = self._retry(config) or self._about_an_image(config)
        if request is None:
            return policy.unchecked("The turn is not about an image, so it was not checked.")
        return _with_attachments(request, [])

    def _end_if_refused(self) -> None:
        """Where a refusal is raised, applications often keep the user's message with no reply."""
        turn, count = self.turns[-1], len(self.turns)
        may_be_refused = turn.images or (count > 1 and self.turns[-2].lacks_refusal)
        if not turn.replies and may_be_refused and self._was_refused(self.key(count)):
            turn.replies.append(Message("assistant", [REFUSAL]))
            turn.lacks_refusal = True

    def _is_refused(self, count: int, config: Config) -> bool | None:
        """Whether the last of the first `count` turns was refused, or None if we can't tell."""
        # Empty is how a structured refusal comes back.
        refusals = {"", REFUSAL, config.refusal.strip() if isinstance(config.refusal, str) else ""}
        if self.turns[count - 1].answer in refusals:
            return True
        return self._was_refused(self.key(count)) if self.has_image else None

    def _just_refused(self, config: Config) -> str:
        """The text just refused, which the model may answer from the newest images.

        It is empty if they come with a plain question of their own.
        """
        count = len(self.turns) - 1
        if not (count and self._is_refused(count, config)):
            return ""
        has_words = not is_wordless(Question(self._text))
        if has_words and config.detector.intent(self._text).asks_content:
            return ""
        return clip(self.turns[-2].text, _MAX_TEXT)

    def _retry(self, config: Config) -> Request | None:
        """The newest turn, if it retries a refused one or still asks about its image.

        The application may have reworded our refusal, or have got it from another process. Where
        we can't tell, the earlier images are judged again, and pass if they passed before.
        """
        detector = config.detector
        if len(self.turns) == 1 and not self.lost_refusal:
            return None
        intent = detector.intent(self._text)
        if self._text and not intent.may_retry:
            return None
        is_sure = intent.retries or not self._text
        for count in range(len(self.turns) - 1, 0, -1)[:_MAX_RETRIES]:
            turn = self.turns[count - 1]
            refused = self._is_refused(count, config)
            if refused is False or turn.answer is None or (intent.needs_refusal and not refused):
                return None
            if turn.attachments and not refused:
                return None  # The answer may have come from those.
            if turn.images:
                request = self._follow_up(turn.images, count - 1, config, is_sure)
                return replace(request, retried=turn.text)
            earlier = detector.intent(turn.text)
            if earlier.may_need_image and self._has_no_source():
                request = self._follow_up([], count - 1, config, is_sure and earlier.needs_image)
                return replace(request, retried=turn.text)
            if not (refused or earlier.retries):
                return None
        return self._follow_up([], 0, config, is_sure) if self.lost_refusal else None

    def _about_an_image(self, config: Config) -> Request | None:
        """The newest turn, if it asks about an image that no tool or stored turn could supply."""
        if self.has_tools or not self._text:
            return None
        images: list[ImagePart] = []
        for turn in reversed(self.turns):
            others = [*turn.asked, *turn.replies]
            if any(m.attachments for m in others) or any(m.images for m in turn.replies):
                return None
            if images := turn.images:
                break
        if not (images or self._has_no_source()):
            return None
        intent = config.detector.intent(self._text)
        if not intent.may_need_image:
            return None
        return self._follow_up(images, max(0, len(self.turns) - 3), config, intent.needs_image)

    def _has_no_source(self) -> bool:
        """Whether nothing in or behind the conversation could be the image that it speaks of."""
        has_media = any(message.images or message.attachments for message in self.messages)
        return not (has_media or self.has_tools or self.has_stored_history)

    def _follow_up(
        self, images: Sequence[ImagePart], first: int, config: Config, is_sure: bool
    ) -> Request:
        """`first` is the turn from which the probe is shown the history."""
        history = "\n".join(
            f"User: {turn.text}\nAssistant: {turn.answer or ''}" for turn in self.turns[first:-1]
        )
        request = self._request(images, Question(clip(self._text, _MAX_TEXT)), config)
        return replace(request, history=history, is_tentative=not is_sure)

    def _request(self, parts: Sequence[ImagePart], question: Question, config: Config) -> Request:
        started = time.perf_counter()
        loaded = load_parts(parts, allow_private_urls=config.detector.allow_private_urls)
        images = [
            image
            for image, part in zip(loaded, parts, strict=True)
            if not (part.is_document and isinstance(image, Unseen))
        ]
        system = "\n".join(message.text for message in self.messages if message.role == "system")
        return Request(
            images,
            question,
            clip(system.strip(), _MAX_TEXT),
            has_tools=self.has_tools,
            has_unread_attachment=len(images) < len(parts),
            load_seconds=time.perf_counter() - started,
        )

    @property
    def _text(self) -> str:
        return judged_text(self.turns[-1].text)

    def _is_tool_output(self, message: Message) -> bool:
        """Where a tool's result can't hold an image, pydantic-ai sends it as a user's, in tags."""
        replies = self.turns[-1].replies
        if message.role != "user" or not replies or replies[-1].role != "tool":
            return False
        return _TOOL_OUTPUT.fullmatch(message.text) is not None

    def _is_reask(self, message: Message) -> bool:
        """A refusal fits no schema, so a framework asks again. That is still the user's turn."""
        is_text = message.role == "user" and not (message.images or message.attachments)
        return bool(is_text and self.turns[-1].asked and _REASK.match(message.text))


def _with_attachments(request: Request, attachments: Sequence[Attachment]) -> Request | Verdict:
    if request.has_unread_attachment and not request.images:
        return _ONLY_ATTACHMENTS
    is_unread = request.has_unread_attachment or any(a.kind != "text" for a in attachments)
    text = "\n".join(attachment.text for attachment in attachments).strip()
    return replace(request, attached_text=text, has_unread_attachment=is_unread)
