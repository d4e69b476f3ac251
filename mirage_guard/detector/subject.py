"""Find what a prompt assumes about the image: the passage that names its subject, if any does."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from mirage_guard.detector.passages import readable, split_passages
from mirage_guard.detector.question import Question
from mirage_guard.detector.vectors import Array, dots, kernel, normalized
from mirage_guard.policy import probability

MAX_PASSAGES = 256

Embed = Callable[[Sequence[str]], Array]
Fits = Callable[[str], bool]


@dataclass(frozen=True)
class SubjectHead:
    """Kernel regression from a sentence's embedding to +1 (names a subject) or -1 (does not)."""

    mean: Array
    centres: Array
    weights: Array

    def nearness(self, text: Array) -> Array:
        return kernel(dots(self.centres, normalized(text - self.mean)))

    def scores(self, texts: Array) -> list[float]:
        return [float(dots(self.weights, self.nearness(text))) for text in texts]


@dataclass(frozen=True)
class Subject:
    """`text` is what gets judged. `strength` is about 1 for a plain subject, -1 for none."""

    text: str = field(repr=False)
    strength: float
    passages: tuple[str, ...] = field(repr=False)
    declared: bool = False
    """It came from `expect`, so it is a subject whatever it looks like."""

    @property
    def partial(self) -> bool:
        """The prompt was too long to read to the end."""
        return len(self.passages) > MAX_PASSAGES

    @property
    def p_general(self) -> float:
        return probability(4 * (general_below(len(self.passages)) - self.strength))

    @property
    def is_general(self) -> bool:
        return not self.declared and self.strength < general_below(len(self.passages))


def general_below(passages: int) -> float:
    """Among many sentences one will look a little like a subject by chance, so the bar rises."""
    return min(0.0 + 0.15 * math.log(max(passages, 1)), 0.5)


def find_subjects(
    questions: Sequence[Question], head: SubjectHead, embed: Embed, fits: Fits
) -> list[Subject]:
    cut = [list(islice(_passages(question, fits), MAX_PASSAGES + 1)) for question in questions]
    distinct = list(dict.fromkeys(passage for passages in cut for passage in passages))
    score = dict(zip(distinct, head.scores(embed(distinct)), strict=True)) if distinct else {}
    return [
        _choose(passages, [score[p] for p in passages], question.expect is not None, fits)
        for question, passages in zip(questions, cut, strict=True)
    ]


def _choose(passages: list[str], scores: list[float], declared: bool, fits: Fits) -> Subject:
    if not passages:
        return Subject("", -1.0, ())
    best_first = sorted(range(len(passages)), key=lambda place: -scores[place])
    strength = scores[best_first[0]]

    # The strongest passage, with as many of its peers as the encoder can read beside it.
    chosen = best_first[:1]
    for place in best_first[1:8]:
        joined = " ".join(passages[i] for i in sorted([*chosen, place]))
        if (declared or scores[place] > max(0.0, strength / 3)) and readable(joined, fits):
            chosen.append(place)
    text = " ".join(passages[place] for place in sorted(chosen))
    return Subject(text, max(strength, 1.0) if declared else strength, tuple(passages), declared)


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
