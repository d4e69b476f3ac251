"""Runs the detector and the probe around the decision, for `GuardedVLM` and `guard` alike."""

from __future__ import annotations

import asyncio
import inspect
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TypedDict, get_args

from mirage_guard import policy
from mirage_guard.detector.detector import DEFAULT_DETECTOR, Detector
from mirage_guard.detector.question import Question
from mirage_guard.errors import ArgumentTypeError, RefusedError, UsageError
from mirage_guard.images import ImageFile, Picture, UnusableImage
from mirage_guard.policy import Assessment, Doubts, SelfAssessment
from mirage_guard.probe import probe_prompt, read_class
from mirage_guard.providers.adapter import Reply
from mirage_guard.telemetry import record_span
from mirage_guard.verdict import REFUSAL, Label, Reason, Usage, Verdict

log = logging.getLogger("mirage_guard")

_MAX_PROBE_IMAGES = 4


class Settings(TypedDict, total=False):
    """The keyword arguments of `GuardedVLM` and `guard`. `Gate` holds their defaults."""

    detector: Detector | None
    self_assessment: SelfAssessment
    probe_model: str | None
    expect: str | None
    refusal: str
    raise_on_refusal: bool
    enforce: bool
    on_verdict: Callable[[Verdict], object] | None


@dataclass(frozen=True)
class Unseen:
    """An image whose pixels we can't have. `part` is how the request named it to the provider."""

    part: object = field(repr=False)
    why: str


@dataclass(frozen=True)
class Request:
    """What to judge. `open_images` may block, and raises `UnusableImage` to refuse.

    `follows` is the refused request whose images a follow-up is judged against. Its question
    stands in for one that has no subject of its own, such as "try again".
    """

    open_images: Callable[[], Sequence[Picture | Unseen]]
    question: str = field(repr=False)
    options: Sequence[str] | None = field(default=None, repr=False)
    borrowed_question: bool = False
    follows: Request | None = None


@dataclass(frozen=True)
class Probe:
    images: tuple[ImageFile | Unseen, ...]
    prompt: str = field(repr=False)


@dataclass
class Case:
    """One request, from its local assessment to its verdict."""

    local: Assessment
    images: Sequence[Picture | Unseen] = ()
    doubts: Doubts = policy.NO_DOUBTS
    wants_vote: bool = False
    probe: Probe | None = None
    vote: Label | None = None
    usage: Usage | None = None
    timings: dict[str, float] = field(default_factory=dict)

    def hear(self, reply: Reply) -> None:
        self.vote, self.usage = read_class(reply.text), reply.usage


