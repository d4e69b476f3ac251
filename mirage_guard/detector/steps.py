"""A request while it is being scored, and the steps that it passes through."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from mirage_guard.detector.features.paper import Evidence
from mirage_guard.detector.prompt.subject import Subject
from mirage_guard.detector.question import Question
from mirage_guard.detector.screening import Frame
from mirage_guard.policy import Rule


@dataclass(frozen=True, repr=False)
class Scoring:
    """What is known of one request so far. Without `scores`, it passes as a general prompt."""

    frames: list[Frame]
    question: Question
    rule: Rule
    """The thresholds for `scores`."""
    subject: Subject = field(default_factory=Subject)
    evidence: Mapping[Frame, Evidence] = field(default_factory=dict)
    features: Mapping[Frame, dict[str, float]] = field(default_factory=dict)
    scores: Mapping[Frame, float] = field(default_factory=dict)
    timings: Mapping[str, float] = field(default_factory=dict)

    @property
    def usable_frames(self) -> list[Frame]:
        return [frame for frame in self.frames if not frame.blankness.is_blank]


@dataclass(frozen=True)
class Step:
    """`run` gets the requests that the step `applies` to as one batch, and returns new values.

    `name` is the step's key in `Verdict.timings`.
    """

    name: str
    run: Callable[[list[Scoring]], Sequence[Scoring]]
    applies: Callable[[Scoring], bool] = lambda _: True

    def __call__(self, batch: Sequence[Scoring]) -> list[Scoring]:
        started = time.perf_counter()
        results = dict(enumerate(batch))
        if chosen := [index for index, scoring in results.items() if self.applies(scoring)]:
            results |= zip(chosen, self.run([batch[index] for index in chosen]), strict=True)
        seconds = time.perf_counter() - started
        return [
            replace(scoring, timings={**scoring.timings, self.name: seconds / len(batch)})
            for scoring in results.values()
        ]
