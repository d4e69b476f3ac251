"""Out-of-fold features: each sample's are made by parts that were fitted without it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from mirage_guard.detector.calibration import Calibration
from mirage_guard.detector.features import pair_features, second_look_features
from mirage_guard.detector.features.reference import Reference
from mirage_guard.detector.features.second_look import ReadoutScore
from mirage_guard.detector.frames import most_promising, refined
from mirage_guard.detector.fusion import Fusion
from mirage_guard.detector.prompt.model import PromptModel
from mirage_guard.detector.prompt.subject import Subject
from mirage_guard.evaluation.progress import Progress
from mirage_guard.fitting.samples import FOLDS, Sample
from mirage_guard.fitting.thresholds import GENERAL_SCORE

type Exclude = Callable[[Sample], bool]


def nothing(_: Sample) -> bool:
    return False


@dataclass(frozen=True)
class Features:
    """One dict a frame, or none for a prompt that is surely general."""

    frames: list[dict[str, float]]
    is_general: bool

    def with_readout(self, scores: Iterable[ReadoutScore], subject: Subject) -> Features:
        """Without `scores`, the prompt counts as general."""
        added = (second_look_features(score, subject) for score in scores)
        return replace(self, frames=[a | b for a, b in zip(self.frames, added, strict=False)])


@dataclass(frozen=True)
class Scores:
    """Each frame's score from the first look, and from the second if there is one."""

    first: dict[int, float]
    second: dict[int, float]
    is_general: bool

    @classmethod
    def of(cls, features: Features, first: Fusion, second: Fusion | None = None) -> Scores:
        frames = dict(enumerate(features.frames))
        scores = {index: first.score(frame) for index, frame in frames.items()}
        again = {i: second.score(frames[i]) for i in most_promising(scores)} if second else {}
        return cls(scores, again, features.is_general)

    def final(self, calibration: Calibration) -> float:
        """The score that a detector with this calibration gives the request."""
        scores = self.first
        if not scores or (self.is_general and not calibration.second_look):
            return GENERAL_SCORE
        if calibration.second_look and calibration.needs_second_look(scores, self.is_general):
            scores = refined(scores, self.second)
        return max(calibration.pooled(scores).values())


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
        return sample.question_fold == self.question_fold or sample.record.domain == self.domain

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
    frames = [] if subject.is_surely_general else sample.frames
    features = [pair_features(frame, subject, prompt_model, reference) for frame in frames]
    return Features(features, subject.is_general)
