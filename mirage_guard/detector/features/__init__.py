"""The features that the fusion scores. Serving, fitting and `explain` all take them from here.

To add one, add a `Feature` to a module's list and fit a new calibration.
"""

from collections import defaultdict
from collections.abc import Container, Mapping
from dataclasses import fields

from mirage_guard.detector.blank import Blankness
from mirage_guard.detector.features.feature import IMAGE_KIND, OTHER, compute
from mirage_guard.detector.features.paper import PAPER_FEATURES, STANDARDISED_FEATURES, Evidence
from mirage_guard.detector.features.reference import REFERENCE_FEATURES, Neighbours, Reference
from mirage_guard.detector.features.second_look import SECOND_LOOK_FEATURES, Reading, ReadoutScore
from mirage_guard.detector.features.topics import SUBJECT_FEATURES, TOPIC_FEATURES, TopicMatch
from mirage_guard.detector.prompt.model import PromptModel
from mirage_guard.detector.prompt.subject import Subject

_GROUPS = {field.name: IMAGE_KIND for field in fields(Blankness)} | {
    feature.name: feature.group
    for features in (
        PAPER_FEATURES,
        SUBJECT_FEATURES,
        TOPIC_FEATURES,
        REFERENCE_FEATURES,
        STANDARDISED_FEATURES,
        SECOND_LOOK_FEATURES,
    )
    for feature in features
}


def subject_features(subject: Subject) -> dict[str, float]:
    """The features that need no image."""
    return compute(SUBJECT_FEATURES, subject)


def pair_features(
    evidence: Evidence, subject: Subject, model: PromptModel, reference: Reference | None
) -> dict[str, float]:
    """Every feature of one frame and one subject."""
    image, text = evidence.image, evidence.text
    features = evidence.paper | subject_features(subject)
    features |= compute(TOPIC_FEATURES, TopicMatch(image, text, subject.topics, model))
    if evidence.baseline:
        features |= compute(STANDARDISED_FEATURES, evidence)
    if reference:
        features |= compute(REFERENCE_FEATURES, Neighbours(image, text, reference))
    return features


def second_look_features(readout_score: ReadoutScore, subject: Subject) -> dict[str, float]:
    return compute(SECOND_LOOK_FEATURES, Reading(readout_score, subject))


def needs_baseline(names: Container[str]) -> bool:
    return any(feature.name in names for feature in STANDARDISED_FEATURES)


def group_of(name: str) -> str:
    return _GROUPS.get(name, OTHER)


def by_group(contributions: Mapping[str, float]) -> dict[str, float]:
    """Each group's sum, the largest effect first."""
    sums: dict[str, float] = defaultdict(float)
    for name, contribution in contributions.items():
        sums[group_of(name)] += contribution
    return dict(sorted(sums.items(), key=lambda item: -abs(item[1])))
