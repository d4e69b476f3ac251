"""What a probe asks of each API, and what happens when a server objects."""

import asyncio
import threading
import time

import httpx2
import openai
import pytest
from google.genai.types import GenerateContentConfig

from mirage_guard import GuardedVLM, Reason, guard, verdict_of
from mirage_guard.providers.openai.chat import is_openai
from mirage_guard.testing import FakeDetector
from tests.providers import wire
from tests.providers.clients import INVOICE, QUESTION, make_client, resolved
from tests.providers.wire import CHAT, GEMINI, MESSAGES, RESPONSES

UNSURE = FakeDetector(unsure=True)


@pytest.fixture(params=["guard", "ask"])
def send(request, provider):
    def send(api, kind=None, **more):
        client = make_client(kind or api.kind, provider.url)
        if request.param == "guard":
            turn = api.user(INVOICE, QUESTION)
            return verdict_of(api.create(guard(client, detector=UNSURE), turn, **more))
        if api is RESPONSES:
            pytest.skip("ask uses Chat Completions")
        more = {"config": more} if api is GEMINI else more
        return GuardedVLM(client, "m", detector=UNSURE).ask(INVOICE, QUESTION, **more).verdict

    return send


@pytest.mark.parametrize(
    ("api", "thinking"),
    [(CHAT, b"reasoning_effort"), (RESPONSES, b"effort"), (MESSAGES, b"effort"), (GEMINI, b"LOW")],
    ids=wire.name,
)
def test_it_asks_for_a_quick_constrained_reply_until_that_is_rejected(
    provider, send, api, thinking
):
    provider.script = [400]
    assert [send(api).reason, send(api).reason] == [Reason.PROBE_MATCH] * 2
    for marker in (thinking, b'"enum"'):
        assert [marker in probe.raw for probe in provider.probes] == [True, False, False]


def test_a_probe_that_fails_plainly_too_is_not_blamed_on_its_settings(provider, send):
    provider.script = [400, 400]
    assert [send(CHAT).reason, send(CHAT).reason] == [Reason.LOCAL_MATCH, Reason.PROBE_MATCH]
    assert "response_format" in provider.probes[-1].body


@pytest.mark.parametrize("api", [CHAT, GEMINI], ids=wire.name)
def test_an_opt_out_of_storage_is_repeated_and_never_added(provider, send, api):
    if api is GEMINI and "store" not in GenerateContentConfig.model_fields:
        pytest.skip("this google-genai has no such field")
    send(api, store=False), send(api)
    assert [probe.body.get("store") for probe in provider.probes] == [False, None]


def test_who_pays_is_repeated(provider, send):
    billing = {"type": "billing_policy", "bill_to": "user_profile"}
    send(MESSAGES, workspace_id="w", user_profile_id="u", extra_body={"billing_policy": billing})
    send(GEMINI, "gemini-vertex", model_armor_config={"prompt_template_name": "armor"})
    first, second = provider.probes
    assert first.body["billing_policy"] == billing
    assert [first.headers[f"anthropic-{name}-id"] for name in ("workspace", "user-profile")] == [
        "w",
        "u",
    ]
    assert b"armor" in second.raw


@pytest.mark.parametrize("limit", ["max_tokens", "max_completion_tokens"])
def test_the_token_limit_has_the_callers_name(provider, send, limit):
    send(CHAT, **{limit: 5})
    assert {name for name in provider.probes[0].body if name.startswith("max_")} == {limit}


def test_only_openais_own_hosts_are_taken_for_it():
    assert is_openai("https://api.openai.com/v1") and is_openai("https://a.openai.azure.com/")
    assert not is_openai("https://mistral.eastus.models.ai.azure.com/v1")


def test_an_unreadable_reply_is_logged(provider, send, caplog):
    provider.script = [{"choices": [{"message": {"content": ""}, "finish_reason": "length"}]}]
    assert send(CHAT).reason is Reason.LOCAL_MATCH
    assert "cut off" in caplog.text


def test_googles_client_time_out_holds(provider):
    client = make_client("gemini", provider.url, timeout=12_000)
    GEMINI.create(guard(client, detector=UNSURE), GEMINI.user(INVOICE, QUESTION))
    GuardedVLM(client, detector=UNSURE).ask(INVOICE, QUESTION)
    assert [probe.headers["x-server-timeout"] for probe in provider.probes] == ["12"] * 2


@pytest.mark.parametrize("is_async", [False, True])
def test_a_reply_that_never_ends_is_given_up(is_async, caplog):
    over = threading.Event()

    class Drip(httpx2.SyncByteStream, httpx2.AsyncByteStream):
        def __iter__(self):
            while not over.is_set():
                time.sleep(0.01)
                yield b" "

        async def __aiter__(self):
            while not over.is_set():
                await asyncio.sleep(0.01)
                yield b" "

    def reply(request):
        if b"IMAGE_CLASS" in request.content:
            return httpx2.Response(200, stream=Drip())
        return httpx2.Response(200, json={"choices": []})

    async def main():
        http = (httpx2.AsyncClient if is_async else httpx2.Client)(
            transport=httpx2.MockTransport(reply)
        )
        sdk = openai.AsyncOpenAI if is_async else openai.OpenAI
        client = sdk(api_key="key", base_url="http://127.0.0.1/v1", http_client=http, timeout=0.2)
        return await resolved(
            CHAT.create(guard(client, detector=UNSURE), CHAT.user(INVOICE, QUESTION))
        )

    try:
        assert verdict_of(asyncio.run(main())).reason is Reason.LOCAL_MATCH
    finally:
        over.set()
    assert "TimeoutError" in caplog.text
