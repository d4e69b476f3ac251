"""An application's own `Adapter`, and the streams that `GuardedVLM` makes of it."""

import asyncio
from dataclasses import dataclass

import pytest

from mirage_guard import REFUSAL, Adapter, GuardedVLM, Reply
from mirage_guard.errors import ArgumentTypeError
from mirage_guard.evaluation import Record, evaluate
from mirage_guard.testing import FakeDetector, FakeVLM
from mirage_guard.verdict import Usage
from tests.core.test_vlm import aask, ask, astream, stream
from tests.providers.clients import INVOICE, QUESTION
from tests.providers.test_delivery import Matching


@dataclass
class Backend(Adapter):
    reply: object
    calls: int = 0

    def complete(self, call):
        self.calls += 1
        return self.reply


@pytest.mark.parametrize("way", [ask, aask, stream, astream])
@pytest.mark.parametrize("reply", [None, "42"])
def test_one_that_returns_no_reply_is_an_error(way, reply):
    with pytest.raises(ArgumentTypeError, match="must return a Reply"):
        way(GuardedVLM(Backend(reply), detector=FakeDetector()), INVOICE, QUESTION)


def test_it_is_the_same_error_in_an_evaluation():
    settings = {"detector": FakeDetector(unsure=True), "backend": Backend("42"), "cache": False}
    with pytest.raises(ArgumentTypeError, match="must return a Reply"):
        evaluate([Record(INVOICE, QUESTION)], **settings)


def test_what_is_learnt_of_a_dataclass_is_kept():
    backend = Backend(Reply("42", usage=Usage(20, 1)))  # So low a count has its delivery tested.
    vlm = GuardedVLM(backend, detector=Matching())
    assert [vlm.ask(INVOICE, QUESTION) for _ in range(3)] == ["42"] * 3
    assert backend.calls == 4


def test_a_stream_sends_one_request_at_most():
    async def main():
        closed, shared = (vlm.astream(INVOICE, QUESTION) for _ in range(2))
        await closed.aclose()
        await asyncio.gather(shared, shared.__aenter__())
        return [piece async for piece in closed]

    verdicts = []
    vlm = GuardedVLM(FakeVLM(), detector=FakeDetector(), on_verdict=verdicts.append)
    assert (asyncio.run(main()), len(verdicts)) == ([], 1)


@pytest.mark.parametrize(("vote", "text"), [("related", "$100"), ("unrelated", REFUSAL)])
def test_a_fake_model_votes_inline_too(vote, text):
    model, unsure = FakeVLM("$100", vote=vote), FakeDetector(unsure=True)
    answer = GuardedVLM(model, detector=unsure, self_assessment="inline").ask(INVOICE, QUESTION)
    assert (answer, answer.verdict.vote is None, len(model.calls)) == (text, False, 1)
