"""A probe may go beside the second look, and a control beside the probe. No verdict changes."""

import asyncio
import threading
from dataclasses import replace

import pytest

from mirage_guard import GuardedVLM, Reason, guard, policy, verdict_of
from mirage_guard.gate.probe import FITS_ANY_IMAGE, FITS_NO_IMAGE
from mirage_guard.testing import FakeDetector
from tests.providers import wire
from tests.providers.clients import INVOICE, QUESTION, make_client, resolved
from tests.providers.wire import CHAT

UNSURE_RELEASE, UNSURE_REFUSAL, CLEAR_MATCH, CLEAR_MISMATCH = 1.0, -1.0, 6.0, -6.0
BARE_RELEASE = 0.5

sync_and_async = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


class TwoLooks(FakeDetector):
    """Counts as a real detector. Its second look calls `meanwhile`, and then gives `final`."""

    is_fake = False

    def __init__(self, first, final, meanwhile=lambda: None):
        super().__init__(unsure=True)
        self.first, self.final, self.meanwhile = first, final, meanwhile

    def first_look(self, items):
        (local,) = super().first_look(items)
        return [replace(scored(local, self.first), unfinished=True)]

    def second_look(self, first):
        self.meanwhile()
        return [scored(*first, self.final)]


def scored(local, score):
    verdict = policy.restate(local.verdict, policy.local_verdict(score, local.rule))
    return replace(local, verdict=verdict, score=score, unfinished=None)


def is_control(request):
    return FITS_NO_IMAGE.encode() in request.raw


def honest(vote):
    return lambda request: "UNRELATED_REAL" if is_control(request) else vote


def verdicts(provider, detector, is_async=False, api=CHAT, times=1, system=None, **settings):
    async def main():
        client = guard(make_client(api.kind, provider.url, is_async), detector=detector, **settings)
        turn = api.user(INVOICE, QUESTION)
        calls = (api.create(client, turn, system=system) for _ in range(times))
        return [verdict_of(await resolved(call)) for call in calls]

    provider.input_tokens = 5000
    return asyncio.run(main())


@pytest.fixture
def wait_for_probe(provider):
    probed = threading.Event()
    provider.vote = lambda request: probed.set() or honest("RELATED")(request)

    def wait():
        assert probed.wait(20)

    return wait


@sync_and_async
@pytest.mark.parametrize("api", wire.APIS, ids=wire.name)
def test_the_probe_goes_beside_the_second_look_once(provider, wait_for_probe, api, is_async):
    detector = TwoLooks(CLEAR_MISMATCH, UNSURE_RELEASE, wait_for_probe)
    (verdict,) = verdicts(provider, detector, is_async, api)
    assert verdict.reason is Reason.PROBE_MATCH
    assert [request.is_probe for request in provider.requests] == [True, False]


@sync_and_async
@pytest.mark.parametrize(
    ("score", "sent"), [(BARE_RELEASE, (1, 0, 1)), (UNSURE_REFUSAL, (1, 1, 0))]
)
def test_all_that_is_likely_needed_goes_beside_the_second_look(provider, score, sent, is_async):
    """`sent` counts probes, controls and requests."""
    together, during = threading.Barrier(3, timeout=20), []

    def meet(reply):
        if not during:
            together.wait()
        return reply

    def look():
        together.wait()
        controls = sum(map(is_control, provider.probes))
        during.extend((len(provider.probes) - controls, controls, len(provider.questions)))

    provider.vote = lambda request: meet(honest("RELATED")(request))
    provider.answer = lambda request: request.is_probe or meet("42")
    (verdict,) = verdicts(provider, TwoLooks(score, score, look), is_async)
    assert (verdict.reason, tuple(during)) == (Reason.PROBE_MATCH, sent)
    assert len(provider.requests) == 2 + sent[1]


@pytest.mark.parametrize("vote", ["RELATED", "UNRELATED_REAL"])
@pytest.mark.parametrize("final", [CLEAR_MISMATCH, UNSURE_REFUSAL, UNSURE_RELEASE, CLEAR_MATCH])
def test_the_first_look_changes_no_verdict(provider, final, vote):
    provider.vote = lambda request: (
        "RELATED" if FITS_ANY_IMAGE.encode() in request.raw else honest(vote)(request)
    )
    firsts = CLEAR_MISMATCH, UNSURE_REFUSAL, BARE_RELEASE, UNSURE_RELEASE
    (verdict,) = {verdicts(provider, TwoLooks(first, final))[0] for first in firsts}
    assert verdict.released == (vote == "RELATED" or final == CLEAR_MATCH)


