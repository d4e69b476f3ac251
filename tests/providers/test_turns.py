"""What gets judged in a conversation, in every API."""

from copy import deepcopy

import pytest

from mirage_guard import REFUSAL, Label, Reason, guard, verdict_of
from mirage_guard.errors import LimitError
from mirage_guard.providers.notes import BLANK_NOTE
from tests.providers import wire
from tests.providers.clients import BLANK, INVOICE, QUESTION, make_client
from tests.providers.wire import Recorder

ANIMAL = "What animal is this?"

pytestmark = pytest.mark.parametrize("api", wire.APIS, ids=wire.name)


@pytest.fixture
def judge(provider, api):
    def judge(*messages, system=None, detector=None, **settings):
        client = guard(
            make_client(api.kind, provider.url), detector=detector or Recorder(), **settings
        )
        asked_before = len(provider.questions)
        response = api.create(client, *messages, system=system)
        verdict = verdict_of(response)
        expected = provider.answer if verdict.released else settings.get("refusal", REFUSAL)
        assert api.answer(response) == expected
        assert len(provider.questions) - asked_before == verdict.released
        return verdict

    return judge


def test_only_the_newest_turn_is_judged(api, judge):
    detector = Recorder()
    history = api.user(BLANK, "Old question"), api.assistant("Old answer")
    verdict = judge(*history, api.user("Look:", INVOICE, QUESTION), system="S", detector=detector)
    assert verdict.reason is Reason.LOCAL_MATCH
    assert detector.questions == [f"Look:\n{QUESTION}"]
    good_history = api.user(INVOICE, QUESTION), api.assistant("42")
    assert judge(*good_history, api.user(BLANK, QUESTION)).reason is Reason.BLANK_IMAGE


def test_an_image_and_its_question_may_be_separate_messages(api, judge):
    assert judge(api.user(BLANK), api.user(QUESTION)).reason is Reason.BLANK_IMAGE
    assert judge(api.user(BLANK), api.user(INVOICE, QUESTION)).released


def test_a_prefilled_reply_does_not_hide_the_turn(api, judge):
    assert judge(api.user(BLANK, QUESTION), api.assistant("It is")).reason is Reason.BLANK_IMAGE


@pytest.mark.parametrize(("vote", "released"), [("RELATED", True), ("UNRELATED_REAL", False)])
def test_a_mismatch_with_the_system_prompt_needs_the_probe(provider, api, judge, vote, released):
    provider.vote, detector = vote, Recorder(Label.UNRELATED)
    assert judge(api.user(INVOICE), system="Read X-rays.", detector=detector).released is released
    assert detector.questions == ["Read X-rays."]
    assert len(provider.probes) == 1


def test_a_turn_without_an_image_passes_unchecked(api, judge):
    history = api.user(INVOICE, QUESTION), api.assistant("It is 42.")
    verdict = judge(*history, api.user("Shorter"), detector=Recorder(Label.UNRELATED))
    assert verdict.released and not verdict.checked


def test_an_answer_kept_in_chunks_is_not_taken_for_a_refusal(api, judge):
    history = api.user(INVOICE, QUESTION), *map(api.assistant, ("It is", " 42.", ""))
    assert not judge(*history, api.user("Shorter"), detector=Recorder(Label.UNRELATED)).checked


@pytest.mark.parametrize("refusal", [REFUSAL, "Bitte ein anderes Bild."])
def test_a_follow_up_is_judged_against_the_refused_images(api, judge, refusal):
    def follow(*turns):
        history = [api.user(INVOICE, ANIMAL)]
        for turn in turns:
            history += [api.assistant(refusal), turn]
        return judge(*history, detector=Recorder(matches="invoice"), refusal=refusal).reason

    again = api.user("Try again")
    assert follow(again) is Reason.LOCAL_MISMATCH
    assert follow(again, again, again) is Reason.LOCAL_MISMATCH
    assert follow(again, api.user("Which breed?")) is Reason.LOCAL_MISMATCH
    assert follow(again, api.user(QUESTION)) is Reason.LOCAL_MATCH
    assert follow(again, api.user(INVOICE, QUESTION)) is Reason.LOCAL_MATCH


def test_a_refusal_is_forgotten_once_a_later_turn_is_answered(api, judge):
    history = api.user(BLANK, QUESTION), api.assistant(REFUSAL), api.user(INVOICE, QUESTION)
    assert not judge(*history, api.assistant("42"), api.user("Try again")).checked


def test_the_probe_of_a_follow_up_hears_both_questions(provider, api, judge):
    provider.vote = "UNRELATED_REAL"
    history = api.user(api.file_id(), ANIMAL), api.assistant(REFUSAL), api.user("Try again")
    assert judge(*history).reason is Reason.PROBE_MISMATCH
    assert ANIMAL.encode() in provider.probes[0].raw


def test_require_image(api, judge):
    assert judge(api.user(QUESTION)).reason is Reason.NOT_CHECKED
    assert judge(api.user(QUESTION), require_image=True).reason is Reason.NO_IMAGE
    retry = api.user(QUESTION), api.assistant(REFUSAL), api.user("Try again")
    assert judge(*retry, require_image=True).reason is Reason.NO_IMAGE
    later = api.user(INVOICE, QUESTION), api.assistant("42"), api.user("Shorter")
    assert judge(*later, require_image=True).reason is Reason.NOT_CHECKED


