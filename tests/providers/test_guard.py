"""`guard` as a whole: settings, faults and odd requests."""

import asyncio
import gc
import io
import json
import subprocess
import sys
import threading

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mirage_guard import REFUSAL, GuardedVLM, Label, Reason, RefusedError, guard, verdict_of
from mirage_guard.concurrency import flow
from mirage_guard.errors import ArgumentTypeError, UsageError
from mirage_guard.gate.settings import Config
from mirage_guard.providers.anthropic import messages
from mirage_guard.providers.google import gemini
from mirage_guard.providers.interceptor import Interceptor, Outgoing
from mirage_guard.providers.openai import chat, responses
from mirage_guard.testing import FakeDetector, force_verdict
from tests.providers import wire
from tests.providers.clients import BLANK, INVOICE, QUESTION, data_url, make_client
from tests.providers.wire import CHAT, GEMINI, MESSAGES, RESPONSES, Recorder

every_api = pytest.mark.parametrize("api", wire.APIS, ids=wire.name)


class Broken(FakeDetector):
    def _score(self, jobs):
        raise RuntimeError(QUESTION)


def test_importing_loads_no_sdk():
    code = (
        "import sys, mirage_guard; mirage_guard.GuardedVLM(lambda images, prompt: '');"
        "print({'torch', 'openai', 'anthropic', 'google.genai', 'transformers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_bad_arguments(provider):
    for client in (lambda images, prompt: "", openai, openai.OpenAI, None):
        with pytest.raises(ArgumentTypeError, match="OpenAI, Anthropic or google-genai"):
            guard(client)
    with pytest.raises(UsageError, match="inline"):
        guard(make_client("openai", provider.url), self_assessment="inline")


@every_api
def test_guarding_twice_judges_once_with_the_new_settings(provider, guarded, api):
    first, second = Recorder(Label.UNRELATED), Recorder(unsure=True)
    once = guarded(api, detector=first)
    turn = api.user(INVOICE, QUESTION)
    assert api.answer(api.create(guard(once, detector=second), turn)) == provider.answer
    assert GuardedVLM(once, "m", detector=second).ask(INVOICE, QUESTION) == provider.answer
    assert (first.questions, second.questions) == ([], [QUESTION] * 2)
    assert api.answer(api.create(once, turn)) == REFUSAL


@every_api
def test_dropping_either_client_leaves_the_other_working(provider, guarded, api):
    original, orphan = make_client(api.kind, provider.url), guarded(api)
    guard(original)
    gc.collect()
    for client in (original, orphan):
        assert api.answer(api.create(client, api.user("Hello"))) == provider.answer


def test_the_aio_side_of_a_guarded_google_client_is_guarded(guarded):
    client = guarded(GEMINI)
    for aio in (client.aio, guard(client.aio, detector=FakeDetector())):
        assert asyncio.run(GEMINI.create(aio, GEMINI.user(BLANK, QUESTION))).text == REFUSAL


@every_api
def test_settings(provider, guarded, api):
    turn, detector = api.user(INVOICE, QUESTION), Recorder(unsure=True)
    api.create(guarded(api, detector=detector, expect="a receipt", probe_model="small"), turn)
    assert detector.questions == ["a receipt"]
    models = [r.body.get("model") or r.path.split("/")[-1].split(":")[0] for r in provider.requests]
    assert models == ["small", "m"]
    with force_verdict("unrelated"), pytest.raises(RefusedError) as raised:
        api.create(guarded(api, raise_on_refusal=True), turn)
    assert verdict_of(raised.value).reason is Reason.FORCED


@every_api
def test_a_failed_detector_raises_and_sends_nothing(provider, guarded, api):
    with pytest.raises(RuntimeError):
        api.create(guarded(api, detector=Broken()), api.user(INVOICE, QUESTION))
    assert provider.requests == []


@every_api
def test_a_failed_probe_is_tried_once_and_the_local_verdict_stands(provider, guarded, api):
    provider.probe_status = 500
    client = guarded(api, detector=FakeDetector(unsure=True))
    assert verdict_of(api.create(client, api.user(INVOICE, QUESTION))).reason is Reason.LOCAL_MATCH
    assert len(provider.probes) == 1


@every_api
def test_watching_delivers_everything(provider, guarded, api, caplog):
    def reason(image, **settings):
        client = guarded(api, enforce=False, raise_on_refusal=True, **settings)
        response = api.create(client, api.user(image, QUESTION))
        assert api.answer(response) == provider.answer
        return verdict_of(response).reason

    assert reason(BLANK, on_verdict=lambda verdict: 1 / 0) is Reason.BLANK_IMAGE
    assert reason(INVOICE, detector=Broken()) is Reason.GUARD_FAILED
    provider.probe_status = 400
    assert reason(api.file_id()) is Reason.UNREADABLE_IMAGE
    assert "RuntimeError" in caplog.text and QUESTION not in caplog.text


@every_api
def test_the_event_loop_runs_during_a_check_and_a_cancelled_call_sends_nothing(
    provider, guarded, api
):
    started, resume = threading.Event(), threading.Event()

    class Slow(FakeDetector):
        def _score(self, jobs):
            started.set()
            assert resume.wait(10)
            return super()._score(jobs)

    async def main():
        async with guarded(api, is_async=True, detector=Slow()) as client:
            task = asyncio.ensure_future(api.create(client, api.user(INVOICE, "Cancelled")))
            await asyncio.to_thread(started.wait, 10)
            assert task.cancel()
            resume.set()
            return await api.create(client, api.user(INVOICE, QUESTION))

    assert api.answer(asyncio.run(main())) == provider.answer
    assert [QUESTION.encode() in request.raw for request in provider.requests] == [True]


def test_a_probe_repeats_routing_but_not_the_request(provider, guarded):
    unsure, headers = FakeDetector(unsure=True), {"x-team": "a", "Idempotency-Key": "k"}
    for api, more in [
        (MESSAGES, {"inference_geo": "us", "stop_sequences": ["x"]}),
        (RESPONSES, {"user": "u", "temperature": 1, "previous_response_id": "resp_1"}),
    ]:
        turn = api.user(INVOICE, QUESTION)
        api.create(guarded(api, detector=unsure), turn, system="S", extra_headers=headers, **more)
    first, second = provider.probes
    assert set(first.body) == {"model", "max_tokens", "messages", "inference_geo", "output_config"}
    assert set(second.body) == {
        "model",
        "max_output_tokens",
        "input",
        "user",
        "store",
        "reasoning",
        "text",
    }
    assert second.body["store"] is False
    assert first.headers["x-team"] == "a" and "idempotency-key" not in first.headers


def test_an_open_file_given_to_anthropic_is_judged_and_still_arrives(provider, guarded):
    def send(data):
        image = MESSAGES.image(b"")
        image["source"]["data"] = io.BytesIO(data)
        return MESSAGES.answer(MESSAGES.create(guarded(MESSAGES), MESSAGES.user(image, QUESTION)))

    assert [send(BLANK), send(INVOICE)] == [REFUSAL, provider.answer]
    assert [request.images for request in provider.requests] == [[INVOICE]]


@pytest.mark.parametrize(
    "part",
    [
        {"type": "image_url", "image_url": data_url(BLANK)},
        {"image_url": data_url(BLANK)},
        {"type": "image", "url": data_url(BLANK)},
        {"type": "file", "file": {"file_data": data_url(BLANK)}},
        {"type": "image_url", "image_url": {"url": ""}},
        {"type": "image_url", "image_url": {"url": None}},
    ],
)
def test_other_spellings_of_an_image(guarded, part):
    assert CHAT.answer(CHAT.create(guarded(CHAT), CHAT.user(part, QUESTION))) == REFUSAL


def test_a_body_posted_as_bytes_is_judged(guarded):
    body = json.dumps(CHAT.arguments([CHAT.user(BLANK, QUESTION)])).encode()
    response = guarded(CHAT).post("/chat/completions", cast_to=object, content=body)
    assert verdict_of(response).reason is Reason.BLANK_IMAGE


NAMES = (
    "messages input contents system role content parts type text user assistant image image_url "
    "url source data inlineData mimeType image/png tool_result prompt variables n"
)
WORDS = st.sampled_from(NAMES.split())
BODIES = st.recursive(
    WORDS | st.none() | st.integers() | st.booleans(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
)


class Unsent(Outgoing):
    address = ""

    def __init__(self, wire, body):
        self.wire, self.body = wire, body

    def probe(self, probe, body):
        return {}

    def send(self, body):
        return "sent"

    def refuse(self, refusal):
        return "refused"


@settings(derandomize=True, max_examples=150, deadline=None)
@given(body=BODIES, require_image=st.booleans())
def test_any_body_gets_a_verdict_and_is_refused_exactly_if_that_says_so(body, require_image):
    interceptor = Interceptor(Config(detector=FakeDetector()), require_image)
    body = dict.fromkeys(("messages", "input", "contents", "system", "n", "tool_choice"), body)
    for format in (chat.CHAT, responses.RESPONSES, messages.MESSAGES, gemini.GEMINI):
        verdict, result = flow.run(interceptor.handle(Unsent(format, body)))
        assert (result == "sent") == verdict.released


def test_a_detector_without_its_keyword_is_an_error(provider):
    with pytest.raises(TypeError, match="require_image must be True or False, not FakeDetector"):
        guard(make_client("openai", provider.url), FakeDetector())
