"""The decision, written once and without I/O. Every interface, and evaluation, drives it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Literal

from mirage_guard.verdict import Label, Reason, Verdict, Vote

if TYPE_CHECKING:
    from mirage_guard.detector.steps import Scoring

SelfAssessment = Literal["auto", "when_unsure", "always", "never", "inline"]

SENDS_EARLY = ("auto", "always")
VLM_CLASS = {Label.RELATED: 0.0, Label.UNRELATED: 1.0, Label.BLANK: 2.0}

_NOT_NEEDED = "Going by the model's vote, the request can be met without an image."

# In log-odds. A vote with this weight is right about seven times in eight.
_DECISIVE_WEIGHT = 2.0
# A fraction of the way from `release` to `high`. The second look seldom lifts a lower score past
# `high`: it does so for 0.2% of the train split's good pairs.
_BARELY_PASSES = 1 / 3
_EXPLANATIONS = {
    Reason.NO_IMAGE: "The request is about an image that is not there.",
    Reason.BLANK_IMAGE: "The image is blank or only noise.",
    Reason.ILLEGIBLE_IMAGE: "Nothing that the request needs can be made out in the image.",
    Reason.IMAGE_NOT_DELIVERED: "The provider answers without getting the image.",
    Reason.GENERAL_PROMPT: "The prompt assumes nothing about the image, and the image has content.",
    Reason.LOCAL_MATCH: "The image bears on the question.",
    Reason.LOCAL_MISMATCH: "The image does not show what the question is about.",
    Reason.PROBE_MATCH: "Going by the model's vote, the image bears on the question.",
    Reason.PROBE_MISMATCH: (
        "Going by the model's vote, the image does not show what the question is about."
    ),
}


class Doubt(Enum):
    """The local stages can't settle the request, whatever its score, so the vote decides."""

    OPEN = auto()
    """Without a vote, the local verdict stands."""
    TENTATIVE = auto()
    """Without a vote, the request passes."""


@dataclass(frozen=True)
class Rule:
    """How a score, the log-odds that a pair is related, becomes a decision.

    A score at or above `release` passes, and one between `low` and `high` is unsure. A vote with
    a large weight decides; one with a small weight is added to the score.
    """

    low: float
    release: float
    high: float
    vote_weights: Mapping[Label, float]
    is_measured: bool = False
    """The weights were measured on a backend, so its votes need no control."""

    def is_decisive(self, label: Label) -> bool:
        return self.vote_weights[label] * (1 if label is Label.RELATED else -1) >= _DECISIVE_WEIGHT


@dataclass(frozen=True)
class Assessment:
    """What the local stages found. Without a `rule`, nothing was scored."""

    verdict: Verdict
    score: float = 0.0
    rule: Rule | None = None
    subject: str = field(default="", repr=False)
    doubt: Doubt | None = None
    stand_in: str = field(default="", repr=False)
    """The text that was judged in place of a question with no subject."""
    may_be_illegible: bool = False
    """A probe is due, and a vote that nothing can be made out is believed."""
    unfinished: Scoring | None = None
    """If the second look is due and has not been taken, what it starts from."""
    is_partial: bool = False
    """Pages, scenes or sound were not looked at, so no vote can find a mismatch."""


def probability(score: float) -> float:
    return 0.5 * (1.0 + math.tanh(score / 2.0))


def verdict_for(label: Label, reason: Reason, p_related: float | None) -> Verdict:
    return Verdict(label, reason, _EXPLANATIONS[reason], p_related)


def local_verdict(score: float, rule: Rule) -> Verdict:
    if score >= rule.release:
        return verdict_for(Label.RELATED, Reason.LOCAL_MATCH, probability(score))
    return verdict_for(Label.UNRELATED, Reason.LOCAL_MISMATCH, probability(score))


def unchecked(explanation: str, reason: Reason = Reason.NOT_CHECKED) -> Verdict:
    return Verdict(Label.RELATED, reason, explanation)


def wants_probe(local: Assessment, mode: SelfAssessment) -> bool:
    """Whether stage 4 should run."""
    rule = local.rule
    if mode == "never":
        return False
    if local.doubt:
        return True
    if local.is_partial:
        return False
    if local.may_be_illegible and (local.verdict.released or mode != "when_unsure"):
        return True
    if rule is None:
        return mode == "always" and local.verdict.reason is Reason.GENERAL_PROMPT
    if mode == "always":
        return True
    if mode == "auto" and not local.verdict.released and rule.is_decisive(Label.RELATED):
        return True
    # Inline, the vote comes free with any answer that we might release.
    return rule.low <= local.score and (mode == "inline" or local.score < rule.high)


