"""The request goes out while the guard is still deciding, and nothing of it is seen until then."""

import asyncio
import threading
from dataclasses import replace

import httpx2
import openai
import pytest

from mirage_guard import REFUSAL, GuardedVLM, Reason, guard, verdict_of
from mirage_guard.testing import FakeDetector, FakeVLM
from tests.providers import wire
from tests.providers.clients import INVOICE, QUESTION, collected, make_client, resolved
from tests.providers.wire import CHAT, GEMINI, MESSAGES, RESPONSES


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
    asked = threading.Event()

    def answer(request):
        if not request.is_probe:
            asked.set()
        return "The total is 42."

    def vote_later(vote):
        provider.vote = lambda request: vote if asked.wait(20) else "none"

    provider.answer, provider.input_tokens = answer, 5000
    return vote_later


def through(way, provider, api, is_async):
    """The text, and the verdict."""
    client, turn = make_client(api.kind, provider.url, is_async), api.user(INVOICE, QUESTION)

    async def main():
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
            chunks = await collected(
                guarded.models.generate_content_stream(**api.arguments([turn]))
            )
            return "".join(chunk.text for chunk in chunks), verdict_of(chunks[0])
        events = await collected(api.create(guarded, turn, stream=True))
        return "".join(map(api.piece, events)), verdict_of(events[0])

    return asyncio.run(main())


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("way", ["guard", "guard-stream", "ask", "ask-stream"])
@pytest.mark.parametrize("api", wire.APIS, ids=wire.name)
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
        (RESPONSES, {"tools": [{"type": "mcp", "server_label": "shop"}]}),
        (RESPONSES, {"conversation": "conv_1"}),
        (RESPONSES, {"background": True}),
        (MESSAGES, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        (MESSAGES, {"extra_body": {"thread": {"type": "create"}}}),
        (GEMINI, {"tools": [{"code_execution": {}}]}),
    ],
    ids=wire.name,
)
def test_a_request_with_effects_waits_for_its_verdict(provider, api, more):
    provider.vote = "UNRELATED_REAL"
    client = guard(make_client(api.kind, provider.url), detector=Unsure())
    assert not verdict_of(api.create(client, api.user(INVOICE, QUESTION), **more)).released
    assert provider.questions == []


@pytest.mark.parametrize(("label", "mode"), [("unrelated", "auto"), ("related", "when_unsure")])
def test_so_does_one_that_leans_to_refuse_or_must_not_leave(provider, label, mode):
    provider.vote = "UNRELATED_REAL"
    client = guard(
        make_client("openai", provider.url), detector=Unsure(label), self_assessment=mode
    )
    assert CHAT.answer(CHAT.create(client, CHAT.user(INVOICE, QUESTION))) == REFUSAL
    assert provider.questions == []


def test_so_does_a_local_model():
    model = FakeVLM(vote="unrelated")
    assert GuardedVLM(model, detector=Unsure()).ask(INVOICE, QUESTION).refused
    assert [call.probe for call in model.calls] == [True]


def mocked(vote, real, is_async=False):
    """A guarded client whose probe is answered after `real`, the reply to the request."""
    asked = threading.Event()
    voted = httpx2.Response(
        200, json={"choices": [{"message": {"content": f"IMAGE_CLASS: {vote}"}}]}
    )

    def reply(request):
        if b"IMAGE_CLASS" in request.content:
            return voted if asked.wait(20) else None
        asked.set()
        return real

    async def areply(request):
        return await asyncio.to_thread(reply, request)

    transport = httpx2.MockTransport(areply if is_async else reply)
    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=transport)
    sdk = openai.AsyncOpenAI if is_async else openai.OpenAI
    return guard(
        sdk(api_key="k", base_url="http://127.0.0.1/v1", http_client=http), detector=Unsure()
    )


def test_the_providers_error_surfaces_only_for_a_released_request():
    turn = CHAT.user(INVOICE, QUESTION)
    assert CHAT.answer(CHAT.create(mocked("UNRELATED_REAL", httpx2.Response(403)), turn)) == REFUSAL
    with pytest.raises(openai.PermissionDeniedError):
        CHAT.create(mocked("RELATED", httpx2.Response(403)), turn)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_refusal_closes_the_stream(is_async):
    closed = threading.Event()

    class Events(httpx2.SyncByteStream, httpx2.AsyncByteStream):
        def close(self):
            closed.set()

        async def aclose(self):
            closed.set()

    async def main():
        client = mocked("UNRELATED_REAL", httpx2.Response(200, stream=Events()), is_async)
        events = await collected(CHAT.create(client, CHAT.user(INVOICE, QUESTION), stream=True))
        assert "".join(map(CHAT.piece, events)) == REFUSAL
        await asyncio.to_thread(closed.wait, 10)

    asyncio.run(main())
    assert closed.is_set()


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
