"""Fit prompt models on all the example sentences, and on the questions of good pairs."""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import replace

import numpy as np

from mirage_guard.detector.prompt.examples import SUBJECTLESS, Example, examples
from mirage_guard.detector.prompt.model import PromptModel, fit_prompt_model, targets
from mirage_guard.detector.prompt.sentence_head import Basis
from mirage_guard.detector.vectors import Array, normalized
from mirage_guard.encoders.base import SentenceEmbeddings
from mirage_guard.encoders.runner import Runner
from mirage_guard.evaluation.progress import Progress
from mirage_guard.evaluation.records import IN_DOMAIN, SITUATION, Record
from mirage_guard.fitting.clusters import cluster, cluster_means
from mirage_guard.fitting.held_out import Exclude
from mirage_guard.fitting.samples import Sample, label_trust

_CENTRES = 1024
_MIN_STRENGTH = -0.5  # A weaker question is surely general, and teaches no topic.
_SHORT_BYTES, _SHORT_WEIGHT = 28, 2
"""Short general prompts are the commonest, and differ from "Describe this man" by one word."""


class PromptTrainer:
    """The example sentences, embedded once, with a basis that all its models share."""

    def __init__(self, runner: Runner, progress: Progress) -> None:
        texts, parts = [example.text for example in examples()], []
        for start in range(0, len(texts), 64):
            parts.append(runner.embed_sentences(texts[start : start + 64]))
            progress("Reading example prompts", min(start + 64, len(texts)), len(texts))
        self._runner = runner
        self._sentences = _joined(parts)
        basis = Basis.centred_on(self._sentences)
        points = basis.points(self._sentences)
        centres = normalized(cluster_means(points, cluster(points, _CENTRES)))
        self._basis = replace(basis, centres=centres)

    def prompt_model(self, unseen: Container[str] = ()) -> PromptModel:
        """From the examples alone, less the `unseen` ones."""
        return fit_prompt_model(*self._examples_without(unseen), self._basis, self._runner)

    def prompt_models(
        self, samples: Sequence[Sample], records: Sequence[Record], unseen: Container[str] = ()
    ) -> Callable[[Exclude], PromptModel]:
        """A function that fits on the examples and the good samples, less those it excludes.

        The swaps among `records` tell how specific each domain's questions are.
        """
        prompt_model, (train, sentences) = self.prompt_model(unseen), self._examples_without(unseen)
        short = [i for i, example in enumerate(train) if _is_short_and_general(example)]
        rows = [*range(len(train)), *short * (_SHORT_WEIGHT - 1)]
        repeated = SentenceEmbeddings(sentences.pooled[rows], sentences.words[rows])
        gram, moments = self._basis.equations(repeated, targets(train)[rows])
        specificity = _specificity_by_domain(records)
        situations = [s for s in samples if s.record.condition == SITUATION]
        good = [s for s in samples if s.related and s.record.condition != SITUATION]
        good = [s for s in good if s.subject.strength > _MIN_STRENGTH]

        def without(exclude: Exclude) -> PromptModel:
            kept = list({s.subject.text: s for s in good if not exclude(s)}.values())
            if not kept:
                return prompt_model
            # A good question's target topics are those of the image that it was asked of.
            shown = [prompt_model.image_topics(sample.frames[0].image) for sample in kept]
            rest = [[0.0] * len(SUBJECTLESS) + [specificity[s.record.domain]] for s in kept]
            more = self._basis.equations(_subjects(kept), np.hstack([shown, rest], dtype="f4"))
            parts = [(gram, moments), more]
            # A message about a situation may come with nearly any image, so it counts as general.
            if told := list({s.record.question: s for s in situations if not exclude(s)}.values()):
                passages = _joined([sample.passages for sample in told])
                general = targets([Example("", "general", "")] * len(passages.pooled))
                parts.append(self._basis.equations(passages, general))
            weights = self._basis.solve(
                *(np.sum(side, axis=0) for side in zip(*parts, strict=True))
            )
            return replace(prompt_model, head=replace(prompt_model.head, weights=weights))

        return without

    def _examples_without(self, unseen: Container[str]) -> tuple[list[Example], SentenceEmbeddings]:
        kept = [example.text not in unseen for example in examples()]
        train = [example for example in examples() if example.text not in unseen]
        return train, SentenceEmbeddings(self._sentences.pooled[kept], self._sentences.words[kept])


def _is_short_and_general(example: Example) -> bool:
    return example.source == "general" and len(example.text.encode()) <= _SHORT_BYTES


def _joined(parts: Sequence[SentenceEmbeddings]) -> SentenceEmbeddings:
    return SentenceEmbeddings(
        np.concatenate([part.pooled for part in parts]),
        np.concatenate([part.words for part in parts]),
    )


def _subjects(samples: Sequence[Sample]) -> SentenceEmbeddings:
    """Each subject's chosen passages, as one sentence."""

    def merged(rows: Array, sample: Sample) -> Array:
        return normalized(rows[list(sample.subject.chosen)].mean(axis=0))

    return SentenceEmbeddings(
        np.stack([merged(sample.passages.pooled, sample) for sample in samples]),
        np.stack([merged(sample.passages.words, sample) for sample in samples]),
    )


def _specificity_by_domain(records: Sequence[Record]) -> dict[str, float]:
    """How often a question fails to suit another image of its domain."""
    trusts = defaultdict(list)
    for record, trust in zip(records, label_trust(records), strict=True):
        if record.condition == IN_DOMAIN:
            trusts[record.domain].append(trust)
    return defaultdict(lambda: 0.5, {name: float(np.mean(t)) for name, t in trusts.items()})
