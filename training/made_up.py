"""Pairs that the corpus lacks: drawn documents, and prompts as applications write them."""

import io
import random
from collections import defaultdict
from dataclasses import replace
from functools import cache

from mirage_guard import Label
from mirage_guard.detector.prompt.examples import examples, topics
from mirage_guard.evaluation.records import GENERAL_PROMPT, OUT_OF_DOMAIN, NegativeSampler, Record
from mirage_guard.fitting.samples import Sample
from training.corpus import by_domain, mismatch
from training.drawn import draw_samples

DRAWN = "drawn"
# The topics whose prompts suit nearly every image of a corpus domain.
DOMAIN_TOPICS = {
    "vqa_rad": ("radiology", "medical"),
    "slake": ("radiology", "medical"),
    "vqa_med_2019": ("radiology", "medical"),
    "pathvqa": ("pathology", "medical"),
    "foot_ulcers": ("medical",),
    "drive_fundus": ("eye", "medical"),
    "sroie": ("receipt", "document"),
    "my_receipts": ("receipt", "document"),
    "chartqa": ("chart",),
    "multichartqa": ("chart",),
    "daquar": ("room",),
    "stvqa": ("street",),
    "mathvision": ("math_figure",),
    "covid_infographics": ("infographic", "document"),
}
_DRAWINGS = 180
_PROMPTS_A_DOMAIN = 200
_GENERAL_A_DOMAIN = 240
_EXAMPLE_FRACTION = 0.4
"""The rest stay unseen by the fusion, to fit the prompt model that makes its features."""


def drawn_records() -> list[Record]:
    """Good pairs, each with its topic as its `id`."""
    records = []
    for drawing in draw_samples(_DRAWINGS, seed=0):
        drawing.image.save(file := io.BytesIO(), "JPEG", quality=90)
        image = file.getvalue()
        records += [Record((image,), q, domain=DRAWN, id=drawing.topic) for q in drawing.questions]
    return records


def topics_of(record: Record) -> tuple[str, ...]:
    return (record.id,) if record.domain == DRAWN else DOMAIN_TOPICS.get(record.domain, ())


def clashes(topic: str, image: Record) -> bool:
    """Whether a prompt on `topic` is plainly out of place. Near kinds are neither good nor bad."""
    known = {topic.name: topic for topic in topics()}
    near = {"scan": "clinical", "page": "figure", "screen": "page", "art": "photo"}
    asked = known[topic]
    return bool(topics_of(image)) and not any(
        asked.suits_images_of(shown)
        or asked.family in (shown.family, near.get(shown.family))
        or shown.family == near.get(asked.family)
        for shown in map(known.__getitem__, topics_of(image))
    )


def made_up_records(samples: list[Record], rng: random.Random) -> list[Record]:
    drawn = drawn_records()
    domains = by_domain([*samples, *drawn])
    writer = _PromptWriter(rng)

    def clashing_image(topic: str) -> Record:
        while not clashes(topic, image := rng.choice(rng.choice(list(domains.values())))):
            pass
        return image

    records = [*drawn, *(mismatch(r, clashing_image(r.id), OUT_OF_DOMAIN) for r in drawn)]
    for own in domains.values():
        for image in rng.choices(own, k=_GENERAL_A_DOMAIN):
            records.append(_asked(image, writer.prompt("general"), GENERAL_PROMPT))
        for image in rng.choices(own, k=_PROMPTS_A_DOMAIN if topics_of(own[0]) else 0):
            topic = rng.choice((*topics_of(image), topics_of(image)[0]))
            records.append(fitting := _asked(image, writer.prompt(topic), "fitting_prompt"))
            records.append(mismatch(fitting, clashing_image(topic), "clashing_prompt"))
            foreign = rng.choice([other.name for other in topics() if clashes(other.name, image)])
            stray = _asked(image, writer.prompt(foreign), "clashing_prompt")
            records.append(replace(stray, label=Label.UNRELATED))
    sampler = NegativeSampler([*samples, *(r for r in records if r.label is Label.RELATED)], rng)
    return [r for r in records if r.label is Label.RELATED or sampler.allows(r.question, r)]


def is_read_as_meant(sample: Sample) -> bool:
    """False if boilerplate was taken for a task prompt's subject, which makes its label wrong."""
    if sample.record.condition not in ("fitting_prompt", "clashing_prompt"):
        return True
    task = next(line for line in sample.record.question.splitlines() if line in _task_sentences())
    return task[:25] in sample.subject.text or task[-25:] in sample.subject.text


@cache
def _task_sentences() -> set[str]:
    return {example.text for example in examples() if example.names_subject}


def _asked(image: Record, prompt: str, condition: str) -> Record:
    return Record(image.images, prompt, domain=image.domain, condition=condition)


class _PromptWriter:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._lines: dict[str, list[str]] = defaultdict(list)
        for example in examples():
            if rng.random() < _EXAMPLE_FRACTION:
                self._lines[example.source].append(example.text)

    def prompt(self, source: str) -> str:
        """A sentence alone, with a little around it, or anywhere in a long template."""
        rng = self._rng
        padding = rng.choice((0, 0, 0, 1, 2, rng.randint(4, 10), rng.randint(8, 24)))
        lines = [rng.choice(self._lines[source]), *rng.sample(self._lines["boilerplate"], padding)]
        lines += rng.sample(self._lines["general"], padding > 1)
        rng.shuffle(lines)
        return "\n\n".join(lines)
