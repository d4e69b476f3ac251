"""A refusal has the form that its caller expects, and the conversation can go on after it."""

from contextlib import suppress

import pydantic
import pytest
from cachetools import TTLCache
from google.genai.types import Part

from mirage_guard import REFUSAL, Reason, guard, verdict_of
from mirage_guard.errors import RefusedError
from mirage_guard.providers import held
from mirage_guard.providers.notes import BROKEN_NOTE, REFUSED_NOTE
from tests.providers import wire
from tests.providers.clients import BLANK, INVOICE, QUESTION, make_client
from tests.providers.wire import CHAT, GEMINI, MESSAGES, RESPONSES, Recorder

ANIMAL = "What animal is this?"


class Total(pydantic.BaseModel):
    amount: float


@pytest.fixture
def client_for(provider):
    def client_for(api, **settings):
        detector = Recorder(matches="invoice")
        return guard(make_client(api.kind, provider.url), detector=detector, **settings)

    return client_for


def blank(api):
    return api.arguments([api.user(BLANK, QUESTION)])


@pytest.mark.parametrize("api", [CHAT, RESPONSES, MESSAGES], ids=wire.name)
@pytest.mark.parametrize("choice", [{}, {"tool_choice": {"type": "tool", "name": "f"}}])
def test_refusals_and_their_events_are_valid_for_the_sdk(client_for, api, choice):
    create = api.resource(client_for(api)).create
    for item in [create(**blank(api), **choice), *create(**blank(api), **choice, stream=True)]:
        assert type(item).model_validate(item.to_dict()).to_dict() == item.to_dict()


def test_chat_forms(client_for):
    completions = client_for(CHAT).chat.completions
    plain = completions.create(**blank(CHAT), tool_choice="auto", n=2).choices
    assert [(c.message.content, c.message.refusal) for c in plain] == [(REFUSAL, None)] * 2
    forced = completions.create(**blank(CHAT), tool_choice="required").choices[0]
    assert (forced.message.refusal, forced.finish_reason) == (REFUSAL, "stop")
    with completions.stream(**blank(CHAT), response_format=Total) as stream:
        streamed = stream.get_final_completion()
    for response in (streamed, completions.parse(**blank(CHAT), response_format=Total)):
        message = response.choices[0].message
        assert (message.parsed, message.refusal) == (None, REFUSAL)
    *_, last = completions.create(
        **blank(CHAT), stream=True, stream_options={"include_usage": True}
    )
    assert (last.choices, last.usage.total_tokens) == ([], 0)


def test_responses_forms(client_for):
    responses = client_for(RESPONSES).responses
    assert responses.create(**blank(RESPONSES)).output_text == REFUSAL
    with responses.stream(**blank(RESPONSES), text_format=Total) as stream:
        streamed = stream.get_final_response()
    for response in (streamed, responses.parse(**blank(RESPONSES), text_format=Total)):
        assert (response.output_parsed, response.output[0].content[0].refusal) == (None, REFUSAL)


def test_anthropic_forms(client_for):
    messages = client_for(MESSAGES).messages
    assert messages.create(**blank(MESSAGES)).stop_reason == "end_turn"
    with messages.stream(**blank(MESSAGES), output_format=Total) as stream:
        streamed = stream.get_final_message()
    for message in (streamed, messages.parse(**blank(MESSAGES), output_format=Total)):
        assert (message.parsed_output, message.stop_reason) == (None, "refusal")
        assert message.stop_details.explanation == REFUSAL


def test_gemini_form(client_for):
    config = {"response_mime_type": "application/json", "response_schema": Total}
    response = client_for(GEMINI).models.generate_content(**blank(GEMINI) | {"config": config})
    assert (response.parsed, response.text) == (None, REFUSAL)


@pytest.mark.parametrize("is_structured", [False, True])
@pytest.mark.parametrize("api", [CHAT, RESPONSES, MESSAGES], ids=wire.name)
def test_the_sdks_own_refusal_object_can_go_back_into_the_history(
    provider, client_for, api, is_structured
):
    client, history = client_for(api, refusal="No."), [api.user(INVOICE, ANIMAL)]
    schema = {CHAT: "response_format", RESPONSES: "text_format", MESSAGES: "output_format"}[api]
    for text in ("Try again", QUESTION):
        arguments = api.arguments(history) | ({schema: Total} if is_structured else {})
        refused = api.resource(client).parse(**arguments)
        assert verdict_of(refused).reason is Reason.LOCAL_MISMATCH
        if api is MESSAGES:
            history.append({"role": "assistant", "content": refused.content})
        else:
            history += [refused.choices[0].message] if api is CHAT else refused.output
        history.append(api.user(text))
    assert api.answer(api.create(client, *history)) == provider.answer
    (sent,) = provider.requests
    assert sent.images == [INVOICE]
    assert all(message["content"] for message in sent.body.get("messages") or sent.body["input"])


