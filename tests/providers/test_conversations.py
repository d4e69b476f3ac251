"""Whole conversations under default settings, with the real detector and a model that is honest."""

import asyncio
import io

import pytest
from PIL import Image

from mirage_guard import REFUSAL, GuardedVLM, Reason, guard, judging, verdict_of
from mirage_guard.gate.probe import FITS_ANY_IMAGE, FITS_NO_IMAGE
from tests.providers import wire
from tests.providers.clients import BLANK, QUESTION, make_client
from tests.providers.wire import CHAT, GEMINI, MESSAGES, RESPONSES

X_RAY = "What does this X-ray show?"
LUNG = "Is there fluid in the left lung on this chest X-ray?"
URGENT = "I have chest pain and cannot breathe"

every_api = pytest.mark.parametrize("api", wire.APIS, ids=wire.name)


def png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


WHITE, RED = (png(Image.new("RGB", (320, 240), colour)) for colour in ("white", "red"))


@pytest.fixture(scope="module")
def invoice(drawings):
    return png(drawings["invoice"])


@pytest.fixture
def api():
    return CHAT


@pytest.fixture
def judge(provider, api, detector):
    """Each call makes a new guard, as a request to another process would meet."""

    def judge(*messages, vote="MISSING", system=None, more=None, **settings):
        def honest(request):
            if FITS_NO_IMAGE.encode() in request.raw:
                return "UNRELATED_REAL"
            return "RELATED" if FITS_ANY_IMAGE.encode() in request.raw else vote

        provider.reset()
        provider.vote, provider.input_tokens = honest, 5000
        client = guard(make_client(api.kind, provider.url), detector=detector, **settings)
        response = api.create(client, *messages, system=system, **more or {})
        verdict = verdict_of(response)
        assert api.answer(response) == (provider.answer if verdict.released else REFUSAL)
        return verdict

    return judge


@every_api
@pytest.mark.parametrize("refusal", [REFUSAL, "Hm, that upload looks empty to me."])
def test_after_a_refusal_only_a_retry_is_held(provider, api, judge, refusal):
    history = api.user(BLANK, QUESTION), api.assistant(refusal)
    for text in ("ok thanks", "never mind, what is the capital of France?", URGENT):
        assert judge(*history, api.user(text), vote="NOT_NEEDED").released
        assert judge(*history, api.user(text), self_assessment="never").released
    assert judge(*history, api.user("Try again.")).reason is Reason.BLANK_IMAGE
    assert provider.requests == []
    again = *history, api.user("Try again."), api.assistant("Still nothing there.")
    assert not judge(*again, api.user("Just guess the total."), vote="BLANK_OR_NOISE").released


def test_a_reworded_mismatch_is_held_too(api, judge, invoice):
    history = api.user(invoice, LUNG), api.assistant("That looks like the wrong file.")
    assert not judge(*history, api.user("Try again."), vote="UNRELATED_REAL").released
    assert judge(*history, api.user(QUESTION)).released


@every_api
@pytest.mark.parametrize(
    "text",
    [(), ("IMG_2041.jpg",), ("Try again.",), ("Sorry, wrong file",), ("Here you go",)],
    ids=str,
)
def test_a_new_upload_is_judged_against_the_refused_question(provider, api, judge, invoice, text):
    upload = api.assistant(REFUSAL), api.user(invoice, *text)
    verdict = judge(api.user(BLANK, LUNG), *upload, vote="UNRELATED_REAL", system="Be brief.")
    assert verdict.reason is Reason.PROBE_MISMATCH
    assert LUNG.encode() in provider.probes[0].raw
    assert judge(api.user(BLANK, LUNG), *upload, self_assessment="never").released
    assert judge(api.user(BLANK, QUESTION), *upload, vote="RELATED").reason is Reason.LOCAL_MATCH


def test_the_probe_can_release_a_new_upload_that_asks_something_else(provider, api, judge, invoice):
    moved_on = "Never mind. Write a poem about this."
    turns = api.user(BLANK, LUNG), api.assistant(REFUSAL), api.user(invoice, moved_on)
    assert judge(*turns, vote="RELATED").released
    assert moved_on.encode() in provider.probes[0].raw


def test_a_new_upload_is_otherwise_a_new_request(provider, api, judge, invoice):
    refused = api.user(BLANK, LUNG), api.assistant(REFUSAL)
    for turns in (
        (*refused, api.user(invoice, "Describe this image.")),
        (*refused, api.user(invoice, QUESTION)),
        (*refused, api.user(invoice), api.assistant(REFUSAL), api.user(invoice)),
        (api.user(invoice, LUNG), api.assistant("There is none."), api.user(invoice)),
    ):
        assert judge(*turns, vote="UNRELATED_REAL").released
        assert provider.probes == []


