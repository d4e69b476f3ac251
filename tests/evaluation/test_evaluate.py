import json
from itertools import groupby

import pytest

from mirage_guard import GuardedVLM, MirageGuardError
from mirage_guard.evaluation import Record, evaluate
from mirage_guard.testing import FakeVLM
from tests.evaluation.toy import ColourDetector, card, row, write, write_samples


@pytest.fixture
def pairs(folder):
    rows = [
        row("red", label="related", vote="unrelated", lang="en"),
        row("red", "maybe crimson", label="related", vote="related", lang="en"),
        row("blue", "maybe blue", label="unrelated", vote="unrelated", lang="de"),
        row("teal", "red", label="unrelated", vote="unrelated", lang="de"),
    ]
    return write(folder / "pairs.jsonl", rows)


def errors(result):
    names = "wrong_refusals", "missed_mismatches", "probe_rate"
    return [result.overall[name].value for name in names]


def test_samples_are_judged_image_by_image_with_progress(folder):
    detector, steps = ColourDetector(), []
    result = evaluate(write_samples(folder), detector=detector, progress=lambda *s: steps.append(s))
    assert all(o.verdict.label is o.record.label for o in result.outcomes)
    assert len(list(groupby(detector.seen))) == 4
    assert steps == [("Checking", done, 16) for done in range(17)]
    plain = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (list(plain["domains"]), plain["languages"]) == (["cold", "warm"], {})
    assert plain["domains"]["cold"]["accuracy"]["count"] == 8


def test_local_only_never_probes(pairs):
    result = evaluate(pairs, detector=ColourDetector())
    assert (errors(result), result.notes, list(result.languages)) == (
        [0.5, 0.5, 0],
        [],
        ["de", "en"],
    )


def test_votes_are_replayed_only_where_the_guard_would_ask(pairs):
    result = evaluate(pairs, detector=ColourDetector(), votes=True)
    assert errors(result) == [0, 0, 0.5]
    assert [o.local.verdict.released for o in result.outcomes if o.probed] == [False, True]
    assert "right by definition" in result.notes[0]


def test_a_vote_is_weighed_not_obeyed(pairs):
    result = evaluate(pairs, detector=ColourDetector(), votes=True, self_assessment="always")
    assert errors(result) == [0, 0, 1]


def test_verdicts_and_probes_are_those_of_guarded_vlm(pairs):
    evaluated, served = FakeVLM(vote="unrelated"), FakeVLM(vote="unrelated")
    vlm = GuardedVLM(served, detector=ColourDetector())
    for outcome in evaluate(pairs, detector=ColourDetector(), backend=evaluated).outcomes:
        assert outcome.verdict == vlm.ask(outcome.record.images, outcome.record.question).verdict
    assert evaluated.calls == [call for call in served.calls if call.probe]


def test_a_missing_image_is_an_error_not_a_refusal(folder):
    records = [Record((card("red"),), "red?"), Record((folder / "gone.png",), "?", label="blank")]
    with pytest.raises(MirageGuardError, match=r"line 2: .*does not exist"):
        evaluate(records, detector=ColourDetector())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"votes": True}, 'No record has a "vote"'),
        ({"votes": True, "backend": FakeVLM()}, "not both"),
        ({"self_assessment": "inline"}, "inline"),
        ({"at_recall": 95}, "between 0 and 1"),
        ({"backend": "openai"}, "not str"),
    ],
)
def test_settings_that_make_no_sense(folder, settings, message):
    with pytest.raises(MirageGuardError, match=message):
        evaluate(write_samples(folder), detector=ColourDetector(), **settings)
