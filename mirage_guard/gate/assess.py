"""The local stages over a whole request: the detector's verdict, and any reason to doubt it."""

import re
from collections.abc import Callable
from dataclasses import replace

from mirage_guard.detector.detector import Detector
from mirage_guard.detector.question import Question
from mirage_guard.gate.request import Request
from mirage_guard.images import Picture, Unseen
from mirage_guard.images.sources import MEDIA_SUFFIX
from mirage_guard.policy import Assessment, Doubt
from mirage_guard.verdict import Label, Reason, Verdict

_VAGUE_BELOW = 0.7
# Uploaders put the file's name where the user typed nothing.
_FILE_NAMES = re.compile(
    r"(\W*+(?:[\w()./\\:-]{1,200} ){0,5}[\w()./\\:-]{1,200}" + MEDIA_SUFFIX + r"\b){1,9}\W*",
    re.IGNORECASE,
)


class Assessor:
    """Takes one request through both looks. The second goes on from what the first found."""

    def __init__(self, request: Request, detector: Detector) -> None:
        self.request, self.detector = request, detector
        self._first: dict[Question, Assessment] = {}

    @property
    def is_unfinished(self) -> bool:
        return any(local.unfinished for local in self._first.values())

    def first_look(self) -> Assessment:
        return self._assess(self._first_look_at)

    def second_look(self) -> Assessment:
        return self._assess(
            lambda asked: self.detector.second_look([self._first_look_at(asked)])[0]
        )

    def _first_look_at(self, question: Question) -> Assessment:
        if question not in self._first:
            (self._first[question],) = self.detector.first_look([(self.request.images, question)])
        return self._first[question]

    def _assess(self, judge: Callable[[Question], Assessment]) -> Assessment:
        request, detector = self.request, self.detector
        local = _by_question_or_context(request, judge)
        if local.may_be_illegible and not detector.heeds_votes:
            local = replace(local, may_be_illegible=False)
        verdict = local.verdict.timed(screen=request.load_seconds)
        return replace(local, verdict=verdict, doubt=_doubt(request, local, detector))


def ends_in_blank(verdict: Verdict) -> bool:
    """Whether the last image is blank, with content before it."""
    labels = [(image.index, image.label) for image in verdict.images]
    last = [label for index, label in labels if index == labels[-1][0]]
    return set(last) == {Label.BLANK} and any(label is not Label.BLANK for _, label in labels)


def is_wordless(question: Question) -> bool:
    """Whether the user typed nothing."""
    text = question.prompt.strip()
    return not text or (len(text) < 300 and _FILE_NAMES.fullmatch(text) is not None)


def _by_question_or_context(
    request: Request, judge: Callable[[Question], Assessment]
) -> Assessment:
    question = request.question
    standing = f"{request.instructions}\n{request.just_refused}".strip()
    context = "" if question.expect else request.retried or standing
    if context and is_wordless(question):
        return replace(judge(Question(context)), stand_in=context)
    own = judge(question)
    is_general = own.verdict.reason is Reason.GENERAL_PROMPT
    if not (context and (is_general or (_is_vague_match(own) and not request.retried))):
        return own
    other = replace(judge(Question(context)), stand_in=context)
    chosen, lost = (other, own) if is_general or not other.verdict.released else (own, other)
    # Judging the text that lost counts as finding the subject.
    return replace(chosen, verdict=chosen.verdict.timed(subject=lost.verdict.timings["total"]))


def _is_vague_match(local: Assessment) -> bool:
    """Such as "Extract the data", which suits any document, and so proves little."""
    return local.verdict.released and local.verdict.features.get("subject", 1.0) < _VAGUE_BELOW


def _doubt(request: Request, local: Assessment, detector: Detector) -> Doubt | None:
    verdict, question = local.verdict, request.question
    if verdict.reason is Reason.FORCED:
        return None
    if verdict.released:
        # A last, blank image may be a failed upload or only a page's back, so ask the model.
        return Doubt.OPEN if ends_in_blank(verdict) and not request.is_blank_final else None
    if request.is_tentative:
        return Doubt.TENTATIVE
    failures = [image for image in request.images if not isinstance(image, Picture)]
    if failures and all(isinstance(image, Unseen) for image in failures):
        return Doubt.OPEN
    if verdict.reason is Reason.ILLEGIBLE_IMAGE:
        return Doubt.OPEN if local.may_be_illegible else None
    if verdict.label is Label.BLANK:
        is_open = _may_do_without_image(request, verdict, detector) and detector.heeds_votes
        return Doubt.OPEN if is_open else None
    # A system prompt is often not about the image at all.
    is_borrowed = (local.stand_in or not question.text) and not (request.retried or question.expect)
    return Doubt.TENTATIVE if is_borrowed or request.has_unread_attachment else None


def _may_do_without_image(request: Request, verdict: Verdict, detector: Detector) -> bool:
    """False if the text plainly asks what a blank, unreadable or missing file shows."""
    if request.is_blank_final:
        return False
    if not request.images:
        return True
    if request.question.expect or verdict.reason is Reason.NO_IMAGE:
        return False
    if verdict.reason is Reason.UNREADABLE_IMAGE:
        if len(request.images) > 1:
            return False  # Releasing would lose one image of several.
    elif request.has_tools:
        return True  # An agent's first screen is often empty.
    text = request.question.text
    if not request.retried:
        return bool(text.strip()) and not detector.intent(text).asks_content
    own = detector.intent(text)
    asks_something_new = own.may_need_image and not own.asks_content
    return asks_something_new or not detector.intent(request.retried).asks_content