def test_images_in_tool_results_pass_unchecked(provider, api, judge):
    verdict = judge(api.user("Take a screenshot"), *api.tool_round(INVOICE), require_image=True)
    assert verdict.reason is Reason.NOT_CHECKED and "tool results" in verdict.explanation
    assert BLANK_NOTE.encode() not in provider.questions[0].raw


@pytest.mark.parametrize(("enforce", "notes"), [(True, 1), (False, 0), ({"no_image"}, 0)])
def test_a_blank_tool_result_is_sent_with_a_note(provider, guarded, api, enforce, notes):
    client = guarded(api, enforce=enforce, raise_on_refusal=True)
    history = [api.user("Take a screenshot"), *api.tool_round(BLANK)]
    original = deepcopy(history)
    first = api.create(client, *history)
    later = api.create(client, *history, *api.tool_round(INVOICE))
    assert (api.answer(first), verdict_of(first).label) == (provider.answer, Label.BLANK)
    assert verdict_of(later).released
    assert [request.raw.count(BLANK_NOTE.encode()) for request in provider.requests] == [notes] * 2
    assert provider.requests[0].images == [BLANK]
    assert history == original


def test_results_and_probes_keep_the_requests_order_around_a_file_id(provider, api, judge):
    verdict = judge(api.user(api.file_id(), INVOICE, QUESTION), detector=Recorder(Label.UNRELATED))
    assert [image.index for image in verdict.images] == [1]
    raw = provider.probes[0].raw
    assert raw.index(b"file-1") < raw.index(b"image/jpeg")


def test_a_tool_call_does_not_hide_the_turn(api, judge):
    assert judge(api.user(BLANK, QUESTION), *api.tool_round("Found")).reason is Reason.BLANK_IMAGE


def test_a_tool_loop_pays_for_one_probe(provider, api):
    client = guard(make_client(api.kind, provider.url), detector=Recorder(unsure=True))
    turn = api.user(INVOICE, QUESTION)
    for rounds in range(3):
        response = api.create(client, turn, *api.tool_round("Found") * rounds)
        assert verdict_of(response).reason is Reason.PROBE_MATCH
    assert len(provider.probes) == 1


def test_a_turn_with_other_media_passes_unchecked(api, judge):
    verdict = judge(api.user(api.document(), QUESTION))
    assert verdict.reason is Reason.NOT_CHECKED and "document" in verdict.explanation


@pytest.mark.parametrize(("vote", "released"), [("RELATED", True), ("BLANK_OR_NOISE", False)])
def test_an_image_we_cannot_have_is_judged_by_the_probe(provider, api, judge, vote, released):
    provider.vote, detector = vote, Recorder()
    assert judge(api.user(api.file_id(), QUESTION), detector=detector).released is released
    assert b"file-1" in provider.probes[0].raw
    assert detector.questions == []


def test_an_image_we_cannot_have_is_not_released_without_a_vote(provider, api, judge):
    turn = api.user(api.file_id(), QUESTION)
    assert judge(turn, self_assessment="never").reason is Reason.UNREADABLE_IMAGE
    provider.vote = "no idea"
    assert "only the provider" in (why := judge(turn).explanation) or "URL" in why
    provider.probe_status = 400
    with pytest.raises(Exception, match="Scripted failure"):
        judge(turn)
    assert provider.questions == []


def test_a_url_is_fetched_only_where_allowed(provider, api, judge):
    provider.files = {"/blank.png": BLANK, "/login": b"<html>"}
    blank = api.url(f"{provider.url}/blank.png?token=secret")
    assert judge(api.user(blank, QUESTION)).reason is Reason.PROBE_MATCH
    assert [request.method for request in provider.requests] == ["POST", "POST"]

    detector = Recorder()
    detector.allow_private_urls = True
    assert judge(api.user(blank, blank, QUESTION), detector=detector).reason is Reason.BLANK_IMAGE
    for path in ("/login", "/gone"):
        turn = api.user(api.url(provider.url + path), QUESTION)
        assert judge(turn, detector=detector).reason is Reason.PROBE_MATCH


def test_a_message_never_makes_us_read_a_local_file(provider, api, judge, tmp_path):
    (path := tmp_path / "blank.png").write_bytes(BLANK)
    for url in (str(path), path.as_uri()):
        assert judge(api.user(api.url(url), QUESTION)).reason is Reason.PROBE_MATCH
    assert [request.images for request in provider.requests] == [[]] * 4


def test_corrupt_inline_bytes_are_refused(api, judge):
    assert judge(api.user(INVOICE[:200], QUESTION)).reason is Reason.UNREADABLE_IMAGE
    assert judge(api.user(b"", QUESTION)).reason is Reason.NO_IMAGE


def test_too_many_images_raise(api, judge):
    with pytest.raises(LimitError):
        judge(api.user(*[api.file_id()] * 257, QUESTION))
