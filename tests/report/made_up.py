"""A data with no encoder, in which one chosen feature tells related from unrelated."""

import numpy as np

from mirage_guard import Label, Reason, policy
from mirage_guard.evaluation import Evaluation, Outcome, Record
from mirage_guard.studies.data import StudyData
from mirage_guard.studies.features import Features
from mirage_guard.studies.fitted import PAPER_LOCAL
from mirage_guard.testing import FakeDetector, blank_image

RULE = policy.Rule(-2.0, 0.0, 2.0, {Label.RELATED: 3.0, Label.UNRELATED: -3.0, Label.BLANK: -3.0})
CONDITIONS = {"related": "related", "in_domain": "unrelated", "blank": "blank"}


def study_data(signal="final_cos", questions=20, **more):
    """The guard refuses the first related record and releases the second unrelated one, unsure."""
    rng = np.random.default_rng(0)
    outcomes, indexes, rows = [], [], []
    for number in range(questions):
        for condition, label in CONDITIONS.items():
            image, domain = blank_image((8, 8)), "ab"[number % 2]
            record = Record(image, f"q{number}", None, label, domain, condition, answer="a red van")
            is_related = label == "related"
            if label == "blank":
                local = policy.Assessment(policy.verdict_for(Label.BLANK, Reason.BLANK_IMAGE, 0.0))
            else:
                wrong = {(0, True): -1.0, (1, False): 1.0}
                score = wrong.get((number, is_related), 5.0 if is_related else -5.0)
                local = policy.Assessment(policy.local_verdict(score, RULE), score, RULE)
                indexes.append(len(outcomes))
                row = {name: rng.normal() for name in PAPER_LOCAL} | {"domain": number % 2}
                rows.append(row | ({signal: float(is_related)} if signal else {}))
            outcomes.append(Outcome(record, local, local.verdict))
    features = Features(indexes, rows, rng.normal(size=(len(rows), 4)).astype(np.float32))
    right = [outcome.record.label for outcome in outcomes]
    voters = {
        "right": right,
        "twin": right,
        "silent": [None] * len(right),
        "contrary": [Label.UNRELATED if v is Label.RELATED else Label.RELATED for v in right],
    }
    votes = {name: voters[name] for name in more.pop("voters", ())}
    return StudyData(Evaluation(tuple(outcomes)), FakeDetector(), features, votes, **more)


def column(table, name):
    """Each row's value, by the row's first cell."""
    return {next(iter(row.values())): getattr(row[name], "value", row[name]) for row in table.rows}
