"""Guarded clients inside LangChain, pydantic-ai and instructor, by way of the examples."""

import asyncio
import json
import runpy
import sys
from pathlib import Path

import pydantic
import pytest

from mirage_guard import REFUSAL, guard
from mirage_guard.testing import FakeDetector
from tests.providers.clients import BLANK, INVOICE, QUESTION, make_client
from tests.providers.wire import CHAT, MESSAGES

EXAMPLES = Path(__file__).parents[2] / "examples"


class Invoice(pydantic.BaseModel):
    total: float


def calling(name, **arguments):
    call = {"id": "1", "type": "function"}
    call["function"] = {"name": name, "arguments": json.dumps(arguments)}
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    choice = {"index": 0, "finish_reason": "tool_calls", "message": message}
    return {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}


@pytest.fixture
def example(provider, monkeypatch, tmp_path):
    """Runs an example on an image, and gives its globals."""
    monkeypatch.setattr("mirage_guard.gate.settings.DEFAULT_DETECTOR", FakeDetector())
    for name, value in (provider.environment | {"LANGSMITH_TRACING": "false"}).items():
        monkeypatch.setenv(name, value)

    def example(name, image):
        (path := tmp_path / f"{len(image)}.png").write_bytes(image)
        monkeypatch.setattr(sys, "argv", [name, str(path)])
        return runpy.run_path(str(EXAMPLES / f"with_{name}.py"), run_name="__main__")

    return example


def test_langchain(provider, example, capsys):
    langchain = example("langchain", BLANK)
    model, blank = langchain["guarded_model"](), [langchain["question_about"](BLANK)]
    assert "".join(chunk.text for chunk in model.stream(blank)) == REFUSAL
    assert asyncio.run(model.ainvoke(blank)).text == REFUSAL
    for method in ("json_schema", "function_calling"):
        with pytest.raises(Exception, match=REFUSAL):
            model.with_structured_output(Invoice, method=method).invoke(blank)
    assert provider.requests == []
    example("langchain", INVOICE)
    assert capsys.readouterr().out.splitlines() == [REFUSAL, provider.answer]
    assert [request.images for request in provider.requests] == [[INVOICE]]


def test_pydantic_ai(provider, example, capsys):
    from pydantic_ai import Agent, BinaryContent
    from pydantic_ai.exceptions import ContentFilterError
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = example("pydantic_ai", BLANK)["guarded_model"]()
    blank = BinaryContent(BLANK, media_type="image/png")
    history = Agent(model).run_sync([QUESTION, blank]).all_messages()
    assert Agent(model).run_sync("Try again", message_history=history).output == REFUSAL
    with pytest.raises(ContentFilterError):
        Agent(model, output_type=Invoice).run_sync([QUESTION, blank])
    assert provider.requests == []
    example("pydantic_ai", INVOICE)
    assert capsys.readouterr().out.splitlines() == [REFUSAL, provider.answer]

    def screenshot():
        return blank

    # Chat Completions has no images in tool results, so this one is sent as a user's.
    model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=model.client))
    provider.script = [calling("screenshot")]
    assert Agent(model, tools=[screenshot]).run_sync("Is it on?").output == provider.answer
    assert provider.requests[-1].images == [BLANK]


def test_instructor(provider, example, capsys):
    example("instructor", BLANK)
    assert provider.requests == []
    provider.answer = '{"total": 42}'
    example("instructor", INVOICE)
    assert capsys.readouterr().out.splitlines() == [
        "The image is blank or only noise.",
        "total=42.0",
    ]


@pytest.mark.parametrize(
    ("api", "mode"), [(MESSAGES, "TOOLS"), (CHAT, "JSON")], ids=["anthropic", "openai"]
)
def test_instructors_retries_get_no_mirage(provider, detector, api, mode):
    import instructor

    provider.vote = "NOT_NEEDED"  # A parser's complaint needs no image.
    client = guard(make_client(api.kind, provider.url), detector=detector)
    client = getattr(instructor, f"from_{api.kind}")(client, mode=instructor.Mode[mode])
    arguments = api.arguments([api.user(BLANK, QUESTION)])
    with pytest.raises(instructor.core.InstructorRetryException):
        client.create(**arguments, response_model=Invoice, max_retries=2)
    assert provider.requests == []


def test_pydantic_ais_retries_get_no_mirage(provider, detector):
    from pydantic_ai import Agent, BinaryContent, NativeOutput
    from pydantic_ai.exceptions import UnexpectedModelBehavior
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    provider.vote = "NOT_NEEDED"
    client = guard(make_client("gemini", provider.url), detector=detector)
    model = GoogleModel("gemini-4-hydrogen", provider=GoogleProvider(client=client))
    blank = BinaryContent(BLANK, media_type="image/png")

    async def main():
        async with client.aio:
            await Agent(model, output_type=NativeOutput(Invoice)).run([QUESTION, blank])

    with pytest.raises(UnexpectedModelBehavior):
        asyncio.run(main())
    assert provider.requests == []
