"""`Detector`: the local stages, from an image and a question to a verdict."""

from __future__ import annotations

import copy
import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar, Self

from mirage_guard import policy
from mirage_guard.detector.question import Question
from mirage_guard.detector.screening import Frame, Screen, image_results
from mirage_guard.errors import ArgumentTypeError, UsageError
from mirage_guard.images import ImageInput, Picture, UnusableImage, open_images
from mirage_guard.policy import Assessment
from mirage_guard.telemetry import record_span
from mirage_guard.verdict import Label, Reason, Verdict

if TYPE_CHECKING:
    from mirage_guard.detector.scorer import Scorer

log = logging.getLogger("mirage_guard")

Item = tuple[Callable[[], Sequence[Picture]], Question]
Pair = tuple[ImageInput, str] | tuple[ImageInput, str, Sequence[str] | None]

_PAIRS_AT_ONCE = 64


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
        if not 0 < max_false_refusals < 1:
            raise UsageError("max_false_refusals is a share between 0 and 1, such as 0.05.")
        self.encoder = os.fspath(encoder)
        self.calibration = None if calibration is None else os.fspath(calibration)
        self.device = device
        self.max_false_refusals = max_false_refusals
        self.allow_private_urls = allow_private_urls
        self._start_cold()

    def _start_cold(self) -> None:
        self._stage_one = Screen()
        self._scorer: Scorer | None = None
        self._loading = threading.Lock()

    def load(self) -> Self:
        """Load now, so that the first request does not wait."""
        _ = self.scorer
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
        return self._check([(partial(self.open, image), Question.of(question, options, expect))])[0]

    def check_many(self, pairs: Iterable[Pair]) -> list[Verdict]:
        """`check`, batched, for each `(image, question)` or `(image, question, options)`."""
        items = map(self._item, pairs)
        verdicts: list[Verdict] = []
        while batch := list(islice(items, _PAIRS_AT_ONCE)):
            verdicts += self._check(batch)
        return verdicts

    def open(self, image: ImageInput) -> list[Picture]:
        return open_images(image, allow_private_urls=self.allow_private_urls)

    def assess(self, items: Sequence[Item]) -> list[Assessment]:
        """The local stages' findings, as `policy` takes them."""
        if forced := self.forced[-1:]:
            why = "A test forced this verdict."
            p_related = float(forced[0] is Label.RELATED)
            return [Assessment(Verdict(forced[0], Reason.FORCED, why, p_related))] * len(items)

        screened = [self._screen(open_pictures) for open_pictures, _ in items]
        jobs = [
            (frames, question)
            for (frames, _), (_, question) in zip(screened, items, strict=True)
            if isinstance(frames, list)
        ]
        scored = iter(self._score(jobs) if jobs else ())
        return [
            _timed(next(scored) if isinstance(outcome, list) else Assessment(outcome), seconds)
            for outcome, seconds in screened
        ]

    @property
    def scorer(self) -> Scorer:
        with self._loading:
            if self._scorer is None:
                from mirage_guard.detector.scorer import load_scorer

                self._scorer = load_scorer(
                    self.encoder, self.calibration, self.device, self.max_false_refusals
                )
            return self._scorer

    def with_scorer(self, scorer: Scorer) -> Self:
        twin = copy.copy(self)
        twin._scorer = scorer
        return twin

    def _score(self, jobs: list[tuple[list[Frame], Question]]) -> list[Assessment]:
        return self.scorer.assess(jobs)

    def _check(self, items: list[Item]) -> list[Verdict]:
        verdicts = [policy.decide(local, vote=None) for local in self.assess(items)]
        for verdict in verdicts:
            record_span(verdict)
        return verdicts

    def _item(self, pair: Pair) -> Item:
        if not isinstance(pair, tuple | list) or len(pair) not in (2, 3):
            raise ArgumentTypeError("A pair is (image, question) or (image, question, options).")
        return partial(self.open, pair[0]), Question.of(*pair[1:])

    def _screen(
        self, open_pictures: Callable[[], Sequence[Picture]]
    ) -> tuple[list[Frame] | Verdict, float]:
        """The frames to score, or stage 1's refusal; and the time that it took."""
        started = time.perf_counter()
        outcome: list[Frame] | Verdict
        try:
            outcome = self._stage_one.frames(open_pictures())
        except UnusableImage as error:
            if error.cause != "unseen":
                log.warning("No usable image: %s", error)
            reason = Reason.NO_IMAGE if error.cause == "missing" else Reason.UNREADABLE_IMAGE
            outcome = Verdict(Label.BLANK, reason, str(error), p_related=0.0)
        else:
            if all(frame.blankness.is_blank for frame in outcome):
                outcome = replace(
                    policy.verdict_for(Label.BLANK, Reason.BLANK_IMAGE, 0.0),
                    features=outcome[0].features,
                    images=image_results(outcome, {}),
                )
        return outcome, time.perf_counter() - started

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __setstate__(self, settings: dict[str, Any]) -> None:
        vars(self).update(settings)
        self._start_cold()


def _timed(local: Assessment, screening: float) -> Assessment:
    timings = {"screen": screening, **local.verdict.timings}
    timings["total"] = sum(timings.values())
    return replace(local, verdict=replace(local.verdict, timings=timings))


DEFAULT_DETECTOR = Detector()
"""Shared by every guard that is not given its own."""
