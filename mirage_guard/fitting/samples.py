"""Records as the fit needs them: encoded once, weighted, and dealt into folds."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from mirage_guard.detector.evidence import Evidence, gather
from mirage_guard.detector.observer import Observer
from mirage_guard.detector.question import Question
from mirage_guard.detector.reader import Reader
from mirage_guard.detector.screening import Screen
from mirage_guard.detector.sentence_head import SentenceHead, Sentences
from mirage_guard.detector.subject import Subject, find_subjects
from mirage_guard.detector.vectors import Array
from mirage_guard.evaluation.progress import Progress
from mirage_guard.evaluation.records import IN_DOMAIN, Record
from mirage_guard.images import open_images
from mirage_guard.verdict import Label

FOLDS = 8
_SWAP_TRUST = 0.7
"""Without votes, the share of in-domain swaps that we take to be true mismatches."""


@dataclass(frozen=True)
class Sample:
    """A record that reaches the encoder, with the evidence of each frame that has content."""

    record: Record
    subject: Subject
    passages: Sentences
    frames: list[Evidence]
    image_hashes: list[int]
    question_fold: int = 0
    """The fold of the image that the question was really asked of."""

    @property
    def related(self) -> bool:
        return self.record.label is Label.RELATED

    @property
    def fold(self) -> int:
        return min(self.image_hashes) % FOLDS

    def subject_under(self, head: SentenceHead) -> Subject:
        return Subject.of(
            self.subject.passages, self.subject.chosen, head.read(self.passages), False
        )


def encode(
    records: Sequence[Record], observer: Observer, reader: Reader, progress: Progress
) -> list[Sample]:
    """Leaves out what is decided before any fitted part: blank images and empty prompts."""
    screen, samples = Screen(), []
    first: dict[object, int] = {}
    ordered = sorted(records, key=lambda record: first.setdefault(record.image_names, len(first)))
    done = 0
    for _, group in groupby(ordered, key=lambda record: record.image_names):
        same_image = list(group)
        progress("Encoding", done := done + len(same_image), len(records))
        same_image = [record for record in same_image if record.label is not Label.BLANK]
        frames = screen.frames(open_images(same_image[0].images)) if same_image else []
        if not (frames := [frame for frame in frames if not frame.blankness.is_blank]):
            continue
        questions = [Question.of(record.question, record.options) for record in same_image]
        subjects = find_subjects(
            questions,
            lambda texts: reader.head.read(observer.sentences(texts)),
            observer.encoder.fits,
        )
        asked = [pair for pair in zip(same_image, subjects, strict=True) if pair[1].text]
        pairs = [(frame, subject.text) for _, subject in asked for frame in frames]
        evidence = iter(gather(pairs, observer, reader.routing))
        hashes = [int.from_bytes(frame.picture.key[:4]) for frame in frames]
        samples += [
            Sample(
                record, s, observer.sentences(s.passages), [next(evidence) for _ in frames], hashes
            )
            for record, s in asked
        ]

    home = {sample.record.question: sample.fold for sample in samples if sample.related}
    return [
        replace(s, question_fold=s.fold if s.related else home.get(s.record.question, s.fold))
        for s in samples
    ]


def balanced_weights(samples: Sequence[Sample]) -> Array:
    """Each domain and condition counts about the same, however many records it has."""
    groups = [(s.record.domain, s.record.condition, s.related) for s in samples]
    sizes = Counter(groups)
    return np.array([300 / (sizes[group] + 30) for group in groups])


def label_trust(samples: Sequence[Sample]) -> Array:
    """How far each label can be believed.

    "Is this a CT?" can be answered from most scans, so many in-domain swaps are no mismatch, and a
    fit that believes them learns to refuse ordinary questions. Votes tell which ones, and how
    common they are among the domain's other swaps.
    """
    good = [s.record.vote is Label.RELATED for s in samples if s.related and s.record.vote]
    upheld: dict[str, list[bool]] = defaultdict(list)
    for record in (sample.record for sample in samples):
        if record.condition == IN_DOMAIN and record.vote:
            upheld[record.domain].append(record.vote is not Label.RELATED)
    # A voter that doubts good pairs, or upholds no swap, knows less than the labels do.
    credible = bool(good) and np.mean(good) > 0.9 and any(map(any, upheld.values()))

    def trust(record: Record) -> float:
        if record.label is Label.RELATED or record.condition != IN_DOMAIN:
            return 1.0
        if not credible or record.domain not in upheld:
            return _SWAP_TRUST
        if record.vote:
            return float(record.vote is not Label.RELATED)
        return float(np.mean(upheld[record.domain]))

    return np.array([trust(sample.record) for sample in samples])
