"""Features of each sample as they would be had the fit never seen it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mirage_guard.detector.fusion import Fusion
from mirage_guard.detector.reader import Reader
from mirage_guard.detector.reference import Reference
from mirage_guard.detector.vectors import Array
from mirage_guard.evaluation.progress import Progress
from mirage_guard.fitting.samples import FOLDS, Sample
from mirage_guard.fitting.thresholds import GENERAL_SCORE

Without = Callable[[Sample], bool]
Features = list[dict[str, float]]
"""One dict a frame, or none for a prompt that is read as general."""


@dataclass(frozen=True)
class Blind:
    """What a sample's features must be made without: whole folds, and perhaps its domain."""

    question_fold: int | None
    folds: frozenset[int]
    domain: str | None

    @classmethod
    def to_itself(cls, sample: Sample) -> Blind:
        # Always two folds, or the size of the reference would give a swap away.
        other = sample.fold if sample.fold != sample.question_fold else (sample.fold + 1) % FOLDS
        return cls(sample.question_fold, frozenset({sample.question_fold, other}), None)

    @classmethod
    def to_its_domain(cls, sample: Sample) -> Blind:
        return cls(None, frozenset({sample.fold}), sample.record.domain)

    def hides_question(self, sample: Sample) -> bool:
        return sample.fold == self.question_fold or sample.record.domain == self.domain

    def hides_pair(self, sample: Sample) -> bool:
        return sample.fold in self.folds or sample.record.domain == self.domain


def held_out_features(
    samples: Sequence[Sample],
    blind: Callable[[Sample], Blind],
    reader_without: Callable[[Without], Reader],
    reference_without: Callable[[Without], Reference | None],
    progress: Progress,
) -> list[Features]:
    groups: dict[Blind, list[int]] = defaultdict(list)
    for place, sample in enumerate(samples):
        groups[blind(sample)].append(place)
    readers: dict[Hashable, Reader] = {}
    found: dict[int, Features] = {}
    for hidden, places in groups.items():
        if (key := (hidden.question_fold, hidden.domain)) not in readers:
            readers[key] = reader_without(hidden.hides_question)
        reference = reference_without(hidden.hides_pair)
        found |= {place: features_of(samples[place], readers[key], reference) for place in places}
        progress("Cross-validating", len(found), len(samples))
    return [found[place] for place in range(len(samples))]


def features_of(sample: Sample, reader: Reader, reference: Reference | None) -> Features:
    subject = sample.subject_under(reader.head)
    if subject.is_general:
        return []
    return [frame.features(subject, reader, reference) for frame in sample.frames]


def score(features: Features, fusion: Fusion) -> float:
    return max(map(fusion.score, features), default=GENERAL_SCORE)


def as_rows(features: Sequence[Features], names: Sequence[str]) -> tuple[Array, NDArray[np.int_]]:
    """A row a frame, and the place of the sample that each row belongs to."""
    rows = [[frame[name] for name in names] for frames in features for frame in frames]
    owners = [place for place, frames in enumerate(features) for _ in frames]
    return np.array(rows, dtype=np.float32), np.array(owners)
