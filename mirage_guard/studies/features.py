"""Features as the paper takes them: for every record with content, on its whole question."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mirage_guard.detector.detector import Detector
from mirage_guard.detector.features import pair_features
from mirage_guard.detector.features.paper import Evidence, gather_evidence
from mirage_guard.detector.routing import ROUTING_PROMPTS
from mirage_guard.detector.vectors import Array
from mirage_guard.encoders.runner import Runner
from mirage_guard.evaluation.metrics import Outcome
from mirage_guard.evaluation.progress import Progress
from mirage_guard.evaluation.records import Record
from mirage_guard.evaluation.run import frames_by_image
from mirage_guard.explain.render import encodable
from mirage_guard.verdict import Label, Verdict


@dataclass(frozen=True)
class Features:
    """Row by row, for the records at `indexes`."""

    indexes: Sequence[int]
    rows: Sequence[dict[str, float]]
    curves: Array

    def column(self, name: str) -> Array:
        return np.array([row[name] for row in self.rows], dtype=np.float32)


def own_features(outcomes: Sequence[Outcome], detector: Detector, progress: Progress) -> Features:
    """The paper's features and ours, from the detector's encoder."""
    scorer = detector.scorer
    indexes = [p for p, o in enumerate(outcomes) if _has_content(o.local.verdict)]
    records = [outcomes[index].record for index in indexes]
    evidence = _evidence(records, detector, scorer.runner, progress)
    subjects = scorer.subjects.find([record.judged for record in records])
    rows = [
        pair_features(found, subject, scorer.prompt_model, scorer.calibration.reference)
        for found, subject in zip(evidence, subjects, strict=True)
    ]
    return Features(indexes, rows, np.array([found.curve for found in evidence]))


def paper_features(
    records: Sequence[Record], detector: Detector, runner: Runner, progress: Progress
) -> Features:
    """The paper's features alone, which need no calibration, from any encoder."""
    evidence = _evidence(records, detector, runner, progress)
    curves = np.array([found.curve for found in evidence])
    return Features(range(len(records)), [found.paper for found in evidence], curves)


def _has_content(verdict: Verdict) -> bool:
    """A long PDF passes unchecked even if every page that was seen is blank."""
    return verdict.label is not Label.BLANK and any(
        image.label is not Label.BLANK for image in verdict.images
    )


def _evidence(
    records: Sequence[Record], detector: Detector, runner: Runner, progress: Progress
) -> list[Evidence]:
    """Of a record's several images, the one with the highest `ias` stands for it."""
    routing = runner.embed_texts(ROUTING_PROMPTS)
    best: dict[int, Evidence] = {}
    for indexes, frames in frames_by_image(records, detector.allow_private_urls):
        pairs = [(f, encodable(records[index].question)) for index in indexes for f in frames]
        found = iter(gather_evidence(pairs, runner, routing))
        for index in indexes:
            best[index] = max((next(found) for _ in frames), key=lambda e: e.paper["ias"])
        progress("Measuring features", len(best), len(records))
    return [best[index] for index in range(len(records))]
