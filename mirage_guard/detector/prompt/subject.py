"""Find what a prompt assumes about the image: the passage that names its subject, if any does."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from mirage_guard.concurrency.cache import BatchCache
from mirage_guard.detector.prompt.few_shot import without_examples
from mirage_guard.detector.prompt.passages import readable, split_passages
from mirage_guard.detector.prompt.sentence_head import SentenceHead, SentenceScore
from mirage_guard.detector.question import Question
from mirage_guard.detector.vectors import Array
from mirage_guard.encoders.runner import Runner
from mirage_guard.policy import probability

MAX_PASSAGES = 256
_GENERAL_BELOW = -0.15
"""Low on purpose: a doubtful prompt goes on to the fusion, which has its strength as a feature."""
_LONG = 12  # Passages. A longer prompt may be pasted context, with the request at one end.
_CLEAR_QUESTION, _CLEAR_STATEMENT = 0.25, 0.5  # The strength that such a request needs.
_SURELY_GENERAL = 0.8
_READ_FIRST = 6  # Of a longer prompt. More are read if none of these is a clear statement.
_UNREAD = SentenceScore(-math.inf, np.zeros(0), 0.0)
_PROMPT_CHARACTERS_KEPT = 4_000_000
_SENTENCES_KEPT = 4096

type Fits = Callable[[str], bool]


@dataclass(frozen=True, repr=False)
class Subject:
    """The `chosen` passages are what gets judged. The numbers are those of `SentenceScore`."""

    passages: tuple[str, ...] = ()
    chosen: tuple[int, ...] = ()
    declared: bool = False
    """It came from `expect`, so it is a subject whatever it looks like."""
    strength: float = -1.0
    specificity: float = 0.0
    topics: Array = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(
        cls,
        passages: Sequence[str],
        chosen: Sequence[int],
        scores: Sequence[SentenceScore],
        declared: bool,
    ) -> Subject:
        """`scores` has one entry for each of `passages`."""
        chosen = sorted(chosen)
        topics = np.mean([scores[index].topics for index in chosen], axis=0).clip(1e-3) ** 2
        strength = max(score.strength for score in scores)
        return cls(
            tuple(passages),
            tuple(chosen),
            declared,
            strength=max(strength, 1.0) if declared else strength,
            specificity=float(np.mean([scores[index].specificity for index in chosen])),
            topics=topics / topics.sum(),
        )

    @property
    def text(self) -> str:
        return " ".join(self.passages[index] for index in self.chosen)

    @property
    def partial(self) -> bool:
        """The prompt was too long to read whole, so only its ends were."""
        return len(self.passages) > MAX_PASSAGES

    @property
    def p_general(self) -> float:
        # Among many sentences, one looks a little like a subject by chance, so raise the threshold.
        threshold = _GENERAL_BELOW + 0.08 * math.log(min(len(self.passages), 20) or 1)
        return probability(6 * (threshold - self.strength))

    @property
    def is_general(self) -> bool:
        return self.p_general > 0.5 and not self.partial

    @property
    def is_surely_general(self) -> bool:
        """Short of this, a general prompt may assume something slight, such as a person."""
        return self.is_general and self.p_general > _SURELY_GENERAL


class SubjectFinder:
    """Caches prompts and also sentences, so that a known template costs only its new text."""

    def __init__(self, runner: Runner, head: SentenceHead) -> None:
        self._runner, self._head = runner, head
        self._prompts: BatchCache[tuple[Question, Subject]] = BatchCache(
            _PROMPT_CHARACTERS_KEPT, lambda kept: 1000 + len(kept[0].prompt)
        )
        self._sentences: BatchCache[SentenceScore] = BatchCache(_SENTENCES_KEPT)
        self._estimates: BatchCache[float] = BatchCache(_SENTENCES_KEPT)

    def find(self, questions: Sequence[Question]) -> list[Subject]:
        found = self._prompts.fill({question: question for question in questions}, self._find_new)
        return [found[question][1] for question in questions]

    def _find_new(self, questions: list[Question]) -> list[tuple[Question, Subject]]:
        fits = self._runner.encoder.fits
        split = [_readable_part(list(_passages(question, fits))) for question in questions]
        # All prompts at once, so that a GPU gets a batch.
        scores = self._score([passage for passages in split for passage in _ends(passages)])
        split = [_request(passages, scores) or passages for passages in split]
        scores = self._score([passage for own in split if len(own) <= _LONG for passage in own])
        found = []
        for question, own in zip(questions, split, strict=True):
            read = scores if len(own) <= _LONG else self._score_likeliest(own)
            own_scores = [read.get(passage, _UNREAD) for passage in own]
            found.append((question, _choose(own, own_scores, question.expect is not None, fits)))
        return found

    def _score_likeliest(self, passages: list[str]) -> dict[str, SentenceScore]:
        """Each passage takes a pass of the text tower, so they are first ranked by their words."""
        estimates = self._estimates.fill(
            {passage: passage for passage in passages},
            lambda new: self._head.estimate_strengths(self._runner.embed_words(new)).tolist(),
        )
        ranked = sorted(passages, key=lambda passage: -estimates[passage])
        scores = self._score(ranked[:_READ_FIRST])
        if max(score.strength for score in scores.values()) > _CLEAR_STATEMENT:
            return scores
        return self._score(ranked[: max(_LONG, len(ranked) // 4)])

    def _score(self, passages: list[str]) -> dict[str, SentenceScore]:
        return self._sentences.fill(
            {passage: passage for passage in passages},
            lambda new: self._head.score(self._runner.embed_sentences(new)),
        )


def _readable_part(passages: list[str]) -> list[str]:
    """Both ends. One passage over the maximum marks the subject as `partial`."""
    half = MAX_PASSAGES // 2
    return passages if len(passages) <= MAX_PASSAGES else passages[:half] + passages[-half - 1 :]


def _ends(passages: list[str]) -> list[str]:
    """Where a long prompt's request may stand: a question near either end, or the last sentence."""
    if len(passages) <= _LONG:
        return []
    near = [*passages[:2], *passages[-6:-1]]
    return [*filter(_is_question, near), passages[-1]]


