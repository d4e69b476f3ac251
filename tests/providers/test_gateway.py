"""The guardrail in a real LiteLLM proxy. Set LITELLM to the program if it is not on the PATH."""

import json
import os
import shutil
import subprocess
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

def Sure(unsure=False, **params):
    return MirageGuardrail(detector=Matching(unsure=unsure), **params)
"""
OFFLINE = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
MODELS = {CHAT: "openai/m", RESPONSES: "openai/m", MESSAGES: "anthropic/m", GEMINI: "gemini/m"}
GROUPS = [
    *((api.kind, model) for api, model in MODELS.items() if api is not RESPONSES),
    *((group, "openai/m") for group in ("main", "spare-is-wild", "pool", "twin")),
    *((group, "openai/blind") for group in ("spare", "pool", "blind-pool", "blind-pool")),
    ("wild/*", "openai/*"),
    ("painter", "gemini/gemini-3-pro-image"),
]
PARAMS = {"guardrail": "unsure.Unsure", "mode": "pre_call", "default_on": True}


def proxy(folder, config):
    """The command that starts a proxy, and its environment."""
    program = shutil.which(os.environ.get("LITELLM", "litellm")) or pytest.skip("needs litellm")
    config = config | {
        "general_settings": {"master_key": "key"},
        "litellm_settings": {"telemetry": False},
    }
    (folder / "unsure.py").write_text(GUARDRAIL)
    (folder / "config.yaml").write_text(json.dumps(config))
    environment = {f"LITELLM_LOCAL_{name}": "True" for name in OFFLINE.split()}
    environment["PYTHONPATH"] = str(Path(mirage_guard.__file__).parents[1])
    return [program, "--config", folder / "config.yaml", "--telemetry", "False"], environment


@pytest.fixture(scope="module")
def gateway(_server, tmp_path_factory):
    optional = PARAMS | {"default_on": False}
    strict = {"require_image": True, "refusal": "Attach one.", "raise_on_refusal": True}
    guardrails = {
        "mirage-guard": PARAMS,
        "strict": optional | strict,
        "sure": optional | {"guardrail": "unsure.Sure"},
        "probing": optional | {"guardrail": "unsure.Sure", "unsure": True},
        **{model: optional | {"probe_model": model} for model in ("anthropic", "twin")},
    }
    connection = {"api_base": _server.url, "api_key": "key"}
    config = {
        "model_list": [
            {
                "model_name": group,
                "litellm_params": {"model": model, **connection},
                "model_info": {"id": f"deployment-{number}"},
            }
            for number, (group, model) in enumerate(GROUPS)
        ],
        "guardrails": [{"guardrail_name": n, "litellm_params": p} for n, p in guardrails.items()],
        "router_settings": {
            "fallbacks": [{"main": ["spare"]}, {"spare-is-wild": ["wild/blind"]}],
            "num_retries": 0,
            "disable_cooldowns": True,
        },
    }
    folder = tmp_path_factory.mktemp("gateway")
    command, environment = proxy(folder, config)
    with serving(command, "/health/liveliness", folder, environment) as url:
        yield url


def ask(gateway, api, *turns, stream=False, model=None, **more):
    client = make_client(api.kind, gateway, **{"api_version": "v1beta"} if api is GEMINI else {})
    arguments = api.arguments(turns) | {"model": model or api.kind}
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


@pytest.fixture
def ask_sure(provider, gateway):
    """Asks a group under the delivery check. The model "blind" drops images."""
    provider.input_tokens = lambda request: 11 if request.body["model"] == "blind" else 5000
    provider.answer = lambda request: "No idea." if b"four-digit" in request.raw else "42"
    turn, more = CHAT.user(INVOICE, QUESTION), {"extra_body": {"guardrails": ["sure"]}}
    return lambda group: ask(gateway, CHAT, turn, model=group, **more)[0]


@pytest.mark.parametrize("group", ["main", "spare-is-wild"])
def test_a_fallback_that_drops_the_image_is_withheld_and_locks_nobody_out(
    provider, ask_sure, group
):
    provider.script = [None, 500]  # The probe passes, and the request falls back.
    assert ask_sure(group) == REFUSAL
    assert ask_sure(group) == "42"


def test_in_a_group_only_the_deployment_that_drops_images_is_withheld(provider, ask_sure):
    outcomes = set()
    while len(outcomes) < 2:
        provider.requests.clear()
        answer = ask_sure("pool")
        asked = next(r for r in provider.questions if QUESTION.encode() in r.raw)
        outcomes.add((asked.body["model"], answer))
    assert outcomes == {("m", "42"), ("blind", REFUSAL)}


@pytest.mark.parametrize("group", ["blind-pool", "wild/blind"])
def test_a_stream_is_refused_if_its_whole_group_drops_images(provider, gateway, group):
    provider.input_tokens = lambda request: 200 if request.is_probe else 11
    provider.answer = "No idea."
    more = {"model": group, "stream": True, "extra_body": {"guardrails": ["probing"]}}
    answers = [ask(gateway, CHAT, CHAT.user(INVOICE, QUESTION), **more)[0] for _ in range(2)]
    assert answers == [provider.answer, REFUSAL]


@pytest.mark.parametrize(("probe_model", "key"), [("anthropic", "key"), ("twin", "Bearer own")])
def test_a_callers_key_goes_to_its_own_provider_alone(provider, gateway, probe_model, key):
    provider.input_tokens, body = 5000, {"guardrails": [probe_model], "api_key": "own"}
    ask(gateway, CHAT, CHAT.user(INVOICE, QUESTION), model="twin", extra_body=body)
    keys = [r.headers.get("x-api-key") or r.headers["authorization"] for r in provider.probes]
    assert sorted(keys) == ["Bearer own", key]


@pytest.mark.parametrize(
    ("setting", "error"),
    [({"enforce": ["blank"]}, "'blank' is not one of"), ({"enforced": False}, "enforced is not")],
)
def test_a_bad_setting_stops_the_proxy(tmp_path, setting, error):
    guardrail = {"guardrail_name": "mirage-guard", "litellm_params": PARAMS | setting}
    command, environment = proxy(tmp_path, {"guardrails": [guardrail]})
    command += ["--host", "127.0.0.1", "--port", "0"]
    run = subprocess.run(command, env=os.environ | environment, capture_output=True, timeout=200)
    assert run.returncode and error.encode() in run.stdout + run.stderr


def test_a_callers_metadata_never_comes_back_as_the_verdict(provider, gateway):
    embeddings = make_client("openai", gateway).embeddings.with_raw_response  # Never judged.
    body = {"metadata": {"x-mirage-guard": "the caller's"}}
    raw = embeddings.create(model="openai", input="Hello", extra_body=body)
    assert "x-mirage-guard" not in raw.headers


def test_an_image_model_under_another_name_is_not_judged(provider, gateway):
    assert ask(gateway, GEMINI, GEMINI.user(BLANK, "Draw a cat"), model="painter")[0] != REFUSAL