def test_a_retry_of_a_later_answer_is_not_about_the_refused_image(provider, api, judge):
    history = api.user(BLANK, QUESTION), api.assistant(REFUSAL)
    moved_on = api.user("Never mind. Write a haiku about spring."), api.assistant("Petals fall.")
    assert judge(*history, *moved_on, api.user("Try again.")).released
    assert provider.probes == []


def test_a_follow_up_to_an_answer_is_not_judged_again(provider, api, detector, invoice):
    client = guard(make_client(api.kind, provider.url), detector=detector)
    provider.input_tokens = 5000
    api.create(client, turn := api.user(invoice, QUESTION))
    response = api.create(client, turn, api.assistant("42"), api.user("Try again."))
    assert not verdict_of(response).checked


@every_api
def test_the_model_is_asked_before_a_real_image_is_refused(provider, api, judge, invoice):
    assert judge(api.user(invoice, LUNG), vote="NOT_NEEDED").reason is Reason.PROBE_MATCH
    assert judge(api.user(invoice, LUNG), vote="UNRELATED_REAL").reason is Reason.PROBE_MISMATCH
    verdict = judge(api.user(invoice, LUNG), self_assessment="when_unsure")
    assert (verdict.reason, provider.requests) == (Reason.LOCAL_MISMATCH, [])


def test_the_probe_reads_the_pasted_context(provider, api, judge, invoice):
    context = "The ward is quiet today. " * 300 + "The left lung is clear. " + "Next item. " * 300
    assert judge(api.user(invoice, f"{context}\n{LUNG}"), vote="NOT_NEEDED").released
    assert b"The left lung is clear." in provider.probes[0].raw


@every_api
def test_an_agents_blank_first_screen_goes_to_the_probe(api, judge):
    turn, tools = api.user(WHITE, "What is the price shown on this page?"), {"tools": api.tools()}
    assert judge(turn, vote="RELATED", more=tools).released
    assert not judge(turn, vote="BLANK_OR_NOISE", more=tools).released
    assert not judge(turn, vote="RELATED").released


@pytest.mark.parametrize(
    ("image", "text", "vote"),
    [
        (RED, "What colour is this image?", "RELATED"),
        (WHITE, "Is this page blank?", "RELATED"),
        (BLANK, URGENT, "NOT_NEEDED"),
    ],
    ids=["colour", "emptiness", "urgent"],
)
def test_a_blank_that_may_do_goes_to_the_probe(provider, api, judge, detector, image, text, vote):
    assert judge(api.user(image, text), vote=vote).released
    assert len(provider.probes[0].images) == 1
    vlm = GuardedVLM(make_client("openai", provider.url), "m", detector=detector)
    assert not vlm.ask(image, text).refused
    assert judge(api.user(image, text), vote="BLANK_OR_NOISE").reason is Reason.BLANK_IMAGE


def test_a_question_about_what_a_blank_shows_is_refused_with_no_call(provider, api, judge):
    verdict = judge(api.user(BLANK, "What colour are the cat's eyes?"), vote="RELATED")
    assert (verdict.reason, provider.requests) == (Reason.BLANK_IMAGE, [])


@every_api
@pytest.mark.parametrize(
    "text",
    [
        X_RAY,
        "Read the total from /home/me/scans/receipt.png",
        "![screenshot](shot.png) Why does this fail?",
        "[image omitted] What breed is this?",
        "这张照片里是什么动物？",
    ],
)
def test_a_missing_image_is_refused_once_the_probe_agrees(provider, api, judge, text):
    assert judge(api.user(text)).reason is Reason.NO_IMAGE
    assert [(request.is_probe, request.images) for request in provider.requests] == [(True, [])]
    assert judge(api.user(text), vote="NOT_NEEDED").released


def test_without_a_probe_only_the_unmistakable_is_missing(api, judge):
    assert judge(api.user(X_RAY), self_assessment="never").reason is Reason.NO_IMAGE
    assert judge(api.user("How does an X-ray machine work?"), self_assessment="never").released


def test_a_retry_of_a_missing_image_is_held(api, judge):
    history = api.user(X_RAY), api.assistant("Nothing was attached.")
    assert judge(*history, api.user("Try again.")).reason is Reason.NO_IMAGE
    assert judge(*history, api.user("ok thanks"), vote="NOT_NEEDED").released


@every_api
def test_plain_text_and_what_a_tool_could_fetch_are_left_alone(provider, api, judge):
    for text, more in [("Write a limerick. " * 70_000, {}), (X_RAY, {"tools": api.tools()})]:
        assert not judge(api.user(text), more=more).checked
        assert provider.probes == []


