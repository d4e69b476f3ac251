"""The decision, written once and without I/O. Every interface, and evaluation, drives it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from mirage_guard.verdict import Label, Reason, Verdict

SelfAssessment = Literal["when_unsure", "always", "never", "inline"]

VLM_CLASS = {Label.RELATED: 0.0, Label.UNRELATED: 1.0, Label.BLANK: 2.0}

_EXPLANATIONS = {
    Reason.BLANK_IMAGE: "The image is blank or only noise.",
    Reason.GENERAL_PROMPT: "The prompt assumes nothing about the image, and the image has content.",
    Reason.LOCAL_MATCH: "The image bears on the question.",
    Reason.LOCAL_MISMATCH: "The image does not show what the question is about.",
    Reason.PROBE_MATCH: "With the model's own view weighed in, the image bears on the question.",
    Reason.PROBE_MISMATCH: (
        "With the model's own view weighed in, the image does not show what the question is about."
    ),
}


@dataclass(frozen=True)
class Rule:
    """How a score, the log-odds that a pair is related, becomes a decision.

    A score at or above `release` passes. Between `low` and `high` it is worth a probe, whose
    class adds its entry of `vote_weights` to the score.
    """

    low: float
    release: float
    high: float
    vote_weights: Mapping[Label, float]


@dataclass(frozen=True)
class Assessment:
    """What the local stages found. Without a `rule`, nothing was scored."""

    verdict: Verdict
    score: float = 0.0
    rule: Rule | None = None
    subject: str = field(default="", repr=False)


@dataclass(frozen=True)
class Doubts:
    """Why a local refusal may not be the last word."""

    unseen_images: bool = False
    """The request has images whose pixels we can't have; only the provider can judge those."""
    borrowed_question: bool = False
    """The question is a system prompt, which is often not about the image at all."""


NO_DOUBTS = Doubts()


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


def wants_probe(local: Assessment, mode: SelfAssessment, doubts: Doubts = NO_DOUBTS) -> bool:
    """Whether stage 4 should run."""
    if mode == "never":
        return False
    if doubts.unseen_images and not local.verdict.released:
        return True
    if local.rule is None:
        return False
    if mode == "always" or (doubts.borrowed_question and not local.verdict.released):
        return True
    # Inline, the class comes free with any answer that we might release.
    return local.rule.low <= local.score and (mode == "inline" or local.score < local.rule.high)


def decide(local: Assessment, vote: Label | None, doubts: Doubts = NO_DOUBTS) -> Verdict:
    """The final verdict. `vote` is stage 4's class, or None if there is no readable one."""
    verdict = local.verdict
    if vote is None:
        if doubts.borrowed_question and verdict.reason is Reason.LOCAL_MISMATCH:
            why = (
                "The turn has no question, and no probe confirmed a mismatch with its instructions."
            )
            return _restate(verdict, unchecked(why), {})
        return verdict

    if doubts.unseen_images and not verdict.released:
        label, p_related = vote, None
    elif local.rule is None:
        return verdict
    else:
        score = local.score + local.rule.vote_weights[vote]
        excused = doubts.borrowed_question and vote is Label.RELATED
        label = Label.RELATED if excused or score >= local.rule.release else Label.UNRELATED
        p_related = probability(score)
    reason = Reason.PROBE_MATCH if label is Label.RELATED else Reason.PROBE_MISMATCH
    return _restate(verdict, verdict_for(label, reason, p_related), {"vlm_class": VLM_CLASS[vote]})


def _restate(evidence: Verdict, outcome: Verdict, features: Mapping[str, float]) -> Verdict:
    return replace(
        evidence,
        label=outcome.label,
        reason=outcome.reason,
        explanation=outcome.explanation,
        p_related=outcome.p_related,
        features={**evidence.features, **features},
    )
