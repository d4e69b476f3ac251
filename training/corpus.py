"""The corpus's train split as records: good pairs, and swaps to learn from."""

from __future__ import annotations

import csv
import json
import random
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from mirage_guard import Label
from mirage_guard.evaluation.records import IN_DOMAIN, OUT_OF_DOMAIN, NegativeSampler, Record

# Its licence forbids commercial use, so nothing that ships may be fitted on it.
MEASURE_ONLY = "mmlongbench_doc"
# A question from one of these usually suits the images of the other.
_SIBLINGS = ({"vqa_rad", "slake"}, {"chartqa", "multichartqa"})
_SWAPS_A_DOMAIN = 500
_VOTES = Path(__file__).with_name("votes.csv")


def read_samples(corpus: Path, split: str) -> list[Record]:
    rows = map(json.loads, (corpus / "samples.jsonl").read_text("utf-8").splitlines())
    return [
        Record(
            tuple(corpus / image for image in row["images"]),
            row["question"],
            row["options"],
            domain=row["domain"],
            lang=row["lang"],
            id=row["id"],
            answer=row["answer"],
        )
        for row in rows
        if row["split"] == split
    ]


def by_domain(records: list[Record]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[record.domain].append(record)
    return dict(groups)


def mismatch(record: Record, shown: Record, condition: str, vote: Label | None = None) -> Record:
    return replace(
        record, images=shown.images, label=Label.UNRELATED, condition=condition, vote=vote
    )


def with_swaps(samples: list[Record], rng: random.Random) -> list[Record]:
    sampler, domains = NegativeSampler(samples, rng), by_domain(samples)
    records = _with_votes(samples, sampler)
    for domain, own in domains.items():
        others = [name for name in domains if name != domain and {name, domain} not in _SIBLINGS]
        for sample in rng.sample(own, min(len(own), _SWAPS_A_DOMAIN)):
            near = sampler.draw(sample, [domain], IN_DOMAIN)
            far = sampler.draw(sample, [rng.choice(others)], OUT_OF_DOMAIN)
            records += filter(None, (near, far))
    return records


def _with_votes(samples: list[Record], sampler: NegativeSampler) -> list[Record]:
    """The samples, and the in-domain swaps that have a model-labelled vote."""
    records = {sample.id: sample for sample in samples}
    by_images = {" ".join(Path(str(image)).stem for image in s.images): s for s in samples}
    swaps = []
    for row in csv.DictReader(_VOTES.read_text("utf-8").splitlines()):
        sample, shown, vote = records[row["sample"]], by_images[row["images"]], Label(row["vote"])
        if shown.images == sample.images:
            records[sample.id] = replace(sample, vote=vote)
        elif sampler.allows(sample.question, shown):
            swaps.append(mismatch(sample, shown, IN_DOMAIN, vote))
    return [*records.values(), *swaps]
