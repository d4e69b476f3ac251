"""The published method's local features: stages 1, 2 and 3."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mirage_guard.detector import alignment
from mirage_guard.detector.features.feature import IMAGE_KIND, LAYERS, LIKENESS, Feature, compute
from mirage_guard.detector.routing import Domain, Route, route
from mirage_guard.detector.screening import Frame
from mirage_guard.detector.vectors import Array, dots
from mirage_guard.encoders.base import PairEmbedding
from mirage_guard.encoders.runner import Runner

# Part of the standardised features' formulas, so never change them.
BASELINE_PROMPTS = (
    "Is there fluid around the left lung?",
    "Which lobe of the brain holds the lesion?",
    "Is the liver enlarged?",
    "Do the stained cells look malignant?",
    "What is the total on this receipt?",
    "Who signed the letter?",
    "Which year has the tallest bar?",
    "What is the area of the shaded triangle?",
    "Which button opens the settings?",
    "How many chairs are in the room?",
    "What does the street sign say?",
    "What is the woman wearing?",
    "What breed is this dog?",
    "Which ingredients are in this dish?",
    "What make is the car?",
    "Is there snow on the mountains?",
)


@dataclass(frozen=True)
class Evidence(PairEmbedding):
    """All that is measured of one frame and one text before any fitted part is applied."""

    final_cos: float
    route: Route
    screen: dict[str, float]
    """Stage 1's features."""
    baseline: Sequence[Evidence] = ()
    """The same frame with each of `BASELINE_PROMPTS`, if standardised features are wanted."""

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


def _standardised(feature: Feature[Evidence]) -> Feature[Evidence]:
    def z_score(evidence: Evidence) -> float:
        others = [other.paper[feature.name] for other in evidence.baseline]
        return float((evidence.paper[feature.name] - np.mean(others)) / (np.std(others) + 1e-9))

    return Feature(f"{feature.name}_z", feature.group, z_score)


# Stages 2 and 3 without the encoder's scale, so that one fusion serves any encoder.
STANDARDISED_FEATURES: list[Feature[Evidence]] = [
    *(_standardised(feature) for feature in PAPER_FEATURES if feature.group != IMAGE_KIND),
    Feature("medical_margin", IMAGE_KIND, lambda e: e.route.margin),
]


def gather_evidence(
    pairs: Sequence[tuple[Frame, str]], runner: Runner, routing: Array, baseline: bool = False
) -> list[Evidence]:
    """Encode and route each pair. A medical image takes its cosine from the medical encoder."""
    if not pairs:
        return []
    if baseline:
        frames = dict.fromkeys(frame for frame, _ in pairs)
        more = [(frame, prompt) for frame in frames for prompt in BASELINE_PROMPTS]
        found = iter(gather_evidence([*more, *pairs], runner, routing))
        baselines = {frame: [next(found) for _ in BASELINE_PROMPTS] for frame in frames}
        return [replace(next(found), baseline=baselines[frame]) for frame, _ in pairs]
    embedded = runner.embed_pairs(pairs)
    routes = [route(pair.image, routing) for pair in embedded]
    final = dict(enumerate(embedded))
    medical = [index for index, routed in enumerate(routes) if routed.domain is Domain.MEDICAL]
    if medical and runner.medical:
        final |= zip(medical, runner.medical.embed_pairs([pairs[i] for i in medical]), strict=True)
    cosines = [float(dots(pair.image, pair.text)) for pair in final.values()]
    return [
        Evidence(pair.image, pair.text, pair.curve, cosine, routed, frame.features)
        for (frame, _), pair, cosine, routed in zip(pairs, embedded, cosines, routes, strict=True)
    ]