def _request(passages: list[str], scores: dict[str, SentenceScore]) -> list[str]:
    """A long prompt's request alone, since pasted context may match an image by itself."""
    ends = _ends(passages)
    questions = [p for p in ends if _is_question(p) and scores[p].strength > _CLEAR_QUESTION]
    return questions or [p for p in ends[-1:] if scores[p].strength > _CLEAR_STATEMENT]


def _is_question(passage: str) -> bool:
    return passage.rstrip("\"'”*),}").endswith(("?", "？", "؟"))


def _choose(
    passages: list[str], scores: list[SentenceScore], declared: bool, fits: Fits
) -> Subject:
    """The strongest passage, joined by other strong ones while the encoder can read them all."""
    if not passages:
        return Subject()
    read = [index for index, score in enumerate(scores) if score is not _UNREAD]
    best, *others = sorted(read, key=lambda index: -scores[index].strength)[:8]
    chosen, threshold = [best], max(0.0, scores[best].strength / 3)
    for index in others:
        joined = " ".join(passages[i] for i in sorted([*chosen, index]))
        if (declared or scores[index].strength > threshold) and readable(joined, fits):
            chosen.append(index)
    return Subject.of(passages, chosen, scores, declared)


def _passages(question: Question, fits: Fits) -> Iterator[str]:
    if question.expect:
        # Text without letters is no passage, yet "1099" names a form.
        passages = list(split_passages(question.expect, fits))
        yield from passages or split_passages(f"an image of {question.expect}", fits)
        return
    yield from map(_sentence_case, split_passages(without_examples(question.text), fits))
    # Letters, numbers and yes or no say nothing; "pneumonia" may be the only hint of a subject.
    wordy = [option for option in question.options if _is_wordy(option)]
    yield from split_passages(", ".join(wordy), fits)


def _sentence_case(passage: str) -> str:
    """The second look reads case, and scores a sentence in capitals too low."""
    is_in_capitals = passage.isupper() and 2 * sum(map(str.isupper, passage)) > len(passage)
    return passage.capitalize() if is_in_capitals and " " in passage else passage


def _is_wordy(option: str) -> bool:
    letters = "".join(filter(str.isalpha, option))
    return "\\" not in option and len(letters.encode()) > 3
