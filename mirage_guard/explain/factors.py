"""The features, in a few groups with plain names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from fnmatch import fnmatchcase

OTHER = "Other"

# The first pattern that matches a feature's name decides.
_FACTORS = {
    "The kind of question": (
        "subject",
        "specificity",
        "log_passages",
        "topic_certainty",
        "images_*spread",
        "texts_familiarity",
        "expected_strength",
        "asks_*",
    ),
    "The kind of image": (
        "p_medical",
        "p_natural",
        "domain",
        "is_blank",
        "grey_std",
        "patch_variance_cv",
        "spectral_flatness",
        "texts_*spread",
        "images_familiarity",
        "shows_*",
    ),
    "Overall likeness": ("final_cos", "particular_*"),
    "Patches, layer by layer": ("late", "gain", "slope", "ias"),
    "Topics agree": ("topic_*",),
    "Fit beside other images": ("images_*",),
    "Fit beside other questions": ("texts_*", "prompt_*", "caption_margin"),
    "Like known good pairs": ("together_*", "expected_*", "usual_*"),
}


def factor_of(feature: str) -> str:
    for factor, patterns in _FACTORS.items():
        if any(fnmatchcase(feature, pattern) for pattern in patterns):
            return factor
    return OTHER


def by_factor(contributions: Mapping[str, float]) -> dict[str, float]:
    """Each group's sum, the largest effect first."""
    sums: dict[str, float] = defaultdict(float)
    for feature, share in contributions.items():
        sums[factor_of(feature)] += share
    return dict(sorted(sums.items(), key=lambda item: -abs(item[1])))
