"""`evaluate`: how the guard does on a data set."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from mirage_guard.concurrency import flow
from mirage_guard.detector.detector import Detector
from mirage_guard.errors import ArgumentTypeError, UsageError
from mirage_guard.evaluation.cache import with_disk_cache
from mirage_guard.evaluation.metrics import PAPER_RECALL, Metrics, Outcome, measure
from mirage_guard.evaluation.progress import Progress
from mirage_guard.evaluation.records import Record, read_records
from mirage_guard.evaluation.run import for_each_request
from mirage_guard.evaluation.votes import CacheChoice, Voter, cache_for, live_voter, recorded
from mirage_guard.gate.gate import Gate
from mirage_guard.gate.request import Request, judging
from mirage_guard.gate.settings import Config
from mirage_guard.policy import SelfAssessment
from mirage_guard.verdict import Label

type Mode = Literal["local", "votes", "live"]


@dataclass(frozen=True)
class Evaluation:
    """`outcomes` are in the records' order. `domains` and `languages` are empty if there is one."""

    outcomes: tuple[Outcome, ...] = field(repr=False)
    mode: Mode = "local"
    at_recall: float = PAPER_RECALL
    failed_probes: int = 0

    @cached_property
    def overall(self) -> Metrics:
        return measure(self.outcomes, self.at_recall)

    @cached_property
    def domains(self) -> dict[str, Metrics]:
        return self._by(lambda record: record.domain)

    @cached_property
    def languages(self) -> dict[str, Metrics]:
        return self._by(lambda record: record.lang)

    @property
    def calibration_id(self) -> str | None:
        return next(filter(None, (o.verdict.calibration_id for o in self.outcomes)), None)

    @property
    def notes(self) -> list[str]:
        """What a reader must know to read the figures rightly."""
        notes = []
        if self.mode == "votes":
            notes.append(
                "With votes replayed, missed mismatches counts only what the local stages let "
                "through without asking: on those records the vote is right by definition."
            )
        unrelated = [o.record for o in self.outcomes if o.record.label is Label.UNRELATED]
        if any(record.vote is None for record in unrelated):
            notes.append(
                "Without a recorded vote, missed mismatches goes by the label alone, though a "
                "swapped image often does bear on the question."
            )
        if unchecked := sum(not o.verdict.checked for o in self.outcomes):
            notes.append(
                f"{unchecked} of {len(self.outcomes)} records passed unchecked, as a PDF or video "
                "does when part of it is unread. They count as released."
            )
        probed = [o.verdict for o in self.outcomes if o.probed]
        silent = sum("vlm_class" not in verdict.features for verdict in probed)
        lacked = "had no recorded vote" if self.mode == "votes" else "got no readable class"
        for count, what in ((self.failed_probes, "failed"), (silent - self.failed_probes, lacked)):
            if count:
                notes.append(f"{count} of {len(probed)} probes {what}; the local verdict stood.")
        return notes

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain values, fit for strict JSON."""
        return {
            "mode": self.mode,
            "records": len(self.outcomes),
            "probes": sum(outcome.probed for outcome in self.outcomes),
            "failed_probes": self.failed_probes,
            "calibration_id": self.calibration_id,
            "at_recall": self.at_recall,
            "overall": _plain(self.overall),
            "domains": {name: _plain(metrics) for name, metrics in self.domains.items()},
            "languages": {name: _plain(metrics) for name, metrics in self.languages.items()},
            "notes": self.notes,
        }

    def _by(self, group_of: Callable[[Record], str | None]) -> dict[str, Metrics]:
        groups: dict[str, list[Outcome]] = defaultdict(list)
        for outcome in self.outcomes:
            groups[group_of(outcome.record) or "(none)"].append(outcome)
        if len(groups) < 2:
            return {}
        return {name: measure(groups[name], self.at_recall) for name in sorted(groups)}


def evaluate(
    data: str | os.PathLike[str] | Iterable[Record],
    *,
    detector: Detector | None = None,
    backend: object = None,
    model: str | None = None,
    votes: bool = False,
    self_assessment: SelfAssessment = "auto",
    at_recall: float = PAPER_RECALL,
    cache: CacheChoice = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Judge every record as the guard would: locally, with recorded `votes`, or with a `backend`.

    `data` is a file for `read_records`, or records, which are taken as they are. `cache` is a
    folder for embeddings and votes: None is the per-user one, and False keeps nothing.
    """
    if votes and backend is not None:
        raise UsageError("Replay the recorded votes or name a backend, not both.")
    if self_assessment == "inline":
        raise UsageError('Evaluation asks for no answers, so it can\'t be "inline".')
    if not 0 < at_recall <= 1:
        raise UsageError("at_recall is a share between 0 and 1, such as 0.95.")
    detector = Config(detector=detector, self_assessment=self_assessment).detector
    records = as_records(data, detector)
    if votes and not any(record.vote for record in records):
        raise UsageError('No record has a "vote" to replay.')
    if disk := cache_for(cache):
        detector = with_disk_cache(detector, disk)

    def run(mode: SelfAssessment, voter: Voter | None = None) -> tuple[Outcome, ...]:
        gate = Gate(Config(detector=detector, self_assessment=mode))

        def judge(record: Record, request: Request) -> Outcome:
            request = replace(request, is_blank_final=not (voter or record.vote))
            endpoint = voter.endpoint if voter else recorded(record.vote)
            with judging(expect=request.question.expect):
                local, verdict = flow.run(gate.judge(request, endpoint))
            if voter:  # The gate passes over a probe that fails.
                voter.raise_if_down()
            gate.announce(verdict)
            return Outcome(record, local, verdict, probed="probe" in verdict.timings)

        return tuple(for_each_request(judge, records, detector, "Checking", progress))

    if backend is None or self_assessment == "never":
        mode = self_assessment if votes else "never"
        return Evaluation(run(mode), "local" if mode == "never" else "votes", at_recall)
    with live_voter(backend, model, disk) as voter:
        outcomes = run(self_assessment, voter)
    return Evaluation(outcomes, "live", at_recall, voter.failed)


def as_records(
    data: str | os.PathLike[str] | Iterable[Record], detector: Detector
) -> Sequence[Record]:
    if isinstance(data, str | os.PathLike):
        return read_records(data, allow_private_urls=detector.allow_private_urls)
    records = list(data) if isinstance(data, Iterable) else [data]
    if not all(isinstance(record, Record) for record in records):
        raise ArgumentTypeError("The data must be a file's path, or a list of Record.")
    if not records:
        raise UsageError("There are no records.")
    return records


def _plain(metrics: Metrics) -> dict[str, Any]:
    return {name: figure and asdict(figure) for name, figure in metrics.items()}
