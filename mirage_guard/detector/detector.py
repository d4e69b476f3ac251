"""`Detector`: the local stages, from an image and a question to a verdict."""

import copy
import logging
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from mirage_guard import policy
from mirage_guard.concurrency.lazy import Lazy
from mirage_guard.concurrency.process import uninterrupted
from mirage_guard.detector.intent import FAKED, UNREAD, Intent, IntentModel, load_intent_model
from mirage_guard.detector.question import Question
from mirage_guard.detector.review import review
from mirage_guard.detector.screening import Frame, Screen, image_results
from mirage_guard.errors import ArgumentTypeError, EncoderError, UsageError, flag
from mirage_guard.images import (
    ImageInput,
    Loaded,
    Picture,
    Unseen,
    UnusableImage,
    load_images,
    open_images,
)
from mirage_guard.policy import Assessment
from mirage_guard.telemetry import record_span
from mirage_guard.verdict import Label, Reason, Verdict

if TYPE_CHECKING:
    from mirage_guard.detector.scorer import Scorer

log = logging.getLogger("mirage_guard")

type Item = tuple[Sequence[Loaded], Question]
type Pair = tuple[ImageInput, str] | tuple[ImageInput, str, Sequence[str] | None]

_NOTHING_ATTACHED = policy.verdict_for(Label.BLANK, Reason.NO_IMAGE, None).explanation
INTENT_FOLDER = "intent"


class _Screened(NamedTuple):
    frames: list[Frame]
    question: Question
    refusal: Verdict | None = None
    seconds: float = 0.0