def test_a_gemini_chat_goes_on(provider, client_for):
    chat = client_for(GEMINI).chats.create(model="m")
    assert chat.send_message([Part(**GEMINI.image(INVOICE)), ANIMAL]).text == REFUSAL
    assert chat.send_message("Try again").text == REFUSAL
    assert chat.send_message(QUESTION).text == provider.answer
    assert not verdict_of(chat.send_message("Try again")).checked


@pytest.mark.parametrize("parent", [None, "resp_real"])
def test_previous_response_id_goes_on_from_a_refusal(provider, client_for, parent):
    def follow(previous, content):
        create = client_for(RESPONSES).responses.create  # A new client for each request.
        return create(model="m", input=content, previous_response_id=previous)

    first = follow(parent, [RESPONSES.user(INVOICE, ANIMAL)])
    second = follow(first.id, "Try again")
    assert [first.output_text, second.output_text] == [REFUSAL, REFUSAL]
    assert follow(second.id, QUESTION).output_text == provider.answer
    (sent,) = provider.requests
    assert sent.body.get("previous_response_id") == parent
    assert sent.images == [INVOICE]
    assert [item["content"] for item in sent.body["input"][1:]] == [
        *(REFUSAL, "Try again", REFUSAL, QUESTION)
    ]


def test_a_refused_turn_that_is_no_longer_held_still_gets_no_mirage(
    provider, client_for, monkeypatch
):
    monkeypatch.setattr(held, "_turns", TTLCache(100, 60, getsizeof=held._size))
    create = client_for(RESPONSES).responses.create
    response = create(**blank(RESPONSES), previous_response_id="resp_real")
    for _ in range(2):
        response = create(model="m", input=QUESTION, previous_response_id=response.id)
        assert verdict_of(response).reason is Reason.NO_IMAGE
    create(model="m", input=[RESPONSES.user(INVOICE, QUESTION)], previous_response_id=response.id)
    assert [request.body["previous_response_id"] for request in provider.requests] == ["resp_real"]


def test_a_stored_conversation_goes_on_from_a_refusal(provider, client_for):
    def say(content):
        create = client_for(RESPONSES, require_image=True).responses.create
        return create(model="m", input=content, conversation={"id": "conv_1"}).output_text

    assert [say([RESPONSES.user(INVOICE, ANIMAL)]), say("Try again")] == [REFUSAL, REFUSAL]
    provider.script = [400]
    with pytest.raises(Exception, match="Scripted failure"):
        say(QUESTION)
    assert [say(QUESTION), say("Shorter")] == [provider.answer] * 2
    assert [request.images for request in provider.requests] == [[INVOICE], [INVOICE], []]


@pytest.mark.parametrize("api", [CHAT, RESPONSES], ids=wire.name)
@pytest.mark.parametrize("choice", [{}, {"tool_choice": "required"}])
def test_no_field_or_id_of_ours_goes_back_to_the_server(provider, client_for, api, choice):
    client = client_for(api)
    refused = api.resource(client).create(**blank(api), **choice)
    echoed = [refused.choices[0].message] if api is CHAT else refused.output
    if api is RESPONSES:
        echoed = [*echoed, {"type": "item_reference", "id": refused.output[0].id}]
    api.create(client, api.user(BLANK, QUESTION), *echoed, api.user(INVOICE, QUESTION))
    (sent,) = provider.requests
    assert b'"refusal"' not in sent.raw and b"mirageguard" not in sent.raw
    assert REFUSAL.encode() in sent.raw


@pytest.mark.parametrize("item", [{"type": "compaction"}, {"type": "item_reference"}, {}])
def test_a_stored_item_may_hold_the_required_image(provider, client_for, item):
    client = client_for(RESPONSES, require_image=True)
    response = RESPONSES.create(client, item | {"id": "item_1"}, RESPONSES.user(QUESTION))
    assert response.output_text == provider.answer


def test_a_held_turn_leaves_out_its_broken_file(provider, client_for):
    create = client_for(RESPONSES).responses.create
    refused = create(model="m", input=[RESPONSES.user(INVOICE[:200], QUESTION)])
    create(model="m", input=[RESPONSES.user(INVOICE, QUESTION)], previous_response_id=refused.id)
    assert [request.images for request in provider.requests] == [[INVOICE]]