@dataclass(frozen=True, kw_only=True)
class Gate:
    detector: Detector | None = None
    self_assessment: SelfAssessment = "when_unsure"
    probe_model: str | None = None
    expect: str | None = None
    refusal: str = REFUSAL
    raise_on_refusal: bool = False
    enforce: bool = True
    on_verdict: Callable[[Verdict], object] | None = None

    def __post_init__(self) -> None:
        if self.self_assessment not in get_args(SelfAssessment):
            choices = ", ".join(map(repr, get_args(SelfAssessment)))
            raise UsageError(f"self_assessment must be one of {choices}.")
        if not isinstance(self.detector, Detector | None):
            raise ArgumentTypeError("detector must be a Detector, such as Detector('paper').")
        if inspect.iscoroutinefunction(self.on_verdict):
            raise ArgumentTypeError("on_verdict must be a plain function; it may start a task.")

    @property
    def local(self) -> Detector:
        return self.detector or DEFAULT_DETECTOR

    def judge(self, request: Request, send: Callable[[Probe], Reply]) -> Verdict:
        return self.settle(self.assess(request), send)

    async def ajudge(self, request: Request, send: Callable[[Probe], Awaitable[Reply]]) -> Verdict:
        return await self.asettle(await asyncio.to_thread(self.assess, request), send)

    def assess(self, request: Request) -> Case:
        """Run the local stages, and prepare the probe if one is due. Blocks."""
        try:
            return self._assess(request)
        except Exception as error:
            return Case(Assessment(self.failed(error)))

    def failed(self, error: Exception) -> Verdict:
        """Raise a failure of the guard's own, unless we are only watching."""
        if self.enforce:
            raise error
        # The type alone: a library's message may quote the prompt.
        why = f"The guard failed with {type(error).__name__}, so the request was not checked."
        log.error(why)
        return policy.unchecked(why, Reason.GUARD_FAILED)

    def settle(self, case: Case, send: Callable[[Probe], Reply]) -> Verdict:
        if case.probe:
            with self._probing(case):
                case.hear(send(case.probe))
        return self.conclude(case)

    async def asettle(self, case: Case, send: Callable[[Probe], Awaitable[Reply]]) -> Verdict:
        if case.probe:
            with self._probing(case):
                case.hear(await send(case.probe))
        return self.conclude(case)

    def conclude(self, case: Case) -> Verdict:
        verdict = policy.decide(case.local, case.vote, case.doubts)
        timings = {**verdict.timings, **case.timings}
        timings["total"] = timings.get("total", 0.0) + sum(case.timings.values())
        return self.announce(replace(verdict, timings=timings, probe_usage=case.usage))

    def announce(self, verdict: Verdict) -> Verdict:
        """Report a final verdict, and raise if the caller asked for refusals as errors."""
        record_span(verdict)
        if self.on_verdict:
            try:
                self.on_verdict(verdict)
            except Exception as error:
                if self.enforce:
                    raise
                log.error("on_verdict failed with %s.", type(error).__name__)
        if self.raise_on_refusal and self.blocks(verdict):
            raise RefusedError(verdict)
        return verdict

    def blocks(self, verdict: Verdict) -> bool:
        return self.enforce and not verdict.released

    def _assess(self, request: Request) -> Case:
        question = Question.of(request.question, request.options, self.expect)
        images: list[Picture | Unseen] = []

        def open_pictures() -> list[Picture]:
            images.extend(request.open_images())
            pictures = [image for image in images if isinstance(image, Picture)]
            if not pictures and images and isinstance(images[0], Unseen):
                raise UnusableImage(images[0].why, "unseen")
            return pictures

        local = self.local.assess([(open_pictures, question)])[0]
        if request.follows and local.verdict.reason is Reason.GENERAL_PROMPT:
            return self._assess(request.follows)
        unseen = [image for image in images if isinstance(image, Unseen)]
        doubts = Doubts(
            unseen_images=bool(unseen) and local.verdict.reason is not Reason.FORCED,
            borrowed_question=request.borrowed_question and self.expect is None,
        )
        case = Case(local, images, doubts, policy.wants_probe(local, self.self_assessment, doubts))
        if case.wants_vote and self.self_assessment != "inline":
            asked = question.for_probe(local.subject)
            if request.follows and not question.expect:
                asked += f"\n(This follows an earlier request: {request.follows.question})"
            prompt = probe_prompt(asked)
            case.probe = Probe((*_thumbnails(images, local.verdict), *unseen), prompt)
        return case

    @contextmanager
    def _probing(self, case: Case) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        except Exception as error:
            if self.enforce and case.doubts.unseen_images and not case.local.verdict.released:
                raise  # There is no local verdict to fall back on.
            log.warning("The probe failed with %s; the local verdict stands.", type(error).__name__)
        case.timings["probe"] = time.perf_counter() - started


def _thumbnails(images: Sequence[Picture | Unseen], verdict: Verdict) -> list[ImageFile]:
    """Small copies of the likeliest frames, in their order: a question may say "the second"."""
    pictures = [image for image in images if isinstance(image, Picture)]
    shown = [result for result in verdict.images if result.label is not Label.BLANK]
    best = sorted(shown, key=lambda result: -(result.p_related or 0.0))[:_MAX_PROBE_IMAGES]
    return [pictures[result.index].thumbnail(result.frame) for result in shown if result in best]
