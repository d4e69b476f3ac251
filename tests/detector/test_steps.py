from dataclasses import replace

from mirage_guard import Reason
from mirage_guard.detector.scorer import Scorer
from mirage_guard.detector.steps import Step


def test_a_step_added_to_the_list_refines_only_the_requests_that_it_applies_to(detector, drawings):
    batches = []

    def overturn(batch):
        batches.append([scoring.question.text for scoring in batch])
        return [replace(s, scores=dict.fromkeys(s.scores, 9.0)) for s in batch]

    def is_refused(scoring):
        return max(scoring.scores.values(), default=9) < scoring.rule.release

    class Lenient(Scorer):
        @property
        def steps(self):
            return [*super().steps, Step("appeal", overturn, is_refused)]

    lenient = detector.with_scorer(Lenient(detector.scorer.runner, detector.scorer.calibration))
    questions = ["Describe this image.", "Is the left lung clear?", "What is the receipt's total?"]
    verdicts = lenient.check_many((drawings["receipt"], question) for question in questions)

    assert batches == [["Is the left lung clear?"]]
    assert [v.reason for v in verdicts] == [Reason.GENERAL_PROMPT, *[Reason.LOCAL_MATCH] * 2]
    assert {"subject", "encode", "fuse", "appeal"} <= set(verdicts[1].timings)
