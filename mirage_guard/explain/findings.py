"""The evidence behind one verdict, as plain data."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from PIL import Image

from mirage_guard.detector.detector import Detector
from mirage_guard.detector.features import by_group
from mirage_guard.detector.question import Question
from mirage_guard.detector.review import TEXT_MATCH
from mirage_guard.detector.screening import Frame
from mirage_guard.detector.vectors import Array
from mirage_guard.images import ImageInput
from mirage_guard.policy import Assessment, Rule
from mirage_guard.verdict import Label, Verdict

if TYPE_CHECKING:
    from mirage_guard.detector.scorer import Scorer


@dataclass(frozen=True)
class Breakdown:
    """How the best frame got its score. `score` is `baseline` plus the `factors`."""

    score: float
    rule: Rule
    baseline: float
    factors: dict[str, float]
    contributions: dict[str, float]
    patches: Array
    """Each patch's cosine with the subject over the later half of the layers, as a grid."""
    view: tuple[float, float, float, float]
    curve: Array
    typical_curves: Array | None


@dataclass(frozen=True, repr=False)
class Findings:
    """`frames` match `verdict.images`, and `best` is the index of the one that decided."""

    verdict: Verdict
    prompt: str
    subject: str
    frames: tuple[Image.Image, ...] = ()
    best: int = 0
    breakdown: Breakdown | None = None


def investigate(detector: Detector, image: ImageInput, question: Question) -> Findings:
    images = detector.read(image)
    local = detector.assess([(images, question)])[0]
    verdict = local.verdict
    findings = Findings(verdict, question.prompt, local.subject)
    if not (results := verdict.images):
        return findings
    frames = detector.frames(images, question)
    best = max(
        range(len(results)),
        key=lambda index: (results[index].label is not Label.BLANK, results[index].p_related or 0),
    )
    findings = replace(findings, frames=tuple(frame.pixels for frame in frames), best=best)
    if local.rule is None or verdict.calibration_id is None:  # A fake detector has no calibration.
        return findings
    return replace(findings, breakdown=_breakdown(detector.scorer, frames[best], local))


def _breakdown(scorer: Scorer, frame: Frame, local: Assessment) -> Breakdown:
    runner, fusion = scorer.runner, scorer.fusion_for(local.verdict.features)
    contributions = fusion.contributions(local.verdict.features)
    factors = by_group(contributions)
    if (lift := local.score - fusion.score(local.verdict.features)) > 1e-6:
        is_by_text = local.verdict.explanation.startswith(TEXT_MATCH)
        factors["The PDF's text" if is_by_text else "Prompt too long to read"] = lift
    elif lift < -1e-6:
        factors["One image among several"] = lift
    cosines = runner.patch_cosines(frame, local.subject)
    side = round(cosines.shape[1] ** 0.5)
    return Breakdown(
        score=local.score,
        rule=scorer.rule,
        baseline=fusion.baseline,
        factors=factors,
        contributions=contributions,
        patches=cosines[len(cosines) // 2 :].mean(axis=0).reshape(side, side),
        view=runner.encoder.preprocess.view(frame.pixels),
        curve=runner.embed_pairs([(frame, local.subject)])[0].curve,
        typical_curves=scorer.calibration.typical_curves,
    )
