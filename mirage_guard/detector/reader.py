"""What an encoder learns from our example sentences alone, without a single image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mirage_guard.detector.examples import Example, examples, topics
from mirage_guard.detector.routing import ROUTING_PROMPTS
from mirage_guard.detector.subject import Embed, SubjectHead
from mirage_guard.detector.topics import FAMILIES, TopicModel
from mirage_guard.detector.vectors import Array, kernel, normalized

_PENALTY = 0.15
_QUICK_EXAMPLES = 1000
_PROMPTS_KEPT = 384


@dataclass(frozen=True)
class Reader:
    head: SubjectHead
    topics: TopicModel
    routing: Array


def quick_reader(embed: Embed) -> Reader:
    """A reader for an encoder that has no calibration, from as few examples as still serve."""
    chosen = examples()[:: len(examples()) // _QUICK_EXAMPLES]
    return fit_reader(chosen, embed)


def fit_reader(sentences: Sequence[Example], embed: Embed, centres: Array | None = None) -> Reader:
    """`centres` stand in for the sentences' embeddings where those are too many to keep."""
    vectors = embed([sentence.text for sentence in sentences])
    specific = np.array([sentence.names_subject for sentence in sentences])
    mean = vectors.mean(axis=0)
    centres = normalized((vectors if centres is None else centres) - mean)
    head = fit_head(mean, centres, vectors, specific.tolist())

    known = topics()
    labels = _table([[s.source == topic.name for topic in known] for s in sentences])
    suits = _table([[asked.suits_images_of(shown) for shown in known] for asked in known])
    prompts = vectors[specific]
    model = TopicModel(
        weights=_ridge(centres, normalized(prompts - mean), labels[specific]),
        captions=embed([caption for topic in known for caption in topic.looks]),
        caption_topics=_table([[a is b for b in known] for a in known for _ in a.looks]),
        suits=suits,
        kin=np.maximum(suits, _table([[a.family == b.family for b in known] for a in known])),
        families=_table([[topic.family == family for family in FAMILIES] for topic in known]),
        prompts=prompts[np.linspace(0, len(prompts) - 1, _PROMPTS_KEPT, dtype=int)],
    )
    return Reader(head, model, embed(ROUTING_PROMPTS))


def fit_head(mean: Array, centres: Array, vectors: Array, specific: Sequence[bool]) -> SubjectHead:
    targets = np.where(specific, 1.0, -1.0).astype(np.float32)
    return SubjectHead(mean, centres, _ridge(centres, normalized(vectors - mean), targets))


def _ridge(centres: Array, points: Array, targets: Array) -> Array:
    """Kernel ridge regression, restricted to functions of the nearness to `centres`."""
    nearness = kernel(points @ centres.T)
    gram = (nearness.T @ nearness).astype(np.float64) + _PENALTY * kernel(centres @ centres.T)
    gram[np.diag_indices_from(gram)] += 0.01
    return np.linalg.solve(gram, nearness.T @ targets).astype(np.float32)


def _table(rows: list[list[bool]]) -> Array:
    return np.array(rows, dtype=np.float32)
