"""What to judge: a question, the images that it is about, and its context."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from mirage_guard.detector.question import Question
from mirage_guard.images import Loaded

_override: ContextVar[tuple[str | None, str | None]] = ContextVar("judging", default=(None, None))


@dataclass(frozen=True, repr=False)
class Request:
    images: Sequence[Loaded]
    question: Question
    instructions: str = ""
    """The system prompt, which is judged if the question has no subject."""
    just_refused: str = ""
    """The question whose refusal these new images follow. It is judged with `instructions`."""
    retried: str = ""
    """The refused question that this one retries, which is likewise judged in its place."""
    history: str = ""
    """The turns before one that has no image of its own. Only the probe reads them."""
    has_tools: bool = False
    attached_text: str = ""
    """That of any text file beside the images. Only the probe reads it."""
    has_unread_attachment: bool = False
    """Beside the images is a file that we can't read, and that the question may be about."""
    is_tentative: bool = False
    """The text may not be about an image at all, so only a vote can refuse it."""
    is_blank_final: bool = False
    """No blank image is put to the probe, whatever the text says."""
    load_seconds: float = 0.0


@contextmanager
def judging(*, question: str | None = None, expect: str | None = None) -> Iterator[None]:
    """For the calls inside, on this thread or task: what to judge in place of the prompt."""
    checked = Question.of("" if question is None else question, expect=expect)
    token = _override.set((question, checked.expect))
    try:
        yield
    finally:
        _override.reset(token)


def judged_text(prompt: str) -> str:
    question, _ = _override.get()
    return prompt if question is None else question


def as_judged(request: Request, expect: str | None) -> Request:
    """The request under an open `judging` block, or else under the guard's own `expect`."""
    question, inner_expect = _override.get()
    if question is not None:
        request = replace(request, question=Question(question), instructions="", just_refused="")
        expect = None
    expect = (inner_expect or expect or "").strip() or None
    return replace(request, question=replace(request.question, expect=expect))
