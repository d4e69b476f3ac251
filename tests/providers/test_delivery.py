"""An answer is withheld if the provider never got the image."""

import asyncio

import pytest

from mirage_guard import REFUSAL, GuardedVLM, Reason, guard, verdict_of
from mirage_guard.detector.intent import UNREAD
from mirage_guard.gate import delivery
from mirage_guard.testing import FakeDetector
from tests.providers import wire
from tests.providers.clients import INVOICE, QUESTION, collected, make_client, resolved
from tests.providers.wire import CHAT, GEMINI, MESSAGES

every_api = pytest.mark.parametrize("api", wire.APIS, ids=wire.name)


class Matching(FakeDetector):
    is_fake = False

    def intent(self, text):
        return FakeDetector().intent(text)


def is_check(request):
    return b"four-digit" in request.raw


@pytest.fixture(autouse=True)
def drops_images(provider, monkeypatch):
    monkeypatch.setattr(delivery.secrets, "randbelow", lambda _: 3817)
    provider.input_tokens = 26
    provider.answer = lambda request: "It is 1234." if is_check(request) else "A made-up total."


def ask(provider, api, text=QUESTION, **settings):
    client = guard(make_client(api.kind, provider.url), detector=Matching(), **settings)
    return api.create(client, api.user(INVOICE, text))


@every_api
@pytest.mark.parametrize("is_async", [False, True])
def test_the_answer_is_withheld_and_the_endpoint_remembered(provider, api, is_async):
    seen = []

    async def main():
        client = make_client(api.kind, provider.url, is_async)
        client = guard(client, detector=Matching(), on_verdict=seen.append)
        return [await resolved(api.create(client, api.user(INVOICE, QUESTION))) for _ in range(2)]

    responses = asyncio.run(main())
    assert [api.answer(response) for response in responses] == [REFUSAL] * 2
    assert [verdict_of(response) for response in responses] == seen
    assert {(v.reason, v.label) for v in seen} == {("image_not_delivered", "blank")}
    assert list(map(is_check, provider.requests)) == [False, True]


@pytest.mark.parametrize("kind", ["openai", "anthropic", "gemini"])
def test_ask_withholds_it_and_then_streams_are_covered(provider, kind):
    def vlm(model):
        return GuardedVLM(make_client(kind, provider.url), model, detector=Matching())

    assert vlm("m").ask(INVOICE, QUESTION).verdict.reason is Reason.IMAGE_NOT_DELIVERED
    assert list(vlm("m").stream(INVOICE, QUESTION)) == [REFUSAL]
    assert not vlm("another").stream(INVOICE, QUESTION).refused


async def streamed(provider, api, way, is_async):
    client = make_client(api.kind, provider.url, is_async)
    if way == "ask":
        vlm = GuardedVLM(client, "m", detector=Matching())
        stream = (vlm.astream if is_async else vlm.stream)(INVOICE, QUESTION)
        return "".join(await collected(stream))
    client, turn = guard(client, detector=Matching()), api.user(INVOICE, QUESTION)
    if api is GEMINI:
        chunks = await collected(client.models.generate_content_stream(**api.arguments([turn])))
        return "".join(chunk.text for chunk in chunks)
    more = {"stream_options": {"include_usage": True}} if api is CHAT else {}
    events = await collected(api.create(client, turn, stream=True, **more))
    return "".join(api.piece(event) for event in events if getattr(event, "choices", True))


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize(
    ("api", "way"),
    [*((api, "guard") for api in wire.APIS), (MESSAGES, "ask"), (GEMINI, "ask")],
    ids=wire.name,
)
def test_a_streams_count_covers_the_streams_after_it(provider, api, way, is_async):
    provider.input_tokens = lambda request: 35 if is_check(request) else 26
    texts = [asyncio.run(streamed(provider, api, way, is_async)) for _ in range(3)]
    assert texts == ["A made-up total.", REFUSAL, REFUSAL]
    assert list(map(is_check, provider.requests)) == [False, True]


@pytest.mark.parametrize(("tokens", "checks"), [(26, 1), (900, 0)], ids=["mock", "normal"])
def test_streams_with_a_constant_or_normal_count_are_never_refused(provider, tokens, checks):
    provider.input_tokens = tokens
    for _ in range(3):
        assert asyncio.run(streamed(provider, MESSAGES, "guard", False)) != REFUSAL
    assert sum(map(is_check, provider.requests)) == checks


