"""The published method's local features: stages 1, 2 and 3."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mirage_guard.detector import alignment
from mirage_guard.detector.features.feature import IMAGE_KIND, LAYERS, LIKENESS, Feature, compute
from mirage_guard.detector.routing import Domain, Route, route
from mirage_guard.detector.screening import Frame
from mirage_guard.detector.vectors import Array, dots
from mirage_guard.encoders.base import PairEmbedding
from mirage_guard.encoders.runner import Runner


@dataclass(frozen=True)
class Evidence(PairEmbedding):
    """All that is measured of one frame and one text before any fitted part is applied."""

    final_cos: float
    route: Route
    screen: dict[str, float]
    """Stage 1's features."""

    @cached_property
    def paper(self) -> dict[str, float]:
        return compute(PAPER_FEATURES, self) | self.screen


PAPER_FEATURES: list[Feature[Evidence]] = [
    Feature("final_cos", LIKENESS, lambda e: e.final_cos),
    Feature("late", LAYERS, lambda e: alignment.late(e.curve)),
    Feature("gain", LAYERS, lambda e: alignment.gain(e.curve)),
    Feature("slope", LAYERS, lambda e: alignment.slope(e.curve)),
    Feature("ias", LAYERS, lambda e: alignment.ias(e.final_cos, e.curve)),
    Feature("p_medical", IMAGE_KIND, lambda e: e.route.p_medical),
    Feature("p_natural", IMAGE_KIND, lambda e: e.route.p_natural),
    Feature("domain", IMAGE_KIND, lambda e: e.route.domain),
]


def gather_evidence(
    pairs: Sequence[tuple[Frame, str]], runner: Runner, routing: Array
) -> list[Evidence]:
    """Encode and route each pair. A medical image takes its cosine from the medical encoder."""
    if not pairs:
        return []
    embedded = runner.embed_pairs(pairs)
    routes = [route(pair.image, routing) for pair in embedded]
    final = dict(enumerate(embedded))
    medical = [index for index, found in enumerate(routes) if found.domain is Domain.MEDICAL]
    if medical and runner.medical:
        final |= zip(medical, runner.medical.embed_pairs([pairs[i] for i in medical]), strict=True)
    cosines = [float(dots(pair.image, pair.text)) for pair in final.values()]
    return [
        Evidence(pair.image, pair.text, pair.curve, cosine, found, frame.features)
        for (frame, _), pair, cosine, found in zip(pairs, embedded, cosines, routes, strict=True)
    ]
