"""The local stages that need a model, as one ordered list of steps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mirage_guard import policy
from mirage_guard.detector import calibration_file
from mirage_guard.detector.calibration import Calibration
from mirage_guard.detector.features import (
    needs_baseline,
    pair_features,
    second_look_features,
    subject_features,
)
from mirage_guard.detector.features.paper import Evidence, gather_evidence
from mirage_guard.detector.frames import most_promising, refined
from mirage_guard.detector.fusion import Fusion
from mirage_guard.detector.prompt.model import quick_prompt_model
from mirage_guard.detector.prompt.subject import SubjectFinder
from mirage_guard.detector.question import Question
from mirage_guard.detector.screening import Frame, image_results
from mirage_guard.detector.steps import Scoring, Step
from mirage_guard.encoders.heap import trim_heap
from mirage_guard.encoders.loading import load_runner, load_vlm_runner
from mirage_guard.encoders.presets import second_look_for
from mirage_guard.encoders.runner import Runner
from mirage_guard.encoders.vlm_runner import VlmRunner
from mirage_guard.errors import CalibrationError, EncoderError
from mirage_guard.policy import Assessment
from mirage_guard.verdict import Label, Reason

_ALL_SCORED = 10  # With more frames, scoring stops at a clear match.


class Scorer:
    """There is a second look only if the calibration has one and `vlm` is given."""

    def __init__(
        self,
        runner: Runner,
        calibration: Calibration,
        max_false_refusals: float = 0.05,
        vlm: VlmRunner | None = None,
    ) -> None:
        if not calibration.accepts(runner.encoder):
            raise CalibrationError(
                f'The calibration was fitted for "{calibration.encoder}", '
                f'and "{runner.name}" has other weights.'
            )
        look = calibration.second_look if vlm else None
        if vlm and look and look.fingerprint != vlm.fingerprint:
            raise CalibrationError(
                "The second look's model is not the one that the calibration was fitted for. "
                "Run `mirage-guard download` again."
            )
        self.runner, self.max_false_refusals = runner, max_false_refusals
        self.vlm = vlm if look else None
        self.prompt_model = calibration.prompt_model or quick_prompt_model(runner)
        self.calibration = replace(calibration, prompt_model=self.prompt_model, second_look=look)
        self.rule = self.calibration.rule(max_false_refusals)
        self.needs_baseline = needs_baseline(calibration.fusion.names)
        self.subjects = SubjectFinder(runner, self.prompt_model.head)
        if calibration.reference:
            _ = calibration.reference.regression  # solved now rather than in the first request

    @property
    def steps(self) -> list[Step]:
        """Those of the first look."""
        return [
            Step("subject", self._find_subjects),
            Step("encode", self._encode, applies=self._may_assume_something),
            Step("fuse", self._fuse, applies=lambda scoring: bool(scoring.evidence)),
        ]

    def first_look(self, jobs: Sequence[tuple[list[Frame], Question]]) -> list[Assessment]:
        batch = [Scoring(frames, question, self.rule) for frames, question in jobs]
        for step in self.steps:
            batch = step(batch)
        return [
            replace(self._conclude(s), unfinished=s if self._is_unsure(s) else None) for s in batch
        ]

    def second_look(self, unfinished: Sequence[Scoring]) -> list[Assessment]:
        return [*map(self._conclude, Step("second_look", self._look_again)(unfinished))]

    def _conclude(self, scoring: Scoring) -> Assessment:
        if scoring.scores:
            local = _by_best_frame(scoring, self.calibration.pooled(scoring.scores))
        else:
            local = _as_general(scoring)
        verdict = replace(
            local.verdict, timings=scoring.timings, calibration_id=self.calibration.id
        )
        return replace(local, verdict=verdict)

    def with_runner(self, runner: Runner, vlm: VlmRunner | None = None) -> Scorer:
        return Scorer(runner, self.calibration, self.max_false_refusals, vlm or self.vlm)

    def fusion_for(self, features: Mapping[str, float]) -> Fusion:
        """The fusion that scored a frame with these features."""
        look = self.calibration.second_look
        return look.fusion if look and "second_look" in features else self.calibration.fusion

    def _may_assume_something(self, scoring: Scoring) -> bool:
        subject = scoring.subject
        return not (subject.is_surely_general if self.vlm else subject.is_general)

    def _is_unsure(self, scoring: Scoring) -> bool:
        # A file that was only sampled is never refused, so a second look would change nothing.
        if not self.vlm or any(frame.is_sample for frame in scoring.usable_frames):
            return False
        scores, is_general = scoring.scores, scoring.subject.is_general
        return bool(scores) and self.calibration.needs_second_look(scores, is_general)

    def _find_subjects(self, batch: list[Scoring]) -> list[Scoring]:
        subjects = self.subjects.find([scoring.question for scoring in batch])
        return [replace(s, subject=subject) for s, subject in zip(batch, subjects, strict=True)]

    def _encode(self, batch: list[Scoring]) -> list[Scoring]:
        few = [s for s in batch if len(s.usable_frames) <= _ALL_SCORED]
        found = iter(self._evidence([(f, s.subject.text) for s in few for f in s.usable_frames]))
        return [
            replace(s, evidence={frame: next(found) for frame in s.usable_frames})
            if len(s.usable_frames) <= _ALL_SCORED
            else self._encode_until_clear(s)
            for s in batch
        ]

    def _encode_until_clear(self, scoring: Scoring) -> Scoring:
        """Stops once the frames so far pass, with no need of a second look or a probe."""
        frames, size = scoring.usable_frames, self.runner.encoder.runtime.batch_size
        clear = max(scoring.rule.high, self.calibration.sure_above)
        evidence: dict[Frame, Evidence] = {}
        scores: dict[Frame, float] = {}
        for part in (frames[start : start + size] for start in range(0, len(frames), size)):
            found = self._evidence([(frame, scoring.subject.text) for frame in part])
            evidence |= (new := dict(zip(part, found, strict=True)))
            scores |= self._fuse([replace(scoring, evidence=new)])[0].scores
            if max(self.calibration.pooled(scores).values()) >= clear:
                break
        return replace(scoring, evidence=evidence)

    def _evidence(self, pairs: list[tuple[Frame, str]]) -> list[Evidence]:
        return gather_evidence(pairs, self.runner, self.prompt_model.routing, self.needs_baseline)

    def _fuse(self, batch: list[Scoring]) -> list[Scoring]:
        fusion, reference, fused = self.calibration.fusion, self.calibration.reference, []
        for scoring in batch:
            features = {
                frame: pair_features(evidence, scoring.subject, self.prompt_model, reference)
                for frame, evidence in scoring.evidence.items()
            }
            scores = {frame: fusion.score(values) for frame, values in features.items()}
            fused.append(replace(scoring, features=features, scores=scores))
        return fused

    def _look_again(self, batch: list[Scoring]) -> list[Scoring]:
        look, chosen = self.calibration.second_look, [most_promising(s.scores) for s in batch]
        assert look is not None and self.vlm is not None
        pairs = [(f, s.subject.text) for s, own in zip(batch, chosen, strict=True) for f in own]
        states, looked = iter(self.vlm.read_against_grey(pairs)), []
        for scoring, frames in zip(batch, chosen, strict=True):
            features = dict(scoring.features)
            for frame in frames:
                added = second_look_features(look.readout.score(next(states)), scoring.subject)
                features[frame] = features[frame] | added
            second = {frame: look.fusion.score(features[frame]) for frame in frames}
            scores = refined(scoring.scores, second)
            looked.append(replace(scoring, features=features, scores=scores))
        return looked


def _by_best_frame(scoring: Scoring, scores: Mapping[Frame, float]) -> Assessment:
    rule = scoring.rule
    if not all(map(math.isfinite, scores.values())):
        raise EncoderError("The encoder gave values that are not finite.")
    if scoring.subject.partial:  # the unread part may name the real subject, so never refuse here
        # With no subject found, a high score means nothing either.
        most = rule.release if scoring.subject.p_general > 0.5 else math.inf
        scores = {frame: min(max(score, rule.release), most) for frame, score in scores.items()}
    verdicts = {frame: policy.local_verdict(score, rule) for frame, score in scores.items()}
    best = max(scores, key=scores.__getitem__)
    images = image_results(scoring.frames, verdicts)
    verdict = replace(verdicts[best], features=scoring.features[best], images=images)
    return Assessment(verdict, scores[best], rule, scoring.subject.text)


def _as_general(scoring: Scoring) -> Assessment:
    # No image was scored, so `p_related` is the probability that the prompt is general.
    verdict = policy.verdict_for(Label.RELATED, Reason.GENERAL_PROMPT, scoring.subject.p_general)
    features = scoring.usable_frames[0].features | subject_features(scoring.subject)
    images = image_results(scoring.frames, dict.fromkeys(scoring.usable_frames, verdict))
    return Assessment(replace(verdict, features=features, images=images))


def load_scorer(
    encoder: str, calibration: str | None, device: str | None, max_false_refusals: float
) -> Scorer:
    # Read first, so that a bad file fails before a model is downloaded.
    chosen = calibration_file.read_calibration(Path(calibration or calibration_file.DEFAULT))
    runner = load_runner(encoder, device)
    if calibration is None and not chosen.accepts(runner.encoder):
        chosen = calibration_file.read_calibration(calibration_file.PORTABLE)
    preset = second_look_for(encoder) if chosen.second_look else None
    vlm = load_vlm_runner(preset, runner) if preset else None
    scorer = Scorer(runner, chosen, max_false_refusals, vlm)
    trim_heap()
    return scorer
