"""Find what a prompt assumes about the image: the passage that names its subject, if any does."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from mirage_guard.detector.passages import readable, split_passages
from mirage_guard.detector.question import Question
from mirage_guard.detector.sentence_head import Reading
from mirage_guard.detector.vectors import Array
from mirage_guard.policy import probability

MAX_PASSAGES = 256
_GENERAL_BELOW = -0.15
"""Low on purpose: a doubtful prompt goes on to the fusion, which knows its strength."""

Fits = Callable[[str], bool]


@dataclass(frozen=True, repr=False)
class Subject:
    """The `chosen` passages are what gets judged. The numbers are those of `Reading`."""

    passages: tuple[str, ...] = ()
    chosen: tuple[int, ...] = ()
    declared: bool = False
    """It came from `expect`, so it is a subject whatever it looks like."""
    strength: float = -1.0
    specificity: float = 0.0
    topics: Array = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(
        cls, passages: Sequence[str], chosen: Sequence[int], reading: Reading, declared: bool
    ) -> Subject:
        places = sorted(chosen)
        shares = reading.topics[places].mean(axis=0).clip(1e-3) ** 2
        strength = float(reading.strength.max())
        return cls(
            tuple(passages),
            tuple(places),
            declared,
            strength=max(strength, 1.0) if declared else strength,
            specificity=float(reading.specificity[places].mean()),
            topics=shares / shares.sum(),
        )

    @property
    def text(self) -> str:
        return " ".join(self.passages[place] for place in self.chosen)

    @property
    def partial(self) -> bool:
        """The prompt was too long to read to the end."""
        return len(self.passages) > MAX_PASSAGES

    @property
    def p_general(self) -> float:
        # Among many sentences, one looks a little like a subject by chance, so the bar rises.
        bar = _GENERAL_BELOW + 0.08 * math.log(min(len(self.passages), 20) or 1)
        return probability(6 * (bar - self.strength))

    @property
    def is_general(self) -> bool:
        return self.p_general > 0.5

    @property
    def features(self) -> dict[str, float]:
        return {
            "subject": self.strength,
            "specificity": self.specificity,
            "log_passages": math.log(len(self.passages) or 1),
        }


def find_subjects(
    questions: Sequence[Question], read: Callable[[Sequence[str]], Reading], fits: Fits
) -> list[Subject]:
    cut = [list(islice(_passages(question, fits), MAX_PASSAGES + 1)) for question in questions]
    if not any(cut):
        return [Subject()] * len(questions)
    # All at once, so that a GPU gets a batch.
    reading = read([passage for passages in cut for passage in passages])
    subjects, start = [], 0
    for question, passages in zip(questions, cut, strict=True):
        own = Reading(*(rows[start : start + len(passages)] for rows in vars(reading).values()))
        start += len(passages)
        declared = question.expect is not None
        subjects.append(_choose(passages, own, declared, fits) if passages else Subject())
    return subjects


def _choose(passages: list[str], reading: Reading, declared: bool, fits: Fits) -> Subject:
    """The strongest passage, with as many of its peers as the encoder can read beside it."""
    best, *others = np.argsort(-reading.strength, kind="stable")[:8].tolist()
    chosen, peer = [best], max(0.0, reading.strength[best] / 3)
    for place in others:
        joined = " ".join(passages[i] for i in sorted([*chosen, place]))
        if (declared or reading.strength[place] > peer) and readable(joined, fits):
            chosen.append(place)
    return Subject.of(passages, chosen, reading, declared)


def _passages(question: Question, fits: Fits) -> Iterator[str]:
    if question.expect:
        yield from split_passages(question.expect, fits)
        return
    yield from split_passages(question.text, fits)
    # Letters, numbers and yes or no say nothing; "pneumonia" may be the only hint of a subject.
    wordy = [option for option in question.options if _is_wordy(option)]
    yield from split_passages(", ".join(wordy), fits)


def _is_wordy(option: str) -> bool:
    letters = "".join(filter(str.isalpha, option))
    return "\\" not in option and len(letters.encode()) > 3
