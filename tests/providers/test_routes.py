"""Provider x sync or async x route x outcome, with the real SDKs on loopback."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from google.genai.types import Part

from mirage_guard import REFUSAL, Reason, guard, verdict_of
from mirage_guard.testing import FakeDetector
from tests.providers import wire
from tests.providers.clients import BLANK, INVOICE, QUESTION, collected, make_client, resolved
from tests.providers.wire import CHAT, GEMINI, MESSAGES, RESPONSES

# A route makes one call, and gives the text and everything that should carry the verdict.


@asynccontextmanager
async def entered(manager):
    if hasattr(manager, "__aenter__"):
        async with manager as value:
            yield value
    else:
        with manager as value:
            yield value


async def create(api, client, turn):
    response = await resolved(api.create(client, turn))
    return api.answer(response), [response]


async def parse(api, client, turn):
    response = await resolved(api.resource(client).parse(**api.arguments([turn])))
    return api.answer(response), [response]


async def create_streamed(api, client, turn):
    stream = await resolved(api.create(client, turn, stream=True))
    before_reading = verdict_of(stream)
    events = await collected(stream)
    assert before_reading == verdict_of(events[0])
    return "".join(map(api.piece, events)), [stream]


async def stream_helper(api, client, turn):
    final = {CHAT: "completion", RESPONSES: "response", MESSAGES: "message"}[api]
    async with entered(api.resource(client).stream(**api.arguments([turn]))) as stream:
        response = await resolved(getattr(stream, f"get_final_{final}")())
    return api.answer(response), [stream, response]


async def raw(api, client, turn):
    response = await resolved(
        api.resource(client).with_raw_response.create(**api.arguments([turn]))
    )
    parsed = await resolved(response.parse())
    assert response.status_code == 200
    assert response.elapsed.total_seconds() >= 0
    return api.answer(parsed), [response, parsed]


async def streaming_response(api, client, turn):
    call = api.resource(client).with_streaming_response.create
    async with entered(call(**api.arguments([turn]), stream=True)) as response:
        stream = await resolved(response.parse())
        return "".join(map(api.piece, await collected(stream))), [response, stream]


async def with_options(api, client, turn):
    return await create(api, client.with_options(timeout=9).copy(max_retries=1), turn)


async def extra_body(api, client, turn):
    innocent, body = api.user("Hello"), api.arguments([turn])
    response = await resolved(api.create(client, innocent, extra_body=body))
    return api.answer(response), [response]


async def generator(api, client, turn):
    arguments = api.arguments([]) | {"messages": (message for message in [turn])}
    response = await resolved(api.resource(client).create(**arguments))
    return api.answer(response), [response]


async def beta(api, client, turn):
    return await create(api, client.beta, turn)


async def without_middleware(api, client, turn):
    return await create(api, client.with_options(middleware=[]), turn)


async def generate_stream(api, client, turn):
    chunks = await collected(client.models.generate_content_stream(**api.arguments([turn])))
    return "".join(chunk.text for chunk in chunks), chunks


def as_parts(turn):
    return [Part(**part) for part in turn["parts"]]


async def chats(api, client, turn):
    response = await resolved(client.chats.create(model="m").send_message(as_parts(turn)))
    return response.text, [response]


async def chats_streamed(api, client, turn):
    chunks = await collected(client.chats.create(model="m").send_message_stream(as_parts(turn)))
    return "".join(chunk.text for chunk in chunks), chunks


async def google_extra_body(api, client, turn):
    image = wire.b64(turn["parts"][0]["inline_data"]["data"])
    parts = [{"inline_data": {"mime_type": "image/png", "data": image}}, turn["parts"][1]]
    config = {"http_options": {"extra_body": {"contents": [{"role": "user", "parts": parts}]}}}
    response = await resolved(
        client.models.generate_content(model="m", contents="Hi", config=config)
    )
    return response.text, [response]


COMMON = (create, parse, create_streamed, stream_helper, raw, streaming_response)
COMMON += (with_options, extra_body)
CLOUD = (create, stream_helper, with_options)
TABLE = [
    (kind, api, route)
    for kind, api, routes in [
        ("openai", CHAT, (*COMMON, generator)),
        ("openai", RESPONSES, (*COMMON, beta)),
        ("anthropic", MESSAGES, (*COMMON, generator, beta, without_middleware)),
        ("gemini", GEMINI, (create, generate_stream, chats, chats_streamed, google_extra_body)),
        ("azure", CHAT, CLOUD),
        ("azure", RESPONSES, (create,)),
        ("bedrock", MESSAGES, (*CLOUD, streaming_response, beta)),
        ("vertex", MESSAGES, (*CLOUD, beta)),
        ("gemini-vertex", GEMINI, (create, generate_stream)),
    ]
    for route in routes
]


def without_signature(request):
    timed = ("x-amz-date", "authorization") if "x-amz-date" in request.headers else ()
    return request.path, request.raw, {k: v for k, v in request.headers.items() if k not in timed}


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize(("kind", "api", "route"), TABLE, ids=wire.name)
def test_every_route_has_all_three_outcomes(provider, kind, api, route, is_async):
    async def attempt(client, image):
        provider.requests.clear()
        text, carriers = await route(api, client, api.user(image, QUESTION))
        (verdict,) = {verdict_of(carrier) for carrier in carriers}
        return text, verdict and verdict.reason

    async def main():
        async with entered(make_client(kind, provider.url, is_async)) as client:
            guarded = guard(client, detector=FakeDetector(unsure=True))
            assert isinstance(guarded, type(client))

            assert await attempt(client, BLANK) == (provider.answer, None)
            await attempt(client, INVOICE)
            (unguarded,) = provider.requests

            assert await attempt(guarded, INVOICE) == (provider.answer, Reason.PROBE_MATCH)
            probe, released = provider.requests
            assert without_signature(released) == without_signature(unguarded)
            assert probe.is_probe and len(probe.images) == 1
            credentials = {"authorization", "api-key", "x-api-key", "x-goog-api-key"}
            assert credentials & set(probe.headers) == credentials & set(unguarded.headers) != set()

            assert await attempt(guarded, BLANK) == (REFUSAL, Reason.BLANK_IMAGE)
            assert provider.requests == []

            provider.vote = "UNRELATED_REAL"
            assert await attempt(guarded, INVOICE) == (REFUSAL, Reason.PROBE_MISMATCH)
            assert [request.is_probe for request in provider.requests] == [True]

    asyncio.run(main())


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("api", wire.APIS, ids=wire.name)
def test_retries_repeat_neither_the_detector_nor_the_probe(provider, api, is_async):
    retries = {"retry_options": {"attempts": 3, "initial_delay": 0.001, "jitter": 0.001}}
    verdicts, detector = [], wire.Recorder(unsure=True)
    provider.script = [None, 500, 500]

    async def main():
        client = make_client(api.kind, provider.url, is_async, **retries if api is GEMINI else {})
        async with entered(guard(client, detector=detector, on_verdict=verdicts.append)) as guarded:
            return await create(api, guarded, api.user(INVOICE, QUESTION))

    assert asyncio.run(main())[0] == provider.answer
    assert [request.is_probe for request in provider.requests] == [True, False, False, False]
    assert detector.questions == [QUESTION]
    assert len(verdicts) == 1