def expects_probe(first: Assessment, mode: SelfAssessment) -> bool:
    """Whether to start the probe now, as it will likely be due after the second look too."""
    rule = first.rule
    may_clear = rule and first.score >= rule.release + _BARELY_PASSES * (rule.high - rule.release)
    at_best = replace(first, score=math.inf) if may_clear else first
    return mode in SENDS_EARLY and wants_probe(at_best, mode)


def expects_control(local: Assessment) -> bool:
    """Whether a vote to release is likely, and would need a control: a refusal that is unsure."""
    is_unsure = local.rule is not None and local.score >= local.rule.low
    return is_unsure and needs_control(local, Vote.RELATED)


def needs_control(local: Assessment, vote: Vote) -> bool:
    """Whether the vote overturns the local verdict on a real image, from an unmeasured model."""
    if local.doubt or _confirms_illegible(local, vote) or (local.rule and local.rule.is_measured):
        return False
    return decide(local, vote).released != local.verdict.released


def decide(local: Assessment, vote: Vote | None) -> Verdict:
    """The final verdict. `vote` is None if there is none to believe."""
    verdict, rule = local.verdict, local.rule
    if vote is None:
        if local.doubt is Doubt.TENTATIVE:
            return restate(verdict, unchecked("No probe confirmed the doubt about this turn."))
        return verdict
    if local.is_partial and vote is Vote.UNRELATED_REAL:
        return verdict
    if local.doubt or _confirms_illegible(local, vote) or verdict.reason is Reason.GENERAL_PROMPT:
        releases = vote.releases
    elif rule is None:
        return verdict
    elif rule.is_decisive(vote.label):
        releases = vote.releases
    else:
        releases = local.score + rule.vote_weights[vote.label] >= rule.release
    outcome = _release(vote) if releases else _refusal(local, vote)
    if rule:
        # Kept on its side of the threshold, so that `p_related` ranks the verdicts as decided.
        score = local.score + rule.vote_weights[vote.label]
        score = max(score, rule.release) if releases else min(score, rule.release - 1e-6)
        outcome = replace(outcome, p_related=probability(score))
    return with_features(
        replace(restate(verdict, outcome), vote=vote), vlm_class=VLM_CLASS[vote.label]
    )


def restate(evidence: Verdict, outcome: Verdict) -> Verdict:
    """The decision of `outcome`, with the features, images and timings of `evidence`."""
    return replace(
        evidence,
        label=outcome.label,
        reason=outcome.reason,
        explanation=outcome.explanation,
        p_related=outcome.p_related,
    )


def with_features(verdict: Verdict, **features: float) -> Verdict:
    return replace(verdict, features={**verdict.features, **features})


def _confirms_illegible(local: Assessment, vote: Vote) -> bool:
    return local.may_be_illegible and vote in (Vote.ILLEGIBLE, Vote.BLANK_OR_NOISE)


def _release(vote: Vote) -> Verdict:
    if vote is Vote.NOT_NEEDED:
        return Verdict(Label.RELATED, Reason.PROBE_MATCH, _NOT_NEEDED)
    return verdict_for(Label.RELATED, Reason.PROBE_MATCH, None)


def _refusal(local: Assessment, vote: Vote) -> Verdict:
    """Names the most exact cause that either side gave."""
    verdict = local.verdict
    is_unseen = verdict.reason is Reason.UNREADABLE_IMAGE and vote is not Vote.MISSING
    if verdict.label is Label.BLANK and not is_unseen:
        return verdict
    if vote is Vote.MISSING:
        return verdict_for(Label.BLANK, Reason.NO_IMAGE, None)
    if vote is Vote.ILLEGIBLE or _confirms_illegible(local, vote):
        return verdict_for(Label.BLANK, Reason.ILLEGIBLE_IMAGE, None)
    if local.doubt and vote is Vote.BLANK_OR_NOISE:
        reason = Reason.PROBE_MISMATCH if is_unseen else Reason.BLANK_IMAGE
        return verdict_for(Label.BLANK, reason, None)
    return verdict_for(Label.UNRELATED, Reason.PROBE_MISMATCH, None)