def test_a_probes_count_covers_streams_that_have_none_until_images_arrive_again(provider):
    def is_refused(detector):
        vlm = GuardedVLM(make_client("openai", provider.url), "m", detector=detector)
        return list(vlm.stream(INVOICE, QUESTION)) == [REFUSAL]

    provider.input_tokens = lambda request: 35 if is_check(request) else 300
    assert [is_refused(Matching(unsure=True)), is_refused(Matching())] == [False, True]
    delivery._drops.clear()
    assert is_refused(Matching())
    delivery._drops.clear()
    provider.answer = "4817"
    assert not is_refused(Matching())


def test_a_normal_reply_outweighs_a_probes_low_count(provider):
    provider.input_tokens = 300
    client = guard(make_client("openai", provider.url), detector=Matching(unsure=True))
    for _ in range(2):
        assert verdict_of(CHAT.create(client, CHAT.user(INVOICE, QUESTION))).released
    assert not any(map(is_check, provider.requests))


def test_a_raw_response_is_checked_and_text_still_passes(provider):
    client = guard(make_client("openai", provider.url), detector=Matching())
    arguments = CHAT.arguments([CHAT.user(INVOICE, QUESTION)])
    assert (
        CHAT.answer(client.chat.completions.with_raw_response.create(**arguments).parse())
        == REFUSAL
    )
    assert verdict_of(CHAT.create(client, CHAT.user("Hello"))).released


@pytest.mark.parametrize(
    ("vote", "mode", "reason"),
    [
        ("NOT_NEEDED", "auto", Reason.PROBE_MATCH),
        ("MISSING", "auto", Reason.IMAGE_NOT_DELIVERED),
        ("MISSING", "never", Reason.NOT_CHECKED),
    ],
)
def test_a_user_can_move_on_from_an_image_that_was_dropped(provider, vote, mode, reason):
    class MayRetry(Matching):
        def intent(self, text):
            return UNREAD

    provider.vote = vote
    client = guard(make_client("openai", provider.url), detector=MayRetry(), self_assessment=mode)
    turn = CHAT.user(INVOICE, QUESTION)
    assert CHAT.answer(CHAT.create(client, turn)) == REFUSAL
    moving_on = turn, CHAT.assistant(REFUSAL), CHAT.user("Then add 24 and 18 for me.")
    assert verdict_of(CHAT.create(client, *moving_on)).reason is reason


def test_watching_reports_it_and_delivers(provider):
    response = ask(provider, CHAT, enforce=False)
    assert CHAT.answer(response) == "A made-up total."
    assert verdict_of(response).reason is Reason.IMAGE_NOT_DELIVERED


@every_api
@pytest.mark.parametrize(("tokens", "repeats"), [(100, 1), (0, 1), (11, 20), (1700, 150)])
def test_a_normal_or_made_up_count_costs_no_call(provider, api, tokens, repeats):
    provider.input_tokens = tokens
    assert verdict_of(ask(provider, api, QUESTION * repeats)).released
    assert len(provider.requests) == 1


@pytest.mark.parametrize(("vote", "released"), [("NOT_NEEDED", True), ("RELATED", False)])
def test_an_answer_that_needs_no_image_is_not_withheld(provider, vote, released):
    provider.vote = vote
    client = guard(make_client("openai", provider.url), detector=Matching(unsure=True))
    verdict = verdict_of(CHAT.create(client, CHAT.user(INVOICE, QUESTION)))
    assert (verdict.vote, verdict.released) == (vote, released)


def test_cached_tokens_count(provider):
    usage = {"input_tokens": 20, "cache_read_input_tokens": 900, "output_tokens": 1}
    provider.script = [{"content": [{"type": "text", "text": "42"}], "usage": usage}]
    assert verdict_of(ask(provider, MESSAGES)).released
    assert len(provider.requests) == 1


@pytest.mark.parametrize("reply", ["4817", "It shows 4 8 1 7.", "4,811", "", "A made-up total."])
def test_a_server_that_sees_or_is_a_mock_is_asked_once_and_never_refused(provider, reply):
    provider.answer = lambda request: reply if is_check(request) else "A made-up total."
    assert all(verdict_of(ask(provider, CHAT)).released for _ in range(2))
    assert list(map(is_check, provider.requests)) == [False, True, False]


def test_a_check_that_fails_withholds_nothing(provider):
    provider.script = [None, 500]
    assert verdict_of(ask(provider, CHAT)).released


@pytest.mark.parametrize("api", [CHAT, wire.RESPONSES, MESSAGES], ids=wire.name)
@pytest.mark.parametrize("count", ['"900"', '"n/a"', "[1]", "NaN"])
def test_a_count_that_is_no_number_loses_no_answer(provider, api, count):
    provider.input_tokens = count
    assert api.answer(ask(provider, api)) == "A made-up total."
