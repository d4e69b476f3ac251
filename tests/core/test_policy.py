import copy
import json
import pickle
from dataclasses import FrozenInstanceError, replace
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mirage_guard import Label, Reason, Verdict, policy
from mirage_guard.policy import Assessment, Doubt, Rule
from mirage_guard.verdict import ImageResult, Usage, Vote

seeded = settings(derandomize=True, deadline=None, max_examples=200)
numbers = st.floats(-30, 30)

GOOD = {Label.RELATED: 3.0, Label.UNRELATED: -3.0, Label.BLANK: -3.0}
WEAK = {Label.RELATED: 0.5, Label.UNRELATED: -0.5, Label.BLANK: 0.0}
BLANK = Assessment(policy.verdict_for(Label.BLANK, Reason.BLANK_IMAGE, 0.0))
GENERAL = Assessment(policy.verdict_for(Label.RELATED, Reason.GENERAL_PROMPT, 0.9))


def at(score, weights=GOOD, **more):
    rule = Rule(-2, 0, 1, weights, **more)
    return Assessment(policy.local_verdict(score, rule), score, rule)


@pytest.mark.parametrize(
    ("local", "vote", "reason"),
    [
        (at(-20), Vote.RELATED, "probe_match"),
        (at(-20), Vote.NOT_NEEDED, "probe_match"),
        (at(20), Vote.UNRELATED_REAL, "probe_mismatch"),
        (at(20), Vote.ILLEGIBLE, "illegible_image"),
        (at(20), Vote.MISSING, "no_image"),
        (at(-0.4, WEAK), Vote.RELATED, "probe_match"),
        (at(-0.6, WEAK), Vote.RELATED, "probe_mismatch"),
        (at(0.6, WEAK), Vote.UNRELATED_REAL, "probe_match"),
        (at(-0.1), None, "local_mismatch"),
        (at(0), None, "local_match"),
        (GENERAL, Vote.UNRELATED_REAL, "probe_mismatch"),
        (BLANK, Vote.RELATED, "blank_image"),
        (replace(BLANK, doubt=Doubt.OPEN), Vote.NOT_NEEDED, "probe_match"),
        (replace(BLANK, doubt=Doubt.OPEN), Vote.UNRELATED_REAL, "blank_image"),
        (replace(BLANK, doubt=Doubt.OPEN), None, "blank_image"),
        (replace(at(-9), doubt=Doubt.TENTATIVE), None, "not_checked"),
        (replace(at(-9), doubt=Doubt.TENTATIVE), Vote.UNRELATED_REAL, "probe_mismatch"),
        (replace(at(9), doubt=Doubt.OPEN), Vote.BLANK_OR_NOISE, "blank_image"),
    ],
)
def test_decisions(local, vote, reason):
    assert policy.decide(local, vote).reason == reason


@pytest.mark.parametrize(
    ("local", "probed_under"),
    [
        (at(-9), {"auto", "always"}),
        (at(-9, WEAK), {"always"}),
        (at(-1), {"auto", "when_unsure", "always", "inline"}),
        (at(0.5), {"auto", "when_unsure", "always", "inline"}),
        (at(9), {"always", "inline"}),
        (GENERAL, {"always"}),
        (BLANK, set()),
        (replace(BLANK, doubt=Doubt.OPEN), {"auto", "when_unsure", "always", "inline"}),
    ],
)
def test_what_each_mode_probes(local, probed_under):
    every_mode = get_args(policy.SelfAssessment)
    assert {mode for mode in every_mode if policy.wants_probe(local, mode)} == probed_under


@pytest.mark.parametrize(
    ("first", "early_under"),
    [
        (at(-9), {"auto", "always"}),
        (at(-1), {"auto", "always"}),
        (at(0.5), {"always"}),
        (replace(at(0.5), may_be_illegible=True), {"auto", "always"}),
    ],
)
def test_when_a_probe_goes_before_the_second_look(first, early_under):
    every_mode = get_args(policy.SelfAssessment)
    assert {mode for mode in every_mode if policy.expects_probe(first, mode)} == early_under


def test_only_an_unmeasured_vote_that_overturns_a_verdict_on_a_real_image_needs_a_control():
    assert policy.needs_control(at(-1), Vote.NOT_NEEDED)
    assert policy.needs_control(GENERAL, Vote.BLANK_OR_NOISE)
    assert not policy.needs_control(at(-1), Vote.UNRELATED_REAL)
    assert not policy.needs_control(at(-1, is_measured=True), Vote.RELATED)
    assert not policy.needs_control(replace(BLANK, doubt=Doubt.OPEN), Vote.RELATED)


@seeded
@given(numbers, numbers, st.sampled_from([GOOD, WEAK]), st.lists(st.sampled_from(Vote), min_size=2))
def test_every_release_ranks_above_every_refusal(first, second, weights, votes):
    verdicts = [
        policy.decide(at(s, weights), v) for s, v in zip((first, second), votes, strict=False)
    ]
    low, high = sorted(verdicts, key=lambda verdict: verdict.p_related)
    assert high.released or not low.released


@seeded
@given(numbers, st.sampled_from([GOOD, WEAK]), st.sampled_from(Vote))
def test_a_vote_never_moves_a_verdict_against_itself(score, weights, vote):
    local = at(score, weights)
    assert policy.decide(local, vote).released in (local.verdict.released, vote.releases)


@pytest.mark.parametrize("reason", Reason)
def test_a_refusal_has_one_sentence_of_advice_and_a_release_none(reason):
    assert Verdict(Label.RELATED, reason, "").advice == ""
    assert Verdict(Label.BLANK, reason, "").advice.count(".") == 1


def test_a_verdict_is_frozen_and_survives_json_pickle_and_copy():
    verdict = replace(
        policy.verdict_for(Label.RELATED, Reason.PROBE_MATCH, 0.9),
        features={"ias": 0.1},
        images=(ImageResult(0, 0, Label.RELATED, 0.9),),
        probe_usage=Usage(90, 5),
        vote=Vote.NOT_NEEDED,
    )
    as_json = json.dumps(verdict.to_dict(), allow_nan=False)
    twins = Verdict.from_dict(json.loads(as_json)), pickle.loads(pickle.dumps(verdict))
    assert {verdict, *twins, copy.deepcopy(verdict)} == {verdict}
    with pytest.raises(FrozenInstanceError):
        verdict.label = Label.BLANK
    with pytest.raises(TypeError):
        verdict.features["ias"] = 1
