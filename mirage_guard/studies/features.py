"""Features as the paper takes them: for every record with content, on its whole question."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mirage_guard.detector.detector import Detector
from mirage_guard.detector.evidence import Evidence, gather
from mirage_guard.detector.observer import Observer
from mirage_guard.detector.question import Question
from mirage_guard.detector.routing import ROUTING_PROMPTS
from mirage_guard.detector.screening import Frame, Screen
from mirage_guard.detector.vectors import Array
from mirage_guard.evaluation.metrics import Outcome
from mirage_guard.evaluation.progress import Progress
from mirage_guard.evaluation.records import Record
from mirage_guard.pages import encodable
from mirage_guard.verdict import Label


@dataclass(frozen=True)
class Features:
    """Row by row, for the records at `places`."""

    places: Sequence[int]
    rows: Sequence[dict[str, float]]
    curves: Array

    def column(self, name: str) -> Array:
        return np.array([row[name] for row in self.rows], dtype=np.float32)


def frames_of(
    records: Sequence[Record], detector: Detector
) -> Iterator[tuple[list[int], list[Frame]]]:
    """For each distinct set of images: the places of its records, and its frames with content."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for place, record in enumerate(records):
        groups[record.image_names].append(place)
    screen = Screen()
    for places in groups.values():
        frames = screen.frames(detector.open(records[places[0]].images))
        yield places, [frame for frame in frames if not frame.blankness.is_blank]


def own_features(
    outcomes: Sequence[Outcome], detector: Detector, progress: Progress | None
) -> Features:
    """The paper's features and ours, from the detector's encoder."""
    scorer = detector.scorer
    places = [p for p, o in enumerate(outcomes) if o.local.verdict.label is not Label.BLANK]
    records = [outcomes[place].record for place in places]
    evidence = _evidence(records, detector, scorer.observer, progress)
    subjects = scorer.subjects([Question.of(r.question, r.options) for r in records])
    rows = [
        found.features(subject, scorer.reader, scorer.calibration.reference)
        for found, subject in zip(evidence, subjects, strict=True)
    ]
    return Features(places, rows, np.array([found.curve for found in evidence]))


def paper_features(
    records: Sequence[Record], detector: Detector, observer: Observer, progress: Progress | None
) -> Features:
    """The paper's features alone, which need no calibration, from any encoder."""
    evidence = _evidence(records, detector, observer, progress)
    curves = np.array([found.curve for found in evidence])
    return Features(range(len(records)), [found.paper for found in evidence], curves)


def _evidence(
    records: Sequence[Record], detector: Detector, observer: Observer, progress: Progress | None
) -> list[Evidence]:
    """Of a record's several images, the one with the highest `ias` stands for it."""
    routing = observer.embed(ROUTING_PROMPTS)
    best: dict[int, Evidence] = {}
    for places, frames in frames_of(records, detector):
        pairs = [(f, encodable(records[place].question)) for place in places for f in frames]
        found = iter(gather(pairs, observer, routing))
        for place in places:
            best[place] = max((next(found) for _ in frames), key=lambda e: e.paper["ias"])
        if progress:
            progress("Measuring features", len(best), len(records))
    return [best[place] for place in range(len(records))]
