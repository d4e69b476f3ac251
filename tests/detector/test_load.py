"""The detector beside heavy, cancelled and watched requests."""

import asyncio
import os
import socket
import subprocess
import sys
import threading

import pytest

from mirage_guard import GuardedVLM, Reason
from mirage_guard.detector.prompt.examples import examples
from mirage_guard.detector.question import Question
from mirage_guard.testing import FakeVLM

MISMATCH = "Is there a pleural effusion in the left lung?"


def pages_of(image, count, first):
    return [image.resize((first + number, 300)) for number in range(count)]


@pytest.fixture
def on_encode(detector, monkeypatch):
    """Calls a function with each batch of images that the encoder is about to take."""
    encoder = detector.scorer.runner.encoder
    if encoder.runtime.batch_size > 1:
        pytest.skip("a GPU takes these in one batch")
    embed = encoder.embed_images

    def register(call):
        monkeypatch.setattr(
            encoder, "embed_images", lambda images: (call(images), embed(images))[1]
        )

    return register


def test_a_cancelled_task_stops_encoding_and_sends_nothing(detector, drawings, on_encode):
    model, encoded = FakeVLM(), []
    started, cancelled = threading.Event(), threading.Event()
    on_encode(lambda images: (encoded.append(1), started.set(), cancelled.wait()))

    async def main():
        pages = pages_of(drawings["receipt"], 6, first=210)
        task = asyncio.create_task(GuardedVLM(model, detector=detector).aask(pages, MISMATCH))
        await asyncio.to_thread(started.wait)
        task.cancel()
        await asyncio.wait([task])
        cancelled.set()

    asyncio.run(main())
    for _ in range(6):
        detector.scorer.runner.queue.call(int)
    assert (encoded, model.calls) == ([1], [])


def test_check_many_holds_one_file_at_a_time(detector, drawings, on_encode):
    taken, taken_by_then = [], []
    on_encode(lambda images: taken_by_then.append(len(taken)))
    pages = pages_of(drawings["receipt"], 3, first=220)
    detector.check_many(taken.append(1) or (page, MISMATCH) for page in pages)
    assert taken_by_then == [1, 2, 3]


def test_many_pages_are_scored_only_until_they_clearly_pass(detector, drawings, on_encode):
    encoded, question = [], "What is the total on this shop receipt?"
    on_encode(encoded.extend)
    others = pages_of(drawings["code_screenshot"], 11, first=400)
    verdict = detector.check([drawings["receipt"].rotate(1), *others], question)
    assert (verdict.released, len(encoded)) == (True, 1)
    assert [image.p_related is None for image in verdict.images] == [False] + [True] * 11

    verdict = detector.check(others, question)
    assert (verdict.released, len(encoded)) == (False, 12)


def test_a_long_prompts_subject_is_found_without_encoding_every_sentence(
    detector, drawings, monkeypatch
):
    rules = [e.text for e in examples() if e.source == "boilerplate" and e.lang == "en"][::15]
    rules = [f"{rule[:-1]}, as rule {number} says." for number, rule in enumerate(rules[:40])]
    prompt = " ".join([*rules[:20], MISMATCH.replace("left", "right"), *rules[20:]])
    encoder, read = detector.scorer.runner.encoder, []
    embed = encoder.embed_texts
    monkeypatch.setattr(encoder, "embed_texts", lambda texts: read.extend(texts) or embed(texts))

    (subject,) = detector.scorer.subjects.find([Question(prompt)])

    assert subject.text == MISMATCH.replace("left", "right")
    assert len(read) < 10 < len(subject.passages) / 3


def test_an_expectation_without_letters_is_judged(detector, drawings):
    verdict = detector.check(drawings["code_screenshot"], "", expect="1099")
    assert verdict.reason is not Reason.GENERAL_PROMPT
    assert "ias" in verdict.features


def test_watching_does_not_wait_for_a_hub_that_hangs(tmp_path):
    program = """
from PIL import Image
from mirage_guard import GuardedVLM
from mirage_guard.concurrency import lazy
from mirage_guard.testing import FakeVLM

lazy._LONGEST_WAIT = 1e6
vlm = GuardedVLM(FakeVLM("42"), enforce=False)
for _ in range(3):
    answer = vlm.ask(Image.effect_mandelbrot((256, 256), (-2, -1, 1, 1), 50), "The total?")
    print(answer, answer.verdict.reason)
"""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}", "HF_HUB_OFFLINE": "0"}
        hub |= {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "NO_PROXY": "127.0.0.1"}
        hub |= {"HF_HUB_ETAG_TIMEOUT": "9999"}
        command = [sys.executable, "-c", program]
        run = subprocess.run(
            command, env=os.environ | hub, capture_output=True, text=True, timeout=300
        )
    assert (run.returncode, run.stdout) == (0, "42 guard_failed\n" * 3), run.stderr
