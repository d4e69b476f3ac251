"""`GuardedVLM` with each real SDK, and with plain functions."""

import asyncio
import io
import threading
from contextlib import aclosing

import httpx2
import openai
import pytest
from PIL import Image

from mirage_guard import REFUSAL, GuardedVLM, Reason
from mirage_guard.errors import ArgumentTypeError, UsageError
from mirage_guard.providers.anthropic import adapter as anthropic_adapter
from mirage_guard.providers.google import adapter as google_adapter
from mirage_guard.providers.openai import adapter as openai_adapter
from mirage_guard.testing import FakeDetector
from mirage_guard.verdict import Usage
from tests.providers.clients import BLANK, INVOICE, KINDS, QUESTION, collected, make_client

every_sdk = pytest.mark.parametrize("kind", ["openai", "anthropic", "gemini"])


@pytest.fixture
def vlm_for(provider):
    def vlm_for(kind, is_async=False, model="m", unsure=False, **settings):
        client = make_client(kind, provider.url, is_async)
        return GuardedVLM(client, model, detector=FakeDetector(unsure=unsure), **settings)

    return vlm_for


def guarded(function, **settings):
    return GuardedVLM(function, detector=FakeDetector(), **settings)


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_image_and_question_arrive_and_a_blank_sends_nothing(provider, vlm_for, kind, is_async):
    vlm = vlm_for(kind, is_async, model=None, unsure=True)

    async def every_way(image):
        answers = [await vlm.aask(image, QUESTION), await collected(vlm.astream(image, QUESTION))]
        if not is_async:
            answers += [vlm.ask(image, QUESTION), list(vlm.stream(image, QUESTION))]
        return answers

    async def main():
        for image in (BLANK, None):
            assert set(map("".join, await every_way(image))) == {REFUSAL}
        assert provider.requests == []
        answers = await every_way(INVOICE)
        if is_async:
            await getattr(vlm.adapter.client, "aclose" if "gemini" in kind else "close")()
        return answers

    answers = asyncio.run(main())
    assert answers == [provider.answer, ["The", " total", " is", " 42."]] * (len(answers) // 2)
    assert answers[0].verdict.probe_usage == Usage(11, 7)
    assert type(answers[0].response).__module__.startswith(("openai", "anthropic", "google"))
    assert len(provider.questions) == len(provider.probes) == len(answers)
    for request in provider.questions:
        assert request.images == [INVOICE]
        assert f'"{QUESTION}"'.encode() in request.raw


@every_sdk
def test_an_async_client_cannot_ask(provider, vlm_for, kind):
    vlm = vlm_for(kind, is_async=True)
    for ask in (vlm.ask, vlm.stream):
        with pytest.raises(UsageError, match="aask"):
            ask(INVOICE, QUESTION)


@every_sdk
def test_a_sync_client_streams_piece_by_piece_to_async_code(provider, vlm_for, kind):
    provider.resume = threading.Event()

    async def main():
        async with aclosing(vlm_for(kind).astream(INVOICE, QUESTION)) as pieces:
            first = await anext(pieces)
            provider.resume.set()
            return first + "".join([piece async for piece in pieces])

    assert asyncio.run(main()) == provider.answer


@every_sdk
def test_provider_errors_pass_through_and_leave_the_guard_usable(provider, vlm_for, kind):
    vlm, provider.script, provider.drops_streams = vlm_for(kind), [400], True
    with pytest.raises(Exception, match="Scripted failure") as failed:
        vlm.ask(INVOICE, QUESTION)
    with pytest.raises(Exception, match=r"(?i)connection") as dropped:
        list(vlm.stream(INVOICE, QUESTION))
    assert not any(type(e.value).__module__.startswith("mirage") for e in (failed, dropped))
    assert vlm.ask(INVOICE, QUESTION) == provider.answer


@every_sdk
def test_a_failed_probe_is_not_retried(provider, vlm_for, kind):
    provider.probe_status = 503
    assert vlm_for(kind, unsure=True).ask(INVOICE, QUESTION).verdict.reason is Reason.LOCAL_MATCH
    (probe,) = provider.probes
    waits = ("x-stainless-read-timeout", "x-server-timeout")
    assert {float(probe.headers[name]) for name in waits if name in probe.headers} == {30}


@every_sdk
def test_inline(provider, vlm_for, kind):
    answer = vlm_for(kind, self_assessment="inline").ask(INVOICE, QUESTION)
    assert (answer, len(provider.requests)) == (provider.answer, 1)


THOUGHT = {"type": "thinking", "thinking": "Hmm", "signature": "s"}


@pytest.mark.parametrize(
    ("kind", "reply", "text"),
    [
        ("openai", {"choices": [{"message": {"content": None, "refusal": "No."}}]}, "No."),
        ("openai", {"choices": [{"message": {"content": None}}]}, ""),
        ("openai", {"choices": []}, ""),
        ("anthropic", {"content": [THOUGHT, {"type": "text", "text": "42"}]}, "42"),
        ("anthropic", {"content": [THOUGHT]}, ""),
        ("anthropic", {"content": [], "stop_details": {"explanation": "No."}}, "No."),
        ("gemini", {"promptFeedback": {"blockReason": "SAFETY"}}, ""),
        (
            "gemini",
            {
                "candidates": [
                    {"content": {"parts": [{"text": "Hmm", "thought": True}, {"text": "42"}]}}
                ]
            },
            "42",
        ),
    ],
)
def test_replies_with_thinking_or_no_text(provider, vlm_for, kind, reply, text):
    provider.script = [reply]
    answer = vlm_for(kind).ask(INVOICE, QUESTION)
    assert (answer, answer.refused) == (text, False)


def test_stream_chunks_without_choices(provider, vlm_for):
    provider.script = [[{"choices": []}, {"choices": [{"index": 0, "delta": {"content": "42"}}]}]]
    assert list(vlm_for("azure").stream(INVOICE, QUESTION)) == ["42"]


@pytest.mark.parametrize(
    ("kind", "arguments", "in_both", "in_the_question_only"),
    [
        ("openai", {"seed": 77, "user": "team-a"}, b"team-a", b"seed"),
        ("anthropic", {"system": "Be brief", "inference_geo": "us"}, b"inference_geo", b"Be brief"),
        (
            "gemini-vertex",
            {"config": {"system_instruction": "Be brief", "labels": {"team": "team-a"}}},
            b"team-a",
            b"Be brief",
        ),
    ],
)
def test_provider_arguments(provider, vlm_for, kind, arguments, in_both, in_the_question_only):
    vlm_for(kind, unsure=True).ask(INVOICE, QUESTION, **arguments)
    assert [in_both in request.raw for request in provider.requests] == [True, True]
    assert [in_the_question_only in request.raw for request in provider.requests] == [False, True]
    with pytest.raises(UsageError, match="stream"):
        vlm_for(kind).ask(INVOICE, QUESTION, stream=True)


@pytest.mark.parametrize(
    ("kind", "model", "limit"),
    [
        ("openai", "llava", "max_tokens"),
        ("openai", "gpt-oss", "max_tokens"),
        ("openai", "gpt-5", "max_completion_tokens"),
    ],
)
def test_the_probes_token_limit_suits_the_server(provider, vlm_for, kind, model, limit):
    vlm_for(kind, model=model, unsure=True).ask(INVOICE, QUESTION)
    assert {name for name in provider.probes[0].body if name.startswith("max_")} == {limit}


@pytest.mark.parametrize(
    ("kind", "listed", "model"),
    [
        ("openai", ["only"], "only"),
        ("openai", [], openai_adapter.DEFAULT_MODEL),
        ("openai", ["other", openai_adapter.DEFAULT_MODEL], openai_adapter.DEFAULT_MODEL),
        ("anthropic", [], anthropic_adapter.DEFAULT_MODEL),
        ("bedrock", [], f"us.anthropic.{anthropic_adapter.DEFAULT_MODEL}"),
        ("gemini", [], google_adapter.DEFAULT_MODEL),
    ],
)
def test_default_model(provider, vlm_for, kind, listed, model):
    provider.models, vlm = listed, vlm_for(kind, model=None)
    for _ in range(2):
        vlm.ask(INVOICE, QUESTION)
    assert all(model in r.body.get("model", r.path) for r in provider.questions)
    assert len(provider.requests) == 2 + (kind == "openai")


def test_a_server_with_several_models_needs_a_choice(provider, vlm_for):
    provider.models = ["a", "b"]
    with pytest.raises(UsageError, match="a, b"):
        vlm_for("openai", model=None).ask(INVOICE, QUESTION)


def test_openai_itself_is_not_asked_for_its_models():
    paths = []

    def reply(request):
        paths.append(request.url.path)
        return httpx2.Response(200, json={"choices": []})

    http = httpx2.Client(transport=httpx2.MockTransport(reply))
    client = openai.OpenAI(api_key="key", base_url="https://api.openai.com/v1", http_client=http)
    guarded(client).ask(INVOICE, QUESTION)
    assert paths == ["/v1/chat/completions"]


def test_images_are_converted_to_what_the_provider_takes(provider, vlm_for):
    invoice, webp = Image.open(io.BytesIO(INVOICE)), io.BytesIO()
    invoice.save(webp, "WEBP")
    vlm_for("openai").ask(webp, QUESTION)
    vlm_for("anthropic").ask(invoice.resize((8200, 1100)), QUESTION)
    first, second = (Image.open(io.BytesIO(request.images[0])) for request in provider.requests)
    assert first.format in ("PNG", "JPEG") and second.width == 8000


def test_a_function_gets_pil_images_and_its_arguments():
    def function(images, prompt, tone="plain"):
        return f"{[(image.size, image.mode) for image in images]} {prompt} {tone}"

    expected = f"[((240, 160), 'RGB'), ((64, 64), 'RGB')] {QUESTION} dry"
    vlm = guarded(function, model="unused")
    assert vlm.ask([INVOICE, BLANK], QUESTION, tone="dry") == expected
    assert asyncio.run(vlm.aask([INVOICE, BLANK], QUESTION, tone="dry")) == expected
    assert guarded(lambda images, prompt, model: model).ask(INVOICE, QUESTION, model="m") == "m"
    with pytest.raises(ArgumentTypeError, match="must return a str"):
        guarded(lambda images, prompt: {}).ask(INVOICE, QUESTION)


def test_an_async_function():
    async def function(images, prompt):
        return prompt

    for vlm in (guarded(function), guarded(lambda images, prompt: function(images, prompt))):
        assert asyncio.run(vlm.aask(INVOICE, QUESTION)) == QUESTION
        assert asyncio.run(collected(vlm.astream(INVOICE, QUESTION))) == [QUESTION]
        with pytest.raises(UsageError, match="aask"):
            vlm.ask(INVOICE, QUESTION)


@pytest.mark.parametrize("client", ["gpt-5", None, openai, openai.OpenAI, (1, 2)])
def test_an_unknown_client_gets_the_choices(client):
    with pytest.raises(ArgumentTypeError, match=r"OpenAI, Anthropic .* pipeline.* function"):
        GuardedVLM(client)
