"""Out-of-fold features: each sample's are made by parts that were fitted without it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mirage_guard.detector.features import pair_features
from mirage_guard.detector.features.reference import Reference
from mirage_guard.detector.fusion import Fusion
from mirage_guard.detector.prompt.model import PromptModel
from mirage_guard.detector.vectors import Array
from mirage_guard.evaluation.progress import Progress
from mirage_guard.fitting.samples import FOLDS, Sample
from mirage_guard.fitting.thresholds import GENERAL_SCORE

Exclude = Callable[[Sample], bool]
Features = list[dict[str, float]]
"""One dict a frame, or none for a prompt that is read as general."""


@dataclass(frozen=True)
class Holdout:
    """What a sample's features must be made without: whole folds, and perhaps its domain."""

    question_fold: int | None
    folds: frozenset[int]
    domain: str | None

    @classmethod
    def of_sample(cls, sample: Sample) -> Holdout:
        # Always exclude two folds. Otherwise the reference's size would leak which pairs are swaps.
        other = sample.fold if sample.fold != sample.question_fold else (sample.fold + 1) % FOLDS
        return cls(sample.question_fold, frozenset({sample.question_fold, other}), None)

    @classmethod
    def of_domain(cls, sample: Sample) -> Holdout:
        return cls(None, frozenset({sample.fold}), sample.record.domain)

    def excludes_question(self, sample: Sample) -> bool:
        return sample.fold == self.question_fold or sample.record.domain == self.domain

    def excludes_pair(self, sample: Sample) -> bool:
        return sample.fold in self.folds or sample.record.domain == self.domain


def held_out_features(
    samples: Sequence[Sample],
    holdout_of: Callable[[Sample], Holdout],
    model_without: Callable[[Exclude], PromptModel],
    reference_without: Callable[[Exclude], Reference | None],
    progress: Progress,
) -> list[Features]:
    groups: dict[Holdout, list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        groups[holdout_of(sample)].append(index)
    prompt_models: dict[Hashable, PromptModel] = {}
    found: dict[int, Features] = {}
    for holdout, indexes in groups.items():
        if (key := (holdout.question_fold, holdout.domain)) not in prompt_models:
            prompt_models[key] = model_without(holdout.excludes_question)
        reference = reference_without(holdout.excludes_pair)
        found |= {
            index: features_of(samples[index], prompt_models[key], reference) for index in indexes
        }
        progress("Cross-validating", len(found), len(samples))
    return [found[index] for index in range(len(samples))]


def features_of(sample: Sample, prompt_model: PromptModel, reference: Reference | None) -> Features:
    subject = sample.subject_under(prompt_model.head)
    if subject.is_general:
        return []
    return [pair_features(frame, subject, prompt_model, reference) for frame in sample.frames]


def score(features: Features, fusion: Fusion) -> float:
    return max(map(fusion.score, features), default=GENERAL_SCORE)


def as_rows(features: Sequence[Features], names: Sequence[str]) -> tuple[Array, NDArray[np.int_]]:
    """A row a frame, and the index of the sample that each row belongs to."""
    rows = [[frame[name] for name in names] for frames in features for frame in frames]
    owners = [index for index, frames in enumerate(features) for _ in frames]
    return np.array(rows, dtype=np.float32), np.array(owners)
