"""The corpus's train split as records: its samples, and model-labelled swaps."""

import csv
import json
import random
from collections import defaultdict
from collections.abc import Container
from dataclasses import replace
from pathlib import Path
from typing import Any

from mirage_guard import Label
from mirage_guard.evaluation.records import IN_DOMAIN, NegativeSampler, Record

# Its licence forbids commercial use, so nothing that ships may be fitted on it.
MEASURE_ONLY = "mmlongbench_doc"
_MAX_IMAGES = {"pathvqa": 200}
_QUESTIONS_AN_IMAGE = 4
_VOTES = Path(__file__).with_name("votes.csv")

type Row = dict[str, Any]


def read_jsonl(file: Path) -> list[Row]:
    return [json.loads(line) for line in file.read_text("utf-8").splitlines()]


def read_samples(corpus: Path, split: str) -> list[Record]:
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
        for row in read_jsonl(corpus / "samples.jsonl")
        if row["split"] == split
    ]


def by_domain(records: list[Record]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[record.domain].append(record)
    return dict(groups)


def shown_domain(record: Record) -> str:
    """The domain of the image. A swap's `domain` is that of its question."""
    image = record.images[0]
    return Path(image).parent.name if isinstance(image, str | Path) else "drawn"


def touches(record: Record, domains: Container[str]) -> bool:
    return record.domain in domains or shown_domain(record) in domains


def mismatch(record: Record, shown: Record, condition: str, vote: Label | None = None) -> Record:
    return replace(
        record, images=shown.images, label=Label.UNRELATED, condition=condition, vote=vote
    )


def limited(samples: list[Record], rng: random.Random) -> list[Record]:
    """A few questions an image, and fewer of the largest set's images, to bound a build's time."""
    kept = []
    for domain, own in by_domain(samples).items():
        asked = defaultdict(list)
        for sample in own:
            asked[sample.images].append(sample)
        for images in sorted(asked)[: _MAX_IMAGES.get(domain)]:
            kept += rng.sample(asked[images], min(len(asked[images]), _QUESTIONS_AN_IMAGE))
    return kept


def voted_records(samples: list[Record], rng: random.Random) -> list[Record]:
    """The samples and the in-domain swaps that have a model-labelled vote."""
    sampler = NegativeSampler(samples, rng)
    records = {sample.id: sample for sample in samples}
    by_images = {" ".join(Path(str(image)).stem for image in s.images): s for s in samples}
    swaps = []
    for row in csv.DictReader(_VOTES.read_text("utf-8").splitlines()):
        sample, shown, vote = records[row["sample"]], by_images[row["images"]], Label(row["vote"])
        if shown.images == sample.images:
            records[sample.id] = replace(sample, vote=vote)
        elif sampler.allows(sample.question, shown):
            swaps.append(mismatch(sample, shown, IN_DOMAIN, vote))
    return [record for record in (*records.values(), *swaps) if record.vote]
