"""The request goes out while the guard is still deciding, and nothing of it is seen until then."""

import asyncio
import gc
import threading
from dataclasses import replace
from typing import Annotated

import pydantic
import pytest

from mirage_guard import REFUSAL, GuardedVLM, Reason, guard, verdict_of
from mirage_guard.testing import FakeDetector, FakeVLM
from tests.providers import wire
from tests.providers.clients import INVOICE, QUESTION, collected, make_client, resolved
from tests.providers.wire import CHAT, GEMINI, MESSAGES, RESPONSES

sync_and_async = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
every_way = pytest.mark.parametrize("way", ["guard", "guard-stream", "ask", "ask-stream"])
every_api = pytest.mark.parametrize("api", wire.APIS, ids=wire.name)


class Unsure(FakeDetector):
    """Counts as a real detector, so the request may go early. Its rule asks for no control."""

    is_fake = False

    def __init__(self, label="related"):
        super().__init__(label, unsure=True)

    def _score(self, jobs):
        return [replace(a, rule=replace(a.rule, is_measured=True)) for a in super()._score(jobs)]


@pytest.fixture
def overlapping(provider):
    """The probe is answered only once the real request has come."""

    def vote_later(vote):
        provider.asked = asked = threading.Event()
        provider.vote = lambda request: vote if asked.wait(20) else "none"

    provider.input_tokens = 5000
    return vote_later


async def answered(way, client, api, is_async):
    """The text, and the verdict."""
    turn = api.user(INVOICE, QUESTION)
    if way.startswith("ask"):
        vlm = GuardedVLM(client, "m", detector=Unsure())
        if way == "ask":
            answer = await resolved((vlm.aask if is_async else vlm.ask)(INVOICE, QUESTION))
            return str(answer), answer.verdict
        stream = (vlm.astream if is_async else vlm.stream)(INVOICE, QUESTION)
        return "".join(await collected(stream)), stream.verdict
    guarded = guard(client, detector=Unsure())
    if way == "guard":
        response = await resolved(api.create(guarded, turn))
        return api.answer(response), verdict_of(response)
    if api is GEMINI:
        chunks = await collected(guarded.models.generate_content_stream(**api.arguments([turn])))
        return "".join(chunk.text for chunk in chunks), verdict_of(chunks[0])
    events = await collected(api.create(guarded, turn, stream=True))
    return "".join(map(api.piece, events)), verdict_of(events[0])


def through(way, provider, api, is_async):
    return asyncio.run(answered(way, make_client(api.kind, provider.url, is_async), api, is_async))


@every_way
@every_api
@sync_and_async
@pytest.mark.parametrize("vote", ["RELATED", "UNRELATED_REAL"])
def test_the_answer_is_held_until_the_verdict(provider, overlapping, api, way, is_async, vote):
    overlapping(vote)
    text, verdict = through(way, provider, api, is_async)
    expected = ("The total is 42.", Reason.PROBE_MATCH), (REFUSAL, Reason.PROBE_MISMATCH)
    assert (text, verdict.reason) == expected[vote != "RELATED"]
    assert len(provider.questions) == 1


@pytest.mark.parametrize(
    ("api", "more"),
    [
        (CHAT, {"store": True}),
        (CHAT, {"web_search_options": {}}),
        (CHAT, {"extra_body": {"data_sources": [{"type": "azure_search"}]}}),
        (CHAT, {"extra_body": {"plugins": [{"id": "web"}]}}),
        (CHAT, {"extra_body": {"chat_id": "1"}}),
        (RESPONSES, {"store": True}),
        (RESPONSES, {"prompt": {"id": "pmpt_1"}}),
        (RESPONSES, {"tools": [{"type": "mcp", "server_label": "shop"}]}),
        (RESPONSES, {"conversation": "conv_1"}),
        (RESPONSES, {"background": True}),
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        (MESSAGES, {"extra_body": {"thread": {"type": "create"}}}),
        (GEMINI, {"tools": [{"code_execution": {}}]}),
        (GEMINI, {"cached_content": "cachedContents/1"}),
        (GEMINI, {"http_options": {"extra_body": {"tools": [{"googleSearch": {}}]}}}),
    ],
    ids=wire.name,
)
def test_a_request_with_effects_waits_for_its_verdict(provider, api, more):
    provider.vote = "UNRELATED_REAL"
    client = guard(make_client(api.kind, provider.url), detector=Unsure())
    assert not verdict_of(api.create(client, api.user(INVOICE, QUESTION), **more)).released
    if api is not RESPONSES:  # `ask` does not use that API.
        vlm = GuardedVLM(client, "m", detector=Unsure())
        assert vlm.ask(INVOICE, QUESTION, **{"config": more} if api is GEMINI else more).refused
    assert provider.questions == []


@pytest.mark.parametrize(("api", "declared"), wire.declarations({"type": "web_search"}))
def test_so_does_one_whose_conversation_declares_such_a_tool(provider, api, declared):
    provider.vote = "UNRELATED_REAL"
    client = guard(make_client(api.kind, provider.url), detector=Unsure())
    assert not verdict_of(api.create(client, declared, api.user(INVOICE, QUESTION))).released
    assert provider.questions == []


@every_api
def test_one_with_only_the_applications_own_tools_does_not(provider, overlapping, api):
    overlapping("UNRELATED_REAL")
    tools = [{"name": "lookup", "input_schema": {}}] if api is MESSAGES else api.tools()
    client = guard(make_client(api.kind, provider.url), detector=Unsure())
    assert api.answer(api.create(client, api.user(INVOICE, QUESTION), tools=tools)) == REFUSAL
    assert len(provider.questions) == 1


