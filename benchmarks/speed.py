"""`python -m benchmarks.speed`: the product beside the paper's method, interleaved in one run."""

from __future__ import annotations

import asyncio
import base64
import copy
import random
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
import open_clip
import openai
import torch
import typer
from PIL import Image

from benchmarks.inputs import Inputs
from mirage_guard import Detector, GuardedVLM, guard
from mirage_guard.detector import calibration_file
from mirage_guard.detector.scorer import Scorer
from mirage_guard.encoders.loading import start_runner
from mirage_guard.encoders.open_clip import OpenClipEncoder
from mirage_guard.encoders.presets import DEFAULT
from mirage_guard.encoders.runner import Runner
from mirage_guard.encoders.runtime import Runtime
from mirage_guard.testing import FakeVLM
from tests.paper import tc_lia

Measure = Callable[[], Callable[[], object]]
"""Prepares fresh inputs, untimed, and returns the call to time."""

_MANY = 16
_PAPER, _CHECK = "the paper's method", "check"


def against_the_paper(detector: Detector, inputs: Inputs, with_vit_h: bool) -> dict[str, Measure]:
    """ViT-H/14 has random weights here, the same on both sides; they cost what real ones do."""
    # All on one thread: several sets of OpenMP threads in a process slow each other down.
    queue, runtime = detector.scorer.runner.queue, detector.scorer.runner.encoder.runtime
    model, _, preprocess = queue.call(
        lambda: open_clip.create_model_and_transforms("ViT-H-14", force_custom_text=True)
    )
    tokenizer, routing = open_clip.get_tokenizer("ViT-H-14"), torch.randn(29, 1024)

    def paper(path: Path, question: str) -> object:
        image = Image.open(path).convert("RGB")
        return queue.call(
            lambda: tc_lia(model.eval(), preprocess, tokenizer, image, question, routing)
        )

    plain = start_runner(DEFAULT, Runtime(), queue)
    exact = detector.with_scorer(detector.scorer.with_runner(plain))
    calls: dict[str, Callable[[Path, str], object]] = {
        _PAPER: paper,
        _CHECK: detector.check,
        "check in plain float32": exact.check,
    }
    if with_vit_h:
        encoder = queue.call(lambda: OpenClipEncoder(copy.deepcopy(model), tokenizer, runtime))
        portable = calibration_file.read_calibration(calibration_file.PORTABLE)
        vit_h = detector.with_scorer(Scorer(Runner("paper", encoder, queue), portable))
        # As `expect`, because random weights might take the question for a general one.
        calls["check with ViT-H/14"] = lambda path, text: vit_h.check(path, "", expect=text)
    return {name: partial(_on_a_new_pair, inputs, call) for name, call in calls.items()}


def through_each_interface(detector: Detector, inputs: Inputs) -> dict[str, Measure]:
    # Only watching, and never probing, so that every request goes all the way to the provider.
    settings: dict[str, Any] = {"detector": detector, "enforce": False, "self_assessment": "never"}
    vlm, loop = GuardedVLM(FakeVLM(), **settings), asyncio.new_event_loop()
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json={"choices": []}))
    client = guard(
        openai.OpenAI(api_key="-", http_client=httpx2.Client(transport=transport)), **settings
    )

    def drop_in(path: Path, question: str) -> object:
        url = f"data:image/jpeg;base64,{base64.b64encode(path.read_bytes()).decode()}"
        parts: Any = [
            {"type": "image_url", "image_url": {"url": url}},
            {"type": "text", "text": question},
        ]
        return client.chat.completions.create(
            model="-", messages=[{"role": "user", "content": parts}]
        )

    calls: dict[str, Callable[[Path, str], object]] = {
        _CHECK: detector.check,
        "ask": vlm.ask,
        "aask": lambda path, question: loop.run_until_complete(vlm.aask(path, question)),
        "stream": lambda path, question: list(vlm.stream(path, question)),
        "guard": drop_in,
    }
    return {name: partial(_on_a_new_pair, inputs, call) for name, call in calls.items()}


def on_other_inputs(detector: Detector, inputs: Inputs) -> dict[str, Measure]:
    template, pool = inputs.template(), ThreadPoolExecutor(_MANY)
    prompt = inputs.filled(template)

    def asking(text: str) -> Callable[[], object]:
        return partial(detector.check, inputs.photo(), text)

    def seen_image() -> Callable[[], object]:
        detector.check(path := inputs.photo(), inputs.question())
        return partial(detector.check, path, inputs.question())

    def many(run: Callable[[list[tuple[Path, str]]], object]) -> Callable[[], object]:
        return partial(run, [(inputs.photo(), inputs.question()) for _ in range(_MANY)])

    return {
        _CHECK: partial(_on_a_new_pair, inputs, detector.check),
        "new question, image just seen": seen_image,
        "blank JPEG, no model": lambda: partial(Detector().check, inputs.blank("jpg"), "Why?"),
        "blank PNG, no model": lambda: partial(Detector().check, inputs.blank("png"), "Why?"),
        "500-word template, seen": lambda: asking(prompt),
        "the same, with a new question": lambda: asking(inputs.filled(template)),
        "500-word template, new": lambda: asking(inputs.filled(inputs.template())),
        "48-megapixel JPEG": lambda: partial(detector.check, inputs.photo(48), inputs.question()),
        f"one by one, {_MANY} pairs": partial(
            many, lambda pairs: [detector.check(*p) for p in pairs]
        ),
        f"check_many, {_MANY} pairs": partial(many, detector.check_many),
        f"{_MANY} threads, a pair each": partial(
            many, lambda pairs: list(pool.map(lambda pair: detector.check(*pair), pairs))
        ),
    }


def _on_a_new_pair(inputs: Inputs, call: Callable[[Path, str], object]) -> Callable[[], object]:
    return partial(call, inputs.photo(), inputs.question())


def compare(measures: dict[str, Measure], rounds: int) -> None:
    """Print each median beside the first. Round one only warms up; the order is shuffled."""
    seconds, order = defaultdict(list), random.Random(0)
    for _ in range(rounds + 1):
        for name in order.sample(list(measures), len(measures)):
            call = measures[name]()
            started = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - started)
    medians = {name: statistics.median(seconds[name][1:]) for name in measures}
    base = next(iter(medians.values()))
    for name, median in medians.items():
        ratio = (
            f"{base / median:.2f}x faster" if median < base else f"{median / base:.2f}x the time"
        )
        print(f"{name:34}{median * 1000:9.1f} ms   {ratio}", flush=True)
    print()


def main(rounds: int = 15, paper_only: bool = False) -> None:
    """With --paper-only, just the default check against the paper's method."""
    detector = Detector().load()
    print(detector.scorer.runner.encoder.runtime, f"{torch.get_num_threads()} threads\n")
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(Path(folder))
        if not paper_only:
            compare(through_each_interface(detector, inputs), 2 * rounds)
            compare(on_other_inputs(detector, inputs), rounds // 2)
        compare(against_the_paper(detector, inputs, with_vit_h=not paper_only), rounds)


if __name__ == "__main__":
    typer.run(main)
