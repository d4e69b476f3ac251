"""The stages that need an encoder: find the subject, route, align and fuse."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mirage_guard import policy
from mirage_guard.cache import BatchCache
from mirage_guard.detector import calibration_file
from mirage_guard.detector.calibration import Calibration
from mirage_guard.detector.evidence import gather
from mirage_guard.detector.observer import Observer, load_observer
from mirage_guard.detector.question import Question
from mirage_guard.detector.reader import quick_reader
from mirage_guard.detector.screening import Frame, image_results
from mirage_guard.detector.sentence_head import Reading
from mirage_guard.detector.subject import Subject, find_subjects
from mirage_guard.detector.vectors import Array
from mirage_guard.errors import CalibrationError, EncoderError
from mirage_guard.policy import Assessment
from mirage_guard.verdict import Label, Reason

_PROMPT_CHARACTERS_KEPT = 4_000_000
_SENTENCES_KEPT = 4096


class Scorer:
    def __init__(
        self, observer: Observer, calibration: Calibration, max_false_refusals: float = 0.05
    ) -> None:
        if calibration.fingerprint not in (None, observer.encoder.fingerprint):
            raise CalibrationError(
                f'The calibration was fitted for "{calibration.encoder}", '
                f'and "{observer.name}" has other weights.'
            )
        self.observer, self.max_false_refusals = observer, max_false_refusals
        self.reader = calibration.reader or quick_reader(observer)
        self.calibration = replace(calibration, reader=self.reader)
        self.rule = calibration.rule(max_false_refusals)
        self._subjects: BatchCache[tuple[Question, Subject]] = BatchCache(
            _PROMPT_CHARACTERS_KEPT, lambda kept: 1000 + len(kept[0].prompt)
        )
        self._readings: BatchCache[tuple[Array, ...]] = BatchCache(_SENTENCES_KEPT)
        if calibration.reference:
            _ = calibration.reference.regression  # solved now rather than in the first request

    def with_observer(self, observer: Observer) -> Scorer:
        return Scorer(observer, self.calibration, self.max_false_refusals)

    def subjects(self, questions: Sequence[Question]) -> list[Subject]:
        fits = self.observer.encoder.fits

        def read(new: list[Question]) -> list[tuple[Question, Subject]]:
            return list(zip(new, find_subjects(new, self._read, fits), strict=True))

        found = self._subjects.fill({question: question for question in questions}, read)
        return [found[question][1] for question in questions]

    def assess(self, jobs: Sequence[tuple[list[Frame], Question]]) -> list[Assessment]:
        clock = [time.perf_counter()]
        subjects = self.subjects([question for _, question in jobs])
        clock.append(time.perf_counter())
        judged = [
            [] if subject.is_general else [f for f in frames if not f.blankness.is_blank]
            for (frames, _), subject in zip(jobs, subjects, strict=True)
        ]
        pairs = [(f, s.text) for frames, s in zip(judged, subjects, strict=True) for f in frames]
        evidence = iter(gather(pairs, self.observer, self.reader.routing))
        clock.append(time.perf_counter())
        assessments = []
        for (frames, _), subject, chosen in zip(jobs, subjects, judged, strict=True):
            reference = self.calibration.reference
            found = {f: next(evidence).features(subject, self.reader, reference) for f in chosen}
            assessments.append(
                self._fuse(frames, subject, found) if found else _pass(frames, subject)
            )
        clock.append(time.perf_counter())

        spans = zip(("subject", "encode", "fuse"), clock, clock[1:], strict=False)
        timings = {stage: (end - start) / len(jobs) for stage, start, end in spans}
        stamp: dict[str, Any] = {"timings": timings, "calibration_id": self.calibration.id}
        return [replace(a, verdict=replace(a.verdict, **stamp)) for a in assessments]

    def _read(self, sentences: Sequence[str]) -> Reading:
        """Remembered one by one, so that a template with a new question costs only that."""

        def rows(new: list[str]) -> list[tuple[Array, ...]]:
            reading = self.reader.head.read(self.observer.sentences(new))
            return list(zip(*vars(reading).values(), strict=True))

        found = self._readings.fill({sentence: sentence for sentence in sentences}, rows)
        columns = zip(*(found[sentence] for sentence in sentences), strict=True)
        return Reading(*map(np.array, columns))

    def _fuse(
        self, frames: list[Frame], subject: Subject, features: dict[Frame, dict[str, float]]
    ) -> Assessment:
        """A request is as good as its best frame."""
        try:
            scores = {f: self.calibration.fusion.score(found) for f, found in features.items()}
        except KeyError as error:
            raise CalibrationError(f"The calibration needs an unknown feature, {error}.") from error
        if not all(map(math.isfinite, scores.values())):
            raise EncoderError("The encoder gave values that are not finite.")
        if subject.partial:  # the unread part may name the real subject, so leave it to a probe
            scores = {frame: max(score, self.rule.release) for frame, score in scores.items()}
        verdicts = {
            frame: policy.local_verdict(score, self.rule) for frame, score in scores.items()
        }
        best = max(scores, key=scores.__getitem__)
        verdict = replace(
            verdicts[best], features=features[best], images=image_results(frames, verdicts)
        )
        return Assessment(verdict, scores[best], self.rule, subject.text)


def _pass(frames: list[Frame], subject: Subject) -> Assessment:
    # The image was not scored, so the confidence is that of the prompt being general.
    verdict = policy.verdict_for(Label.RELATED, Reason.GENERAL_PROMPT, subject.p_general)
    shown = [frame for frame in frames if not frame.blankness.is_blank]
    features = shown[0].features | subject.features
    images = image_results(frames, dict.fromkeys(shown, verdict))
    return Assessment(replace(verdict, features=features, images=images))


def load_scorer(
    encoder: str, calibration: str | None, device: str | None, max_false_refusals: float
) -> Scorer:
    # Read first: a bad file should not cost a model's download.
    chosen = calibration_file.read_calibration(Path(calibration or calibration_file.DEFAULT))
    observer = load_observer(encoder, device)
    if calibration is None and chosen.fingerprint != observer.encoder.fingerprint:
        chosen = calibration_file.read_calibration(calibration_file.PORTABLE)
    return Scorer(observer, chosen, max_false_refusals)