class Detector:
    """Checks pairs in-process. Loads its encoder on first need; thread-safe and picklable."""

    forced: ClassVar[list[Label]] = []
    """The labels of the `testing.force_verdict` blocks now open, innermost last."""

    def __init__(
        self,
        encoder: str | os.PathLike[str] = "default",
        *,
        calibration: str | os.PathLike[str] | None = None,
        device: str | None = None,
        max_false_refusals: float = 0.05,
        allow_private_urls: bool = False,
    ) -> None:
        if not isinstance(max_false_refusals, float | Real):
            kind = type(max_false_refusals).__name__
            raise ArgumentTypeError(f"max_false_refusals must be a float, not {kind}.")
        if not 0 < max_false_refusals < 1:
            raise UsageError("max_false_refusals is a share between 0 and 1, such as 0.05.")
        self.encoder = _path("encoder", encoder)
        self.calibration = None if calibration is None else _path("calibration", calibration)
        self.device = device
        self.max_false_refusals = max_false_refusals
        self.allow_private_urls = flag("allow_private_urls", allow_private_urls)
        self._start_cold()

    def _start_cold(self) -> None:
        self._stage_one = Screen()
        self._scorer: Lazy[Scorer] = Lazy()
        self._intent: Lazy[IntentModel] = Lazy()

    def load(self) -> Self:
        """Load now, so that the first request does not wait."""
        _ = self.scorer, self._intent_model()
        if self.scorer.vlm:
            self.scorer.vlm.load()
        return self

    def check(
        self,
        image: ImageInput,
        question: str,
        *,
        options: Sequence[str] | None = None,
        expect: str | None = None,
    ) -> Verdict:
        """Whether the image bears on the question, or shows what `expect` says that it should."""
        return self._check([(image, Question.of(question, options, expect))])[0]

    def check_many(self, pairs: Iterable[Pair]) -> list[Verdict]:
        """`check`, batched, for each `(image, question)` or `(image, question, options)`."""
        if not isinstance(pairs, Iterable):
            raise ArgumentTypeError(f"pairs must be iterable, not {type(pairs).__name__}.")
        items = map(_parse_pair, pairs)
        verdicts: list[Verdict] = []
        while batch := self._check(islice(items, self._batch_size())):
            verdicts += batch
        return verdicts

    def open(self, image: ImageInput) -> list[Picture]:
        return open_images(image, allow_private_urls=self.allow_private_urls)

    def read(self, image: ImageInput) -> list[Loaded]:
        return load_images(image, allow_private_urls=self.allow_private_urls)

    def frames(self, images: Sequence[Loaded], question: Question | None = None) -> list[Frame]:
        """The frames to judge, with stage 1's measures. Raises `UnusableImage` if there is none."""
        failures = [image for image in images if isinstance(image, UnusableImage)]
        for failure in sorted(failures, key=lambda failure: isinstance(failure, Unseen)):
            if not isinstance(failure, Unseen) or len(failures) == len(images):
                raise failure.with_traceback(None)
        if not images:
            raise UnusableImage(_NOTHING_ATTACHED, "missing")
        return self._stage_one.frames(images, _wording(question) if question else "")

    @property
    def is_fake(self) -> bool:
        """Under test, the verdict is the last word: no text model or review, and no extra call."""
        return bool(self.forced)

    @property
    def heeds_votes(self) -> bool:
        """False if `calibrate` found that the backend's vote to release tells next to nothing."""
        return not self.calibration or self.scorer.rule.vote_weights[Label.RELATED] > 0.5

    def intent(self, text: str) -> Intent:
        """What a text wants of an image."""
        if self.is_fake:
            return FAKED
        model = self._intent_model()
        return model.read(text) if model else UNREAD

    def assess(self, items: Sequence[Item]) -> list[Assessment]:
        """The local stages' findings, as `policy` takes them."""
        return self.second_look(self.first_look(items))

    def first_look(self, items: Sequence[Item]) -> list[Assessment]:
        if forced := self.forced[-1:]:
            p_related = float(forced[0] is Label.RELATED)
            verdict = Verdict(forced[0], Reason.FORCED, "A test forced this verdict.", p_related)
            return [Assessment(verdict.timed())] * len(items)

        screened = [self._screen(images, question) for images, question in items]
        jobs = [(s.frames, s.question) for s in screened if not s.refusal]
        scored = iter(self._score(jobs) if jobs else ())
        return [
            self._review(Assessment(s.refusal) if s.refusal else next(scored), s) for s in screened
        ]

    def second_look(self, first: Sequence[Assessment]) -> list[Assessment]:
        """Those of `first_look`'s findings that are unfinished, finished; the rest as they are."""
        due = [local.unfinished for local in first if local.unfinished]
        looked = zip(self.scorer.second_look(due) if due else (), due, strict=True)
        final = (self._review(local, _Screened(s.frames, s.question)) for local, s in looked)
        return [next(final) if local.unfinished else local for local in first]

    @property
    def scorer(self) -> Scorer:
        return self._scorer.get(self._load_scorer)

    def with_scorer(self, scorer: Scorer) -> Self:
        other = copy.copy(self)
        other._scorer = Lazy(scorer)
        return other

    def _load_scorer(self) -> Scorer:
        with uninterrupted():
            from mirage_guard.detector.scorer import load_scorer

        return load_scorer(self.encoder, self.calibration, self.device, self.max_false_refusals)

    def _batch_size(self) -> int:
        """A batch's files are all in memory at once, which only a GPU gains from."""
        scorer = self._scorer.value
        return scorer.runner.encoder.runtime.batch_size if scorer else 1

    def _score(self, jobs: list[tuple[list[Frame], Question]]) -> list[Assessment]:
        return self.scorer.first_look(jobs)

    def _check(self, pairs: Iterable[tuple[ImageInput, Question]]) -> list[Verdict]:
        items, seconds = [], 0.0
        # Each is read before the next is taken: a generator may close its file or reuse its array.
        for image, question in pairs:
            started = time.perf_counter()
            items.append((self.read(image), question))
            seconds += time.perf_counter() - started
        verdicts = [
            local.verdict.timed(screen=seconds / len(items)) for local in self.assess(items)
        ]
        for verdict in verdicts:
            record_span(verdict)
        return verdicts

    def _screen(self, images: Sequence[Loaded], question: Question) -> _Screened:
        started, refusal = time.perf_counter(), None
        try:
            frames = self.frames(images, question)
        except UnusableImage as error:
            frames, refusal = [], _unusable(error)
        if frames and all(frame.blankness.is_blank for frame in frames):
            blank = policy.verdict_for(Label.BLANK, Reason.BLANK_IMAGE, 0.0)
            refusal = replace(blank, features=frames[0].features, images=image_results(frames, {}))
        return _Screened(frames, question, refusal, time.perf_counter() - started)

    def _review(self, local: Assessment, screened: _Screened) -> Assessment:
        started, unfinished = time.perf_counter(), local.unfinished
        if screened.frames and (screened.refusal or not self.is_fake):
            try:
                local = review(local, screened.frames, _wording(screened.question))
            except UnusableImage as error:
                local = Assessment(_unusable(error))
        verdict = local.verdict.timed(screen=screened.seconds + time.perf_counter() - started)
        unfinished = unfinished and replace(unfinished, timings=verdict.timings)
        return replace(local, verdict=verdict, unfinished=unfinished)

    def _intent_model(self) -> IntentModel | None:
        """None if it can't be had, as in an offline deployment that holds the encoder alone."""
        try:
            return self._intent.get(self._load_intent, back_off=True)
        except EncoderError:
            return None

    def _load_intent(self) -> IntentModel:
        try:
            return load_intent_model(_intent_folder(self.encoder))
        except EncoderError as error:
            log.warning("%s Until it loads, turns without an image pass unread.", error)
            raise

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, settings: dict[str, Any]) -> None:
        vars(self).update(settings)
        self._start_cold()


def _parse_pair(pair: Pair) -> tuple[ImageInput, Question]:
    if not isinstance(pair, tuple | list) or len(pair) not in (2, 3):
        raise ArgumentTypeError("A pair is (image, question) or (image, question, options).")
    return pair[0], Question.of(*pair[1:])


def _path(name: str, value: str | os.PathLike[str]) -> str:
    if not isinstance(value, str | os.PathLike):
        raise ArgumentTypeError(f"{name} must be a str or a path, not {type(value).__name__}.")
    return os.path.expanduser(value)  # noqa: PTH111


def _intent_folder(encoder: str) -> Path | None:
    """The copy that `download --to` put beside the encoder, if there is one."""
    folder = Path(encoder, INTENT_FOLDER)
    return folder if folder.is_dir() else None


def _unusable(error: UnusableImage) -> Verdict:
    if not isinstance(error, Unseen) and error.args[0] != _NOTHING_ATTACHED:
        log.warning("No usable image: %s", error)
    reason = Reason.NO_IMAGE if error.cause == "missing" else Reason.UNREADABLE_IMAGE
    return Verdict(Label.BLANK, reason, str(error), p_related=0.0)


def _wording(question: Question) -> str:
    return question.expect or question.prompt


DEFAULT_DETECTOR = Detector()
"""Shared by every guard that is not given its own."""