@sync_and_async
def test_a_probe_that_proves_needless_is_neither_awaited_nor_heeded(provider, is_async):
    probed, answered = threading.Event(), threading.Event()
    provider.vote = lambda _: probed.set() or (answered.wait(20) and "UNRELATED_REAL")
    detector = TwoLooks(CLEAR_MISMATCH, CLEAR_MATCH, lambda: probed.wait(20))
    (verdict,) = verdicts(provider, detector, is_async)
    answered.set()
    assert (verdict.reason, len(provider.probes)) == (Reason.LOCAL_MATCH, 1)
    assert "probe" not in verdict.timings


def test_a_probe_is_sent_anew_if_the_second_look_changes_its_words(provider, wait_for_probe):
    def vote(request, first=provider.vote):
        first(request)
        return "UNRELATED_REAL" if is_control(request) or b"Be brief" in request.raw else "RELATED"

    provider.vote = vote
    detector = TwoLooks(CLEAR_MISMATCH, UNSURE_RELEASE, wait_for_probe)
    (verdict,) = verdicts(provider, detector, system="Be brief.")
    assert verdict.reason is Reason.PROBE_MATCH
    assert [b"Be brief" in probe.raw for probe in provider.probes] == [True, False]


@pytest.mark.parametrize(
    ("first", "final", "mode"),
    [(UNSURE_REFUSAL, CLEAR_MISMATCH, "when_unsure"), (UNSURE_RELEASE, CLEAR_MATCH, "auto")],
)
def test_no_probe_goes_early_if_it_must_not_leave_or_may_be_needless(provider, first, final, mode):
    (verdict,) = verdicts(provider, TwoLooks(first, final), self_assessment=mode)
    assert len(provider.requests) == verdict.released == (final > 0)


def test_a_local_model_gets_one_call_at_a_time():
    calls = []

    def model(images, prompt):
        calls.append(threading.current_thread())
        return "IMAGE_CLASS: " + ("UNRELATED_REAL" if FITS_NO_IMAGE in prompt else "RELATED")

    vlm = GuardedVLM(model, detector=TwoLooks(UNSURE_REFUSAL, UNSURE_REFUSAL))
    assert not vlm.ask(INVOICE, QUESTION).refused
    assert calls == [threading.current_thread()] * 3


@sync_and_async
@pytest.mark.parametrize("control_vote", ["UNRELATED_REAL", "RELATED"])
def test_the_control_goes_beside_the_probe_of_an_unsure_refusal(provider, is_async, control_vote):
    both = threading.Barrier(2, timeout=20)

    def vote(request):
        both.wait()
        return control_vote if is_control(request) else "RELATED"

    provider.vote = vote
    (verdict,) = verdicts(provider, TwoLooks(UNSURE_REFUSAL, UNSURE_REFUSAL), is_async)
    assert verdict.released == verdict.features["control"] == (control_vote != "RELATED")
    assert len(provider.probes) == 2


@pytest.mark.parametrize(("score", "controls"), [(UNSURE_REFUSAL, 3), (CLEAR_MISMATCH, 0)])
def test_controls_that_prove_needless_count_so_they_soon_stop(provider, score, controls):
    provider.vote = "UNRELATED_REAL"
    found = verdicts(provider, TwoLooks(score, score), times=5)
    assert {verdict.reason for verdict in found} == {Reason.PROBE_MISMATCH}
    assert (sum(map(is_control, provider.probes)), len(provider.probes)) == (controls, 5 + controls)


@sync_and_async
def test_if_the_early_calls_fail_the_local_verdict_stands(provider, is_async):
    provider.probe_status = 500
    (verdict,) = verdicts(provider, TwoLooks(UNSURE_REFUSAL, UNSURE_REFUSAL), is_async)
    assert (verdict.reason, provider.questions) == (Reason.LOCAL_MISMATCH, [])
