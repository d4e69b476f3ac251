"""The guardrail in a real LiteLLM proxy. Set LITELLM to the program if it is not on the PATH."""

import json
import os
import shutil
from pathlib import Path

import pytest

import mirage_guard
from mirage_guard import REFUSAL, Reason, verdict_of
from mirage_guard.providers.notes import BLANK_NOTE
from tests.providers import wire
from tests.providers.clients import BLANK, INVOICE, QUESTION, make_client
from tests.providers.servers import serving
from tests.providers.test_files import FILES, attached
from tests.providers.wire import CHAT, GEMINI, MESSAGES, RESPONSES

pytestmark = pytest.mark.slow

GUARDRAIL = """
from mirage_guard.litellm import MirageGuardrail
from mirage_guard.testing import FakeDetector

def Unsure(**params):
    return MirageGuardrail(detector=FakeDetector(unsure=True), **params)

class Matching(FakeDetector):
    is_fake = False

    def intent(self, text):
        return FakeDetector().intent(text)

def Sure(**params):
    return MirageGuardrail(detector=Matching(), **params)
"""
OFFLINE = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
MODELS = {CHAT: "openai/m", RESPONSES: "openai/m", MESSAGES: "anthropic/m", GEMINI: "gemini/m"}


@pytest.fixture(scope="module")
def gateway(_server, tmp_path_factory):
    program = shutil.which(os.environ.get("LITELLM", "litellm")) or pytest.skip("needs litellm")
    folder = tmp_path_factory.mktemp("gateway")
    params = {"guardrail": "unsure.Unsure", "mode": "pre_call", "default_on": True}
    strict = params | {"default_on": False, "require_image": True, "refusal": "Attach one."}
    sure = params | {"guardrail": "unsure.Sure", "default_on": False}
    config = {
        "model_list": [
            {
                "model_name": api.kind,
                "litellm_params": {"model": model, "api_base": _server.url, "api_key": "key"},
            }
            for api, model in MODELS.items()
        ],
        "guardrails": [
            {"guardrail_name": "mirage-guard", "litellm_params": params},
            {"guardrail_name": "strict", "litellm_params": strict | {"raise_on_refusal": True}},
            {"guardrail_name": "sure", "litellm_params": sure},
        ],
        "general_settings": {"master_key": "key"},
        "litellm_settings": {"telemetry": False},
    }
    (folder / "unsure.py").write_text(GUARDRAIL)
    (folder / "config.yaml").write_text(json.dumps(config))
    environment = {f"LITELLM_LOCAL_{name}": "True" for name in OFFLINE.split()}
    environment["PYTHONPATH"] = str(Path(mirage_guard.__file__).parents[1])
    command = [program, "--config", folder / "config.yaml", "--telemetry", "False"]
    with serving(command, "/health/liveliness", folder, environment) as url:
        yield url


def ask(gateway, api, *turns, stream=False, **more):
    client = make_client(api.kind, gateway, **{"api_version": "v1beta"} if api is GEMINI else {})
    arguments = api.arguments(turns) | {"model": api.kind}
    if api is GEMINI:
        response = client.models.generate_content(**arguments)
        return response.text, verdict_of(response)
    raw = api.resource(client).with_raw_response.create(**arguments, stream=stream, **more)
    text = "".join(map(api.piece, raw.parse())) if stream else api.answer(raw.parse())
    return text, verdict_of(raw)


@pytest.mark.parametrize(
    ("api", "stream"),
    [(api, stream) for api in (CHAT, RESPONSES, MESSAGES) for stream in (False, True)]
    + [(GEMINI, False)],
    ids=wire.name,
)
def test_the_three_outcomes(provider, gateway, api, stream):
    def assert_refused(image):
        if api is GEMINI or (api is MESSAGES and stream):
            with pytest.raises(Exception, match=f"400.*{REFUSAL}"):
                ask(gateway, api, api.user(image, QUESTION), stream=stream)
        else:
            assert ask(gateway, api, api.user(image, QUESTION), stream=stream)[0] == REFUSAL

    assert_refused(BLANK)
    assert provider.requests == []

    provider.vote = "UNRELATED_REAL"
    assert_refused(INVOICE)
    assert [request.is_probe for request in provider.requests] == [True]

    provider.vote = "RELATED"
    text, verdict = ask(gateway, api, api.user(INVOICE, QUESTION), stream=stream)
    assert (text, verdict.reason) == (provider.answer, Reason.PROBE_MATCH)
    assert [request.images for request in provider.questions] == [[INVOICE]]


def test_a_retry_gets_no_mirage(provider, gateway):
    history = CHAT.user(BLANK, QUESTION), CHAT.assistant(REFUSAL), CHAT.user("Try again")
    assert ask(gateway, CHAT, *history)[0] == REFUSAL


def test_settings_come_from_the_configuration(provider, gateway):
    assert ask(gateway, CHAT, CHAT.user("Hello"))[0] == provider.answer
    with pytest.raises(Exception, match=r"400.*Attach one"):
        ask(gateway, CHAT, CHAT.user("Hello"), extra_body={"guardrails": ["strict"]})


def test_a_blank_tool_result_reaches_the_model_with_its_note(provider, gateway):
    turns = MESSAGES.user("Take a screenshot"), *MESSAGES.tool_round(BLANK)
    text, verdict = ask(gateway, MESSAGES, *turns)
    assert (text, verdict.label) == (provider.answer, "blank")
    assert BLANK_NOTE.encode() in provider.questions[0].raw


@pytest.mark.parametrize("api", [CHAT, MESSAGES], ids=wire.name)
def test_an_answer_without_the_image_is_withheld(provider, gateway, api):
    provider.answer = lambda request: "No idea." if b"four-digit" in request.raw else "Made up."
    more = {"extra_body": {"guardrails": ["sure"]}}
    assert ask(gateway, api, api.user(INVOICE, QUESTION), **more)[0] == REFUSAL
    provider.requests.clear()
    assert ask(gateway, api, api.user(INVOICE, QUESTION), stream=api is CHAT, **more)[0] == REFUSAL
    assert provider.questions == []


@pytest.mark.parametrize("api", [CHAT, RESPONSES, MESSAGES], ids=wire.name)
@pytest.mark.parametrize("name", ["pdf", "blank pdf", "encrypted pdf"])
def test_a_pdf_is_judged(provider, gateway, api, name):
    answer, _ = ask(gateway, api, api.user(attached(api, *FILES[name][:2]), QUESTION))
    assert answer == (provider.answer if name == "pdf" else REFUSAL)
