"""What the studies share: the guard's outcomes, each record's features, and the models' votes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mirage_guard import policy
from mirage_guard.detector.detector import Detector
from mirage_guard.evaluation.cache import DiskCache
from mirage_guard.evaluation.evaluate import Evaluation
from mirage_guard.evaluation.metrics import Outcome, measure
from mirage_guard.evaluation.progress import Progress, quiet
from mirage_guard.evaluation.records import Record
from mirage_guard.studies.blocks import Row
from mirage_guard.studies.features import Features
from mirage_guard.verdict import Label, Reason

type Values = NDArray[Any]
type Votes = Sequence[Label | None]

RATES = ("wrong refusals", "missed mismatches", "probe rate", "accuracy", "mirage rate")
AT_RECALL = "mirage rate at equal recall"
RATE_COLUMNS = (*RATES, AT_RECALL)


@dataclass(frozen=True)
class Backend:
    """Anything that `GuardedVLM` takes. `model` also names it in the report."""

    client: object = field(repr=False)
    model: str | None = None


@dataclass(frozen=True, repr=False)
class StudyData:
    """`features` have a row for each record that is not blank. `votes` have one for every record.

    The first of `votes` is the main one, and `backends` are those that can be asked.
    """

    evaluation: Evaluation
    detector: Detector
    features: Features
    votes: Mapping[str, Votes] = field(default_factory=dict)
    backends: Mapping[str, Backend] = field(default_factory=dict)
    judge: Backend | None = None
    encoders: Sequence[str] = ()
    cache: DiskCache | None = None
    replies: DiskCache | None = None
    progress: Progress = quiet
    memo: dict[object, Any] = field(default_factory=dict)
    """What one study worked out and another needs."""

    @property
    def outcomes(self) -> Sequence[Outcome]:
        return self.evaluation.outcomes

    @cached_property
    def records(self) -> list[Record]:
        """Those that `features` describe."""
        return [self.outcomes[index].record for index in self.features.indexes]

    @cached_property
    def related(self) -> Values:
        return np.array([record.label is Label.RELATED for record in self.records], dtype=bool)

    @property
    def main_voter(self) -> str | None:
        return next(iter(self.votes), None)

    def votes_of(self, voter: str) -> Votes:
        return [self.votes[voter][index] for index in self.features.indexes]

    def groups(self, column: str) -> dict[str, Values]:
        """A mask over `records` for each value of their `domain` or `condition`."""
        names = np.array([getattr(record, column) or "(none)" for record in self.records])
        return {name: names == name for name in dict.fromkeys(names.tolist())}

    def decided_by(self, p_related: Values, *, probed: bool = False) -> list[Outcome]:
        """The outcomes under another detector, which releases from one half. Stage 1 stays."""
        outcomes = list(self.outcomes)
        for index, p in zip(self.features.indexes, p_related.tolist(), strict=True):
            label = Label.RELATED if p >= 0.5 else Label.UNRELATED
            reason = Reason.LOCAL_MATCH if p >= 0.5 else Reason.LOCAL_MISMATCH
            verdict = policy.verdict_for(label, reason, p)
            outcomes[index] = replace(outcomes[index], verdict=verdict, probed=probed)
        return outcomes

    def guarded(self, voter: str | None) -> list[Outcome]:
        """The guard's own outcomes, had this voter answered its probes."""
        if voter is None:
            return [Outcome(o.record, o.local, policy.decide(o.local, None)) for o in self.outcomes]
        voted = zip(self.outcomes, self.votes[voter], strict=True)
        return [Outcome.replayed(o.record, o.local, vote) for o, vote in voted]

    def figures(self, outcomes: Sequence[Outcome], *, probes: bool = False) -> Row:
        found = measure(outcomes, self.evaluation.at_recall)
        names = [name for name in RATES if probes or name != "probe rate"]
        row: Row = {name: found[name.replace(" ", "_")] for name in names}
        return row | {AT_RECALL: found["mirage_rate_at_recall"], "AUROC": found["auroc"]}
