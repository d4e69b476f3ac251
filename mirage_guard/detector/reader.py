"""What an encoder learns from our example sentences alone, without a single image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mirage_guard.detector.examples import SUBJECTLESS, Example, examples, topics
from mirage_guard.detector.observer import Observer
from mirage_guard.detector.routing import ROUTING_PROMPTS
from mirage_guard.detector.sentence_head import Basis, SentenceHead, Sentences
from mirage_guard.detector.topics import FAMILIES, TopicModel
from mirage_guard.detector.vectors import Array

_QUICK_EXAMPLES = 1000
_PROMPTS_KEPT = 384


@dataclass(frozen=True)
class Reader:
    head: SentenceHead
    topics: TopicModel
    routing: Array


def quick_reader(observer: Observer) -> Reader:
    """A reader for an encoder that has no calibration, from as few examples as still serve."""
    chosen = examples()[:: len(examples()) // _QUICK_EXAMPLES]
    sentences = observer.sentences([example.text for example in chosen])
    basis = basis_of(sentences)
    return fit_reader(chosen, sentences, replace(basis, centres=basis.points(sentences)), observer)


def basis_of(sentences: Sentences) -> Basis:
    """Its centres are the caller's to choose."""
    return Basis(sentences.meanings.mean(axis=0), sentences.words.mean(axis=0), np.zeros(0))


def fit_reader(
    taught: Sequence[Example], sentences: Sentences, basis: Basis, observer: Observer
) -> Reader:
    known = topics()
    families = _table([[topic.family == family for family in FAMILIES] for topic in known])
    head = SentenceHead(basis, basis.solve(*basis.equations(sentences, targets(taught))), families)
    suits = _table([[asked.suits_images_of(shown) for shown in known] for asked in known])
    prompts = sentences.meanings[[example.names_subject for example in taught]]
    model = TopicModel(
        captions=observer.embed([caption for topic in known for caption in topic.looks]),
        caption_topics=_table([[a is b for b in known] for a in known for _ in a.looks]),
        suits=suits,
        kin=np.maximum(suits, families @ families.T),
        prompts=prompts[np.linspace(0, len(prompts) - 1, _PROMPTS_KEPT, dtype=int)],
    )
    return Reader(head, model, observer.embed(ROUTING_PROMPTS))


def targets(taught: Sequence[Example]) -> Array:
    """In the order of the head's columns. An example suits most of its topic: no specificity."""
    columns = [*(topic.name for topic in topics()), *SUBJECTLESS, None]
    return _table([[example.source == column for column in columns] for example in taught])


def _table(rows: list[list[bool]]) -> Array:
    return np.array(rows, dtype=np.float32)
