"""Negatives for the fit: a question with another sample's image, unless that may answer it too."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Hashable

from mirage_guard.evaluation.records import IN_DOMAIN, OUT_OF_DOMAIN, NegativeSampler, Record
from training.corpus import by_domain, mismatch, shown_domain

HARD = "hard_negative"
SCANS = {"vqa_rad", "slake", "vqa_med_2019"}
CHARTS = {"chartqa", "multichartqa"}
PHOTOS = {"commvqa", "stvqa", "daquar", "mllm_bench"}
# Images of one family look alike, so a swap within it is hard, and may be answerable.
_FAMILIES = (
    SCANS | {"pathvqa"},
    CHARTS | {"covid_infographics", "scemqa", "mathvision"},
    PHOTOS,
)
_ANY_IMAGE = re.compile(
    r"\b(what|where|which|how|is|are|does|do|the|this|that|it|in|of|a|an|from|here|there|image"
    r"|picture|photo|shows?|shown|present|seen|kind|type|taken|describe)\b|\W"
)
_RARE_SHARE = 0.12
"""A word is rare if it is asked of less than this share of a domain's images."""
_CANDIDATES = 12


def swaps(samples: list[Record], rng: random.Random) -> list[Record]:
    """Up to three negatives a sample: from its domain, from its family, and from elsewhere."""
    sampler, words, domains = NegativeSampler(samples, rng), _Words(samples), by_domain(samples)

    def candidates(sample: Record, names: list[str]) -> list[Record]:
        drawn = (rng.choice(domains[rng.choice(names)]) for _ in range(_CANDIDATES))
        return [shown for shown in drawn if sampler.allows(sample.question, shown)]

    records = []
    for sample in samples:
        if not _ANY_IMAGE.sub("", sample.question.lower()):
            continue
        family = next(family for family in _FAMILIES if sample.domain in family)
        far = candidates(sample, sorted(domains.keys() - family))
        records += [mismatch(sample, shown, OUT_OF_DOMAIN) for shown in far[:1]]
        near = words.ruled_out(sample, candidates(sample, [sample.domain]))
        records += [mismatch(sample, shown, IN_DOMAIN) for shown in near[:1]]
        if hard := words.ruled_out(sample, candidates(sample, sorted(family & domains.keys()))):
            records.append(mismatch(sample, max(hard, key=lambda s: words.shared(sample, s)), HARD))
    # Pathology's questions were made from captions, and few can be told from another slide's.
    return [r for r in records if r.domain != "pathvqa" or shown_domain(r) != "pathvqa"]


def swaps_within_domain(samples: list[Record], condition: str, rng: random.Random) -> list[Record]:
    """Up to one negative a sample."""
    words, domains, records = _Words(samples), by_domain(samples), []
    for sample in samples:
        near = words.ruled_out(sample, rng.choices(domains[sample.domain], k=_CANDIDATES))
        records += [mismatch(sample, shown, condition) for shown in near[:1]]
    return records


class _Words:
    """What is known of each image: the words of its own questions and answers."""

    def __init__(self, samples: list[Record]) -> None:
        self._of_image: dict[Hashable, set[str]] = defaultdict(set)
        for sample in samples:
            self._of_image[sample.image_names] |= _stems(f"{sample.question} {sample.answer or ''}")
        self._common = {}
        for domain, own in by_domain(samples).items():
            images = {sample.image_names for sample in own}
            counts = Counter(word for image in images for word in self._of_image[image])
            self._common[domain] = {w for w, n in counts.items() if n >= _RARE_SHARE * len(images)}

    def ruled_out(self, sample: Record, candidates: list[Record]) -> list[Record]:
        """The candidates whose image is not known by several of the question's rare words.

        Votes uphold about four in five such swaps, and under half of the others.
        """
        rare = _stems(sample.question) - self._common[sample.domain]
        return [
            shown
            for shown in candidates
            if len(rare - self._of_image[shown.image_names]) >= (3 if shown.domain in SCANS else 2)
        ]

    def shared(self, sample: Record, shown: Record) -> int:
        return len(_stems(sample.question) & self._of_image[shown.image_names])


def _stems(text: str) -> set[str]:
    return {word[:6] for word in re.findall(r"[a-z]{4,}|\d{4}|[\u4e00-\u9fff]", text.lower())}
