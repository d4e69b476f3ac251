"""Stages 2 and 3 and our own features, gathered for each frame of a request."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from mirage_guard.detector.alignment import align
from mirage_guard.detector.observer import Observer
from mirage_guard.detector.reader import Reader
from mirage_guard.detector.reference import Reference, reference_features
from mirage_guard.detector.routing import Domain, route
from mirage_guard.detector.screening import Frame
from mirage_guard.detector.subject import Subject
from mirage_guard.detector.topics import topic_features
from mirage_guard.detector.vectors import Array, dots


@dataclass(frozen=True)
class Evidence:
    """One frame against one subject. `paper` holds the published method's local features."""

    image: Array
    text: Array
    curve: Array
    paper: dict[str, float]

    def features(
        self, subject: Subject, reader: Reader, reference: Reference | None
    ) -> dict[str, float]:
        return {
            **self.paper,
            **subject.features,
            **topic_features(
                self.image, self.text, subject.topics, reader.topics, reader.head.families
            ),
            **(reference_features(self.image, self.text, reference) if reference else {}),
        }


def gather(
    pairs: Sequence[tuple[Frame, str]], observer: Observer, routing: Array
) -> list[Evidence]:
    if not pairs:
        return []
    texts, sightings = observer.embed([text for _, text in pairs]), observer.sight(pairs)
    routes = [route(sighting.image, routing) for sighting in sightings]
    cosines = [float(dots(seen.image, text)) for seen, text in zip(sightings, texts, strict=True)]

    medical = [place for place, found in enumerate(routes) if found.domain is Domain.MEDICAL]
    if medical and observer.medical:
        second = observer.medical.sight([pairs[place] for place in medical])
        for place, seen in zip(medical, second, strict=True):
            cosines[place] = float(dots(seen.image, observer.medical.embed([pairs[place][1]])[0]))

    evidence = []
    for place, ((frame, _), seen) in enumerate(zip(pairs, sightings, strict=True)):
        stages = vars(align(cosines[place], seen.curve)) | vars(routes[place]) | frame.features
        paper = {name: float(value) for name, value in stages.items()}
        evidence.append(Evidence(seen.image, texts[place], seen.curve, paper))
    return evidence
