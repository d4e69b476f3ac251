import asyncio

import anthropic
import openai
import pytest
from google import genai

from mirage_guard import Label
from mirage_guard.evaluation import Record, evaluate
from mirage_guard.evaluation.votes import collect_votes
from mirage_guard.testing import FakeDetector, blank_image
from tests.evaluation.toy import card
from tests.fake_provider import FakeProvider

pytestmark = pytest.mark.usefixtures("folder")

CLIENTS = {
    "openai": lambda url: openai.OpenAI(base_url=f"{url}/v1", api_key="k"),
    "openai-async": lambda url: openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k"),
    "anthropic": lambda url: anthropic.Anthropic(base_url=url, api_key="k"),
    "bedrock": lambda url: anthropic.AnthropicBedrock(
        base_url=url, aws_access_key="a", aws_secret_key="s", aws_region="us-east-1"
    ),
    "vertex": lambda url: anthropic.AnthropicVertex(
        base_url=url, access_token="t", project_id="p", region="us-east5"
    ),
    "google": lambda url: genai.Client(api_key="k", http_options={"base_url": url}),
}


def records(count=2):
    return [Record((card("red"),), f"Secret question {number}?") for number in range(count)]


def votes(backend, **settings):
    return [record.vote for record in collect_votes(records(), backend, **settings)]


def run(backend, count):
    return evaluate(records(count), detector=FakeDetector(unsure=True), backend=backend)


class Flaky:
    def __init__(self, fails_at=(), error=ConnectionError):
        self.fails_at, self.error, self.calls = fails_at, error, 0

    def __call__(self, images, prompt):
        self.calls += 1
        if self.calls in self.fails_at:
            raise self.error
        return f"{prompt.splitlines()[1]}\nIMAGE_CLASS: RELATED"


@pytest.mark.parametrize("kind", CLIENTS)
def test_a_server_is_asked_once_and_another_is_asked_anew(kind):
    with FakeProvider() as first, FakeProvider() as second:
        second.vote = "UNRELATED_REAL"
        for _ in range(2):
            assert votes(CLIENTS[kind](first.url)) == [Label.RELATED] * 2
            assert votes(CLIENTS[kind](second.url)) == [Label.UNRELATED] * 2
        assert len(first.probes) == len(second.probes) == 2
        votes(CLIENTS[kind](first.url), model="another")
        assert len(first.probes) == 4


@pytest.mark.parametrize("kind", ["openai", "openai-async"])
def test_another_model_on_the_same_port_is_asked_anew(kind):
    with FakeProvider() as server:
        assert votes(CLIENTS[kind](server.url)) == [Label.RELATED] * 2
        server.models, server.vote = ["another"], "UNRELATED_REAL"
        assert votes(CLIENTS[kind](server.url)) == [Label.UNRELATED] * 2


def test_functions_that_look_alike_share_nothing():
    for reply, vote in (("RELATED", "related"), ("UNRELATED_REAL", "unrelated"), ("Hm.", None)):
        assert votes(lambda images, prompt, said=reply: f"IMAGE_CLASS: {said}") == [vote] * 2


def test_an_async_function_works_inside_a_running_loop():
    async def backend(images, prompt):
        return "IMAGE_CLASS: RELATED"

    async def notebook():
        return votes(backend)

    assert asyncio.run(notebook()) == [Label.RELATED] * 2


def test_blanks_are_not_probed_and_old_votes_go():
    backend = Flaky()
    given = [Record((blank_image(),), "A?", label="blank", vote="blank"), *records(1)]
    assert [r.vote for r in collect_votes(given, backend)] == [None, Label.RELATED]
    assert backend.calls == 1


def test_an_interrupted_run_resumes_and_the_cache_holds_no_question(folder):
    backend = Flaky([4], KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        run(backend, 5)
    assert (run(backend, 5).notes, backend.calls) == ([], 6)
    assert b"Secret" not in (folder / "c/cache.sqlite").read_bytes()


def test_a_rare_failure_is_reported_and_tried_again():
    backend = Flaky([3])
    assert run(backend, 25).notes == ["1 of 25 probes failed; the local verdict stood."]
    assert (run(backend, 25).failed_probes, backend.calls) == (0, 26)


@pytest.mark.parametrize(("fails_at", "calls"), [(range(99), 10), (range(0, 99, 3), 25)])
def test_a_backend_that_keeps_failing_gives_no_result(fails_at, calls):
    backend = Flaky(fails_at)
    with pytest.raises(ConnectionError):
        run(backend, 25)
    assert backend.calls == calls


def test_unreadable_replies_are_reported():
    assert "2 of 2 probes got no readable class" in run(lambda *_: "A cat.", 2).notes[0]


def test_the_cache_can_be_off(folder):
    backend = Flaky()
    assert votes(backend, cache=False) == votes(backend, cache=False)
    assert (backend.calls, (folder / "c").exists()) == (4, False)
