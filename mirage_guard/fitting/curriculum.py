"""Fit readers on all the example sentences, and on the questions of good pairs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import replace

import numpy as np

from mirage_guard.detector.examples import SUBJECTLESS, Example, examples
from mirage_guard.detector.observer import Observer
from mirage_guard.detector.reader import Reader, basis_of, fit_reader, targets
from mirage_guard.detector.sentence_head import Sentences
from mirage_guard.detector.vectors import Array, normalized
from mirage_guard.evaluation.progress import Progress
from mirage_guard.evaluation.records import IN_DOMAIN
from mirage_guard.fitting.clusters import cluster, cluster_means
from mirage_guard.fitting.held_out import Without
from mirage_guard.fitting.samples import Sample, label_trust

_CENTRES = 1024
_SURELY_GENERAL = -0.5


class Curriculum:
    """The example sentences, embedded once, with a basis that all its readers share."""

    def __init__(self, observer: Observer, progress: Progress) -> None:
        texts, parts = [example.text for example in examples()], []
        for start in range(0, len(texts), 64):
            parts.append(observer.sentences(texts[start : start + 64]))
            progress("Reading example prompts", min(start + 64, len(texts)), len(texts))
        self._observer = observer
        self._sentences = Sentences(
            np.concatenate([part.meanings for part in parts]),
            np.concatenate([part.words for part in parts]),
        )
        basis = basis_of(self._sentences)
        points = basis.points(self._sentences)
        centres = normalized(cluster_means(points, cluster(points, _CENTRES)))
        self._basis = replace(basis, centres=centres)

    def reader(self, unseen: Container[str] = ()) -> Reader:
        """From the examples alone, less the `unseen` ones."""
        return fit_reader(*self._lessons(unseen), self._basis, self._observer)

    def readers(
        self, samples: Sequence[Sample], unseen: Container[str] = ()
    ) -> Callable[[Without], Reader]:
        """Makes readers that also learn from the good samples, less any part of them."""
        reader, (taught, sentences) = self.reader(unseen), self._lessons(unseen)
        gram, moments = self._basis.equations(sentences, targets(taught))
        specificity = _specificity_by_domain(samples)
        good = [s for s in samples if s.related and s.subject.strength > _SURELY_GENERAL]

        def without(hidden: Without) -> Reader:
            kept = list({s.subject.text: s for s in good if not hidden(s)}.values())
            if not kept:
                return reader
            # A good question is about the kind of image that it was asked of.
            shown = [reader.topics.of_image(sample.frames[0].image) for sample in kept]
            rest = [[0.0] * len(SUBJECTLESS) + [specificity[s.record.domain]] for s in kept]
            more = self._basis.equations(_subjects(kept), np.hstack([shown, rest], dtype="f4"))
            weights = self._basis.solve(gram + more[0], moments + more[1])
            return replace(reader, head=replace(reader.head, weights=weights))

        return without

    def _lessons(self, unseen: Container[str]) -> tuple[list[Example], Sentences]:
        kept = [example.text not in unseen for example in examples()]
        taught = [example for example in examples() if example.text not in unseen]
        return taught, Sentences(self._sentences.meanings[kept], self._sentences.words[kept])


def _subjects(samples: Sequence[Sample]) -> Sentences:
    """Each subject's chosen passages, as one sentence."""

    def merged(rows: Array, sample: Sample) -> Array:
        return normalized(rows[list(sample.subject.chosen)].mean(axis=0))

    return Sentences(
        np.stack([merged(sample.passages.meanings, sample) for sample in samples]),
        np.stack([merged(sample.passages.words, sample) for sample in samples]),
    )


def _specificity_by_domain(samples: Sequence[Sample]) -> dict[str, float]:
    """How often a question fails to suit another image of its domain."""
    trusts = defaultdict(list)
    for sample, trust in zip(samples, label_trust(samples), strict=True):
        if sample.record.condition == IN_DOMAIN:
            trusts[sample.record.domain].append(trust)
    return defaultdict(lambda: 0.5, {name: float(np.mean(t)) for name, t in trusts.items()})