def test_an_anthropic_thread_goes_on_from_refusals(provider, client_for):
    messages = client_for(MESSAGES, require_image=True).beta.messages
    if not hasattr(messages, "thread"):
        pytest.skip("this version has no threads")
    thread = messages.thread(model="m", max_tokens=50, system="Be brief.")

    def say(*parts):
        return MESSAGES.answer(thread.send(MESSAGES.user(*parts)))

    assert [say(BLANK, QUESTION), say("Try again")] == [REFUSAL] * 2
    assert [say(INVOICE, QUESTION), say("Shorter")] == [provider.answer] * 2
    assert [say(BLANK, QUESTION), say(INVOICE, QUESTION)] == [REFUSAL, provider.answer]
    first, second, third = (request.body for request in provider.requests)
    assert (first["thread"], first["system"]) == ({"type": "create"}, "Be brief.")
    assert (
        second["thread"] == third["thread"] == {"type": "continue", "previous_message_id": "msg_1"}
    )
    assert [len(body["messages"]) for body in (first, second, third)] == [5, 1, 3]


def test_a_configuration_update_sets_the_form_and_hides_no_refusal(client_for):
    schema = {"type": "json_schema", "name": "total", "schema": Total.model_json_schema()}
    update = {"type": "configuration_update", "text": {"format": schema}}
    history = RESPONSES.user(BLANK, QUESTION), RESPONSES.assistant(REFUSAL)
    response = RESPONSES.create(
        client_for(RESPONSES), *history, update, RESPONSES.user("Try again")
    )
    assert response.output[0].content[0].type == "refusal"


@pytest.mark.parametrize("route", ["compact", "count"])
def test_a_refusal_can_be_compacted_and_counted(provider, client_for, route):
    client, turn = client_for(RESPONSES), RESPONSES.user(BLANK, QUESTION)
    call = client.responses.compact if route == "compact" else client.responses.input_tokens.count
    refusal = RESPONSES.create(client, turn)
    call(model="m", previous_response_id=refusal.id)
    call(model="m", input=[turn, *refusal.output])
    plain = {"model": "m", "input": [turn, RESPONSES.assistant(REFUSAL)]}
    assert [request.body for request in provider.requests] == [plain] * 2


@pytest.mark.parametrize("api", [MESSAGES, GEMINI], ids=wire.name)
def test_a_refused_broken_file_is_not_counted(provider, client_for, api):
    client, history = client_for(api), [api.user(INVOICE[:200], QUESTION), api.assistant(REFUSAL)]
    if api is GEMINI:
        client.models.count_tokens(model="m", contents=history)
    else:
        client.messages.count_tokens(model="m", messages=history)
    assert provider.requests[0].images == []


@pytest.mark.parametrize(
    ("api", "last", "more"),
    [
        (MESSAGES, [], {"compaction": {"type": "summarize"}}),
        (MESSAGES, [], {"max_tokens": 0}),
        (RESPONSES, [{"type": "compaction_trigger"}], {}),
        (RESPONSES, [], {"prompt_cache_options": {"prewarm": True}}),
    ],
    ids=wire.name,
)
def test_a_call_that_compacts_or_caches_is_not_refused(provider, client_for, api, last, more):
    history = api.user(BLANK, QUESTION), api.assistant(REFUSAL), *last
    assert not verdict_of(api.create(client_for(api), *history, extra_body=more)).checked
    assert len(provider.questions) == 1


@pytest.mark.parametrize("api", wire.APIS, ids=wire.name)
@pytest.mark.parametrize("raises", [False, True])
def test_a_refusal_that_is_left_out_of_the_history_ends_its_turn(provider, api, detector, raises):
    provider.vote, provider.input_tokens = "BLANK_OR_NOISE", 5000
    client = guard(make_client(api.kind, provider.url), detector=detector, raise_on_refusal=raises)

    def sent(*turns):
        """Each turn is added to the history, with no reply."""
        provider.requests = []
        for count in range(1, len(turns) + 1):
            with suppress(RefusedError):
                api.create(client, *turns[:count])
        return [request.raw.decode() for request in provider.questions]

    (moved_on,) = sent(api.user(BLANK, QUESTION), api.user(QUESTION), api.user("I have chest pain"))
    assert "chest pain" in moved_on and moved_on.count(REFUSED_NOTE) == 1
    (again,) = sent(api.user(INVOICE[:200], QUESTION), api.user(INVOICE, QUESTION))
    assert BROKEN_NOTE in again
