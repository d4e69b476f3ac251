import copy
import json
import pickle
from dataclasses import FrozenInstanceError, replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mirage_guard import Label, Reason, Verdict, policy
from mirage_guard.policy import Assessment, Doubts, Rule
from mirage_guard.verdict import ImageResult, Usage

seeded = settings(derandomize=True, deadline=None, max_examples=200)
numbers = st.floats(-30, 30)
votes = st.none() | st.sampled_from(Label)
modes = st.sampled_from(["when_unsure", "always", "never", "inline"])


@st.composite
def scored(draw):
    low, release, high = sorted(draw(st.tuples(numbers, numbers, numbers)))
    rule = Rule(low, release, high, {label: draw(st.floats(-5, 5)) for label in Label})
    score = draw(numbers)
    return Assessment(policy.local_verdict(score, rule), score, rule)


@seeded
@given(scored(), votes)
def test_a_pair_is_released_exactly_when_its_fused_score_reaches_the_threshold(local, vote):
    verdict = policy.decide(local, vote)
    weight = local.rule.vote_weights[vote] if vote else 0
    assert verdict.released == (local.score + weight >= local.rule.release)
    assert verdict.released == verdict.reason.endswith("_match")
    assert ("vlm_class" in verdict.features) == (vote is not None)
    assert 0 <= verdict.p_related <= 1


@seeded
@given(scored())
def test_without_a_vote_the_local_verdict_stands(local):
    assert policy.decide(local, None) is local.verdict


@seeded
@given(votes, modes, st.booleans())
def test_a_blank_verdict_is_final(vote, mode, borrowed):
    local = Assessment(policy.verdict_for(Label.BLANK, Reason.BLANK_IMAGE, 0.0))
    doubts = Doubts(borrowed_question=borrowed)
    assert not policy.wants_probe(local, mode, doubts)
    assert policy.decide(local, vote, doubts) == local.verdict


@seeded
@given(scored())
def test_only_unsure_pairs_are_probed_by_default(local):
    unsure = local.rule.low <= local.score < local.rule.high
    assert policy.wants_probe(local, "when_unsure") == unsure
    assert policy.wants_probe(local, "always")
    assert not policy.wants_probe(local, "never")


@seeded
@given(scored(), votes)
def test_a_system_prompt_is_never_refused_unless_the_probe_agrees(local, vote):
    verdict = policy.decide(local, vote, Doubts(borrowed_question=True))
    assert verdict.released or vote in (Label.UNRELATED, Label.BLANK)


@pytest.mark.parametrize("vote", [None, *Label])
def test_an_unseen_image_is_released_only_on_a_related_vote(vote):
    local = Assessment(Verdict(Label.BLANK, Reason.UNREADABLE_IMAGE, "A file id."))
    verdict = policy.decide(local, vote, Doubts(unseen_images=True))
    assert verdict.released == (vote is Label.RELATED)


def test_a_verdict_is_frozen_and_survives_json_pickle_and_copy():
    verdict = replace(
        policy.verdict_for(Label.RELATED, Reason.PROBE_MATCH, 0.9),
        features={"ias": 0.1},
        images=(ImageResult(0, 0, Label.RELATED, 0.9),),
        probe_usage=Usage(90, 5),
    )
    as_json = json.dumps(verdict.to_dict(), allow_nan=False)
    twins = Verdict.from_dict(json.loads(as_json)), pickle.loads(pickle.dumps(verdict))
    assert {verdict, *twins, copy.deepcopy(verdict)} == {verdict}
    with pytest.raises(FrozenInstanceError):
        verdict.label = Label.BLANK
    with pytest.raises(TypeError):
        verdict.features["ias"] = 1