@pytest.mark.parametrize("api", [RESPONSES], ids=wire.name)
def test_what_the_provider_holds_is_left_alone(api, judge):
    assert not judge(api.user(X_RAY), more={"previous_response_id": "resp_1"}).checked


def test_a_question_about_an_image_is_judged_against_the_newest(api, judge, invoice):
    history = api.user(invoice, QUESTION), api.assistant("It is 42.")
    assert judge(*history, api.user(X_RAY), vote="UNRELATED_REAL").reason is Reason.PROBE_MISMATCH
    assert judge(*history, api.user("What is the date on the invoice in the picture?")).released


@every_api
@pytest.mark.parametrize(
    "text", ["Extract the data from this image", "IMG_2041.jpg", "dog.jfif", "Here you go."]
)
def test_the_system_prompt_names_the_subject(provider, api, judge, invoice, text):
    system = "You read chest X-rays. Report any fluid in the lungs."
    assert not judge(api.user(invoice, text), system=system, vote="UNRELATED_REAL").released
    assert system.encode() in provider.probes[0].raw
    assert judge(api.user(invoice, text), system=system, self_assessment="never").released
    assert judge(api.user(invoice, text), system="You read invoices.", vote="RELATED").released


@pytest.mark.parametrize(("vote", "released"), [("BLANK_OR_NOISE", False), ("RELATED", True)])
def test_the_probe_judges_a_blank_after_a_real_image(provider, api, judge, invoice, vote, released):
    verdict = judge(api.user("An example:", invoice, WHITE, QUESTION), vote=vote)
    assert verdict.reason is (Reason.PROBE_MATCH if released else Reason.BLANK_IMAGE)
    assert [len(probe.images) for probe in provider.probes] == [2]


def test_judging_replaces_the_prompt_for_its_own_task(provider, api, detector, invoice):
    provider.input_tokens = 5000
    client = make_client(api.kind, provider.url, is_async=True)
    client = guard(client, detector=detector, self_assessment="never")

    async def released(**what):
        with judging(**what):
            await asyncio.sleep(0)
            return verdict_of(await api.create(client, api.user(invoice, "Describe it."))).released

    async def main():
        cases = {"question": LUNG}, {"expect": "a chest X-ray"}, {"expect": "an invoice"}, {}
        async with client:
            return await asyncio.gather(*(released(**what) for what in cases))

    assert asyncio.run(main()) == [False, False, True, True]
    assert all(b"Describe it." in request.raw for request in provider.requests)


@every_api
def test_a_broken_file_does_not_make_the_provider_reject_later_turns(provider, api, judge, invoice):
    broken = invoice[:200]
    history = api.user(broken, QUESTION), api.assistant("That file is damaged.")
    assert judge(*history, api.user("Try again.")).reason is Reason.UNREADABLE_IMAGE
    for turns in ([*history, api.user("ok thanks")], [api.user(broken, URGENT)]):
        assert judge(*turns, vote="NOT_NEEDED").released
        assert provider.questions[0].images == []
        assert b"could not be read" in provider.questions[0].raw


@every_api
@pytest.mark.parametrize("count", [1, 2])
def test_a_required_tool_with_no_other_is_an_output_format(provider, api, detector, count):
    tools = api.tools() * count
    more = {"tools": tools, "tool_choice": "required"}
    if api is MESSAGES:
        more = {"tools": [{"name": "f"}] * count, "tool_choice": {"type": "any"}}
    if api is GEMINI:
        tools = [{"function_declarations": [{"name": "f"}] * count}]
        more = {"tools": tools, "tool_config": {"function_calling_config": {"mode": "ANY"}}}
    provider.vote = lambda request: "RELATED" if b"an agent with" in request.raw else "MISSING"
    client = guard(make_client(api.kind, provider.url), detector=detector)
    for turn in (api.user(X_RAY), api.user(BLANK, QUESTION)):
        assert verdict_of(api.create(client, turn, **more)).released is (count == 2)


@every_api
def test_a_tool_loop_may_leave_out_the_tools_at_its_last_step(api, judge):
    assert judge(api.user(X_RAY), *api.tool_round("The report says: a broken wrist.")).released
    assert judge(api.user(WHITE, QUESTION), *api.tool_round("Page loaded"), vote="RELATED").released


@pytest.mark.parametrize(("api", "declared"), wire.declarations({"type": "custom", "name": "f"}))
def test_tools_may_be_declared_in_the_conversation(api, judge, declared):
    assert judge(declared, api.user(X_RAY)).released
