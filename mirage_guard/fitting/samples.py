"""Records as the fit needs them: encoded once, weighted, and assigned to folds."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mirage_guard.detector.features.paper import Evidence, gather_evidence
from mirage_guard.detector.prompt.model import PromptModel
from mirage_guard.detector.prompt.sentence_head import SentenceHead
from mirage_guard.detector.prompt.subject import Subject, SubjectFinder
from mirage_guard.detector.vectors import Array
from mirage_guard.encoders.base import PairStates, SentenceEmbeddings
from mirage_guard.encoders.runner import Runner
from mirage_guard.encoders.vlm_runner import VlmRunner
from mirage_guard.evaluation.progress import Progress
from mirage_guard.evaluation.records import IN_DOMAIN, OUT_OF_DOMAIN, Record
from mirage_guard.evaluation.run import frames_by_image
from mirage_guard.verdict import Label

FOLDS = 8
_NEVER_SCORED = 0.95
"""Above this `p_general`, any refitted prompt model also finds it general: no second look."""
_SWAP_TRUST = 0.7
"""Without votes, the fraction of in-domain swaps that we take to be true mismatches."""


@dataclass(frozen=True)
class Sample:
    """A record that reaches the encoder, with the evidence of each frame that has content."""

    record: Record
    subject: Subject
    passages: SentenceEmbeddings
    frames: list[Evidence]
    image_hashes: list[int]
    states: list[PairStates]
    """The second look's, one a frame, if it was taken."""
    question_fold: int = 0
    """The fold of the image that the question was really asked of."""

    @property
    def related(self) -> bool:
        return self.record.label is Label.RELATED

    @property
    def fold(self) -> int:
        return min(self.image_hashes) % FOLDS

    def subject_under(self, head: SentenceHead) -> Subject:
        own = self.subject
        return Subject.of(own.passages, own.chosen, head.score(self.passages), own.declared)


def encode(
    records: Sequence[Record],
    runner: Runner,
    prompt_model: PromptModel,
    progress: Progress,
    vlm: VlmRunner | None,
    baseline: bool,
) -> list[Sample]:
    """Leaves out what is decided before any fitted part: blank images and empty prompts."""
    records = [record for record in records if record.label is not Label.BLANK]
    finder = SubjectFinder(runner, prompt_model.head)
    samples, done = [], 0
    for indexes, frames in frames_by_image(records):
        same_image = [records[index] for index in indexes]
        progress("Encoding", done := done + len(same_image), len(records))
        if not frames:
            continue
        subjects = finder.find([record.judged for record in same_image])
        asked = [pair for pair in zip(same_image, subjects, strict=True) if pair[1].text]
        pairs = [(frame, subject.text) for _, subject in asked for frame in frames]
        evidence = iter(gather_evidence(pairs, runner, prompt_model.routing, baseline))
        unsure = [(f, s.text) for _, s in asked if s.p_general < _NEVER_SCORED for f in frames]
        read = vlm.read_against_grey(unsure) if vlm and unsure else []
        states = dict(zip(unsure, read, strict=False))
        hashes = [int.from_bytes(frame.picture.key[:4]) for frame in frames]
        samples += [
            Sample(
                record,
                s,
                runner.embed_sentences(s.passages),
                [next(evidence) for _ in frames],
                hashes,
                [states[f, s.text] for f in frames if (f, s.text) in states],
            )
            for record, s in asked
        ]

    asked_in = {sample.record.question: sample.fold for sample in samples if sample.related}
    return [
        replace(s, question_fold=s.fold if s.related else asked_in.get(s.record.question, s.fold))
        for s in samples
    ]


def informative(samples: Sequence[Sample]) -> list[Sample]:
    """Without repeated rows, and with no more general prompts than other good pairs.

    A general prompt always passes. Many would leave the other pairs to bear all the refusals.
    """
    distinct: dict[Hashable, Sample] = {}
    for index, s in enumerate(samples):
        is_swap = s.record.condition in (IN_DOMAIN, OUT_OF_DOMAIN)  # Those may repeat by chance.
        distinct.setdefault(index if is_swap else (*s.image_hashes, s.subject.text, s.related), s)
    general = [key for key, s in distinct.items() if s.related and s.subject.is_general]
    others = sum(sample.related for sample in distinct.values()) - len(general)
    surplus = set(general[max(others, 1) :])
    return [sample for key, sample in distinct.items() if key not in surplus]


def spans_folds(samples: Sequence[Sample], *, related: bool) -> bool:
    """Whether some samples with that label are left to fit on, whichever fold is held out."""
    return len({sample.question_fold for sample in samples if sample.related is related}) > 1


def balanced_weights(samples: Sequence[Sample]) -> Array:
    """Each domain and condition counts about the same, however many records it has."""
    groups = [(s.record.domain, s.record.condition, s.related) for s in samples]
    sizes = Counter(groups)
    return np.array([300 / (sizes[group] + 30) for group in groups])


def label_trust(records: Sequence[Record]) -> Array:
    """How far each label can be believed.

    "Is this a CT?" can be answered from most scans, so many in-domain swaps are no mismatch, and a
    fit that believes them learns to refuse ordinary questions. Votes tell which ones, and how
    common they are among the domain's other swaps.
    """
    good = [r.vote is Label.RELATED for r in records if r.label is Label.RELATED and r.vote]
    confirmed: dict[str, list[bool]] = defaultdict(list)
    for record in records:
        if record.condition == IN_DOMAIN and record.vote:
            confirmed[record.domain].append(record.vote is not Label.RELATED)
    # A voter that doubts good pairs, or confirms no swap, is less reliable than the labels.
    credible = bool(good) and np.mean(good) > 0.9 and any(map(any, confirmed.values()))

    def trust(record: Record) -> float:
        if record.label is Label.RELATED or record.condition != IN_DOMAIN:
            return 1.0
        if not credible or record.domain not in confirmed:
            return _SWAP_TRUST
        if record.vote:
            return float(record.vote is not Label.RELATED)
        return float(np.mean(confirmed[record.domain]))

    return np.array([trust(record) for record in records])