@pytest.mark.parametrize(("label", "mode"), [("unrelated", "auto"), ("related", "when_unsure")])
def test_so_does_one_that_leans_to_refuse_or_must_not_leave(provider, label, mode):
    provider.vote = "UNRELATED_REAL"
    client = guard(
        make_client("openai", provider.url), detector=Unsure(label), self_assessment=mode
    )
    assert CHAT.answer(CHAT.create(client, CHAT.user(INVOICE, QUESTION))) == REFUSAL
    assert provider.questions == []


def test_so_does_one_whose_tools_can_be_read_only_once(provider):
    provider.vote, tools = "UNRELATED_REAL", iter([{"type": "web_search_20250305"}])
    vlm = GuardedVLM(make_client("anthropic", provider.url), detector=Unsure())
    assert vlm.ask(INVOICE, QUESTION, tools=tools).refused
    assert (provider.questions, len(list(tools))) == ([], 1)


def test_so_does_a_local_model():
    model = FakeVLM(vote="unrelated")
    assert GuardedVLM(model, detector=Unsure()).ask(INVOICE, QUESTION).refused
    assert [call.probe for call in model.calls] == [True]


@every_way
@every_api
@sync_and_async
def test_the_providers_error_surfaces_only_for_a_released_request(
    provider, overlapping, api, way, is_async
):
    provider.question_status = 403
    overlapping("UNRELATED_REAL")
    assert through(way, provider, api, is_async)[0] == REFUSAL
    overlapping("RELATED")
    with pytest.raises(Exception, match=r"403.*Scripted failure"):
        through(way, provider, api, is_async)


@pytest.mark.parametrize(
    ("way", "is_async", "has_async_client"),
    [
        *((way, both, both) for way in ("guard-stream", "ask-stream") for both in (False, True)),
        ("ask-stream", True, False),
    ],
)
@every_api
def test_a_refusal_closes_the_stream(provider, api, way, is_async, has_async_client):
    provider.hung_up = threading.Event()
    provider.vote = lambda _: provider.stalled.wait(20) and "UNRELATED_REAL"

    async def main():
        client = make_client(api.kind, provider.url, has_async_client)
        assert (await answered(way, client, api, is_async))[0] == REFUSAL
        assert await asyncio.to_thread(provider.hung_up.wait, 10)

    gc.disable()  # A collection would close it too, but at no set time.
    try:
        asyncio.run(main())
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("api", "name"),
    [(CHAT, "response_format"), (RESPONSES, "text_format"), (MESSAGES, "output_format")],
    ids=wire.name,
)
@pytest.mark.parametrize("vote", ["RELATED", "UNRELATED_REAL"])
def test_validators_see_only_a_released_answer(provider, api, name, vote):
    seen, came = [], threading.Event()

    class Total(pydantic.BaseModel):
        total: Annotated[int, pydantic.AfterValidator(lambda total: seen.append(total) or total)]

    client = guard(make_client(api.kind, provider.url), detector=Unsure())
    send = client.request.__self__.send

    def send_and_tell(cast_to, options, how):
        result = send(cast_to, options, how)
        came.set()
        return result

    client.request.__self__.send = send_and_tell
    provider.answer, provider.input_tokens = '{"total": 42}', 5000
    provider.vote = lambda _: came.wait(20) and vote
    arguments = api.arguments([api.user(INVOICE, QUESTION)]) | {name: Total}
    response = api.resource(client).parse(**arguments)
    assert type(response).__name__.startswith("Parsed")
    assert (seen, response._request_id) == (([42], "req_1") if vote == "RELATED" else ([], None))


def test_the_request_goes_during_the_second_look_which_resumes_the_first(
    provider, detector, monkeypatch
):
    asked, scorer, first_looks = threading.Event(), detector.scorer, []

    def look_again(batch):
        assert asked.wait(20)
        return [replace(s, scores=dict.fromkeys(s.scores, -9.0)) for s in batch]

    def is_unsure(scoring):
        first_looks.append(scoring)
        return True

    monkeypatch.setattr(scorer, "_is_unsure", is_unsure)
    monkeypatch.setattr(scorer, "_look_again", look_again)
    provider.answer, provider.vote = lambda request: asked.set() or "Made up.", "UNRELATED_REAL"
    client = guard(make_client("openai", provider.url), detector=detector)
    response = CHAT.create(client, CHAT.user(INVOICE, QUESTION))
    assert CHAT.answer(response) == REFUSAL
    (first,), timings = first_looks, dict(verdict_of(response).timings)
    assert timings["encode"] == first.timings["encode"]
    assert set(timings) == {"screen", "subject", "encode", "fuse", "second_look", "probe", "total"}
    assert timings.pop("total") == pytest.approx(sum(timings.values()))


@pytest.mark.parametrize("api", [CHAT, MESSAGES, GEMINI], ids=wire.name)
@pytest.mark.parametrize("detector", [Unsure(), FakeDetector()], ids=["early", "late"])
def test_leaving_a_released_stream_closes_its_connection(provider, api, detector):
    provider.hung_up, provider.input_tokens = threading.Event(), 5000

    async def main():
        vlm = GuardedVLM(make_client(api.kind, provider.url, True), "m", detector=detector)
        async with vlm.astream(INVOICE, QUESTION) as pieces:
            await anext(pieces)
        assert await asyncio.to_thread(provider.hung_up.wait, 5)

    gc.disable()
    try:
        asyncio.run(main())
    finally:
        gc.enable()
