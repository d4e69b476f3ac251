"""`python -m benchmarks.speed`: the product beside the paper's method, interleaved in one run."""

import asyncio
import copy
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
import open_clip
import openai
import torch
import typer
from PIL import Image

from benchmarks.chat import mock_client, with_images
from benchmarks.inputs import Inputs
from mirage_guard import Detector, GuardedVLM, guard
from mirage_guard.concurrency import process
from mirage_guard.detector import calibration_file
from mirage_guard.detector.scorer import Scorer
from mirage_guard.encoders.loading import start_runner
from mirage_guard.encoders.open_clip import OpenClipEncoder
from mirage_guard.encoders.presets import DEFAULT
from mirage_guard.encoders.runner import Runner
from mirage_guard.encoders.runtime import Runtime
from mirage_guard.testing import FakeVLM
from tests.paper import tc_lia
from training.corpus import read_jsonl

type Measure = Callable[[], Callable[[], object]]
"""Prepares fresh inputs, untimed, and returns the call to time."""

_MANY = 16
_PAPER, _CHECK, _GOOD = "the paper's method", "check", "with the second look, good pairs"


def against_the_paper(detector: Detector, inputs: Inputs, with_others: bool) -> dict[str, Measure]:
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

    calls: dict[str, Callable[[Path, str], object]] = {_PAPER: paper, _CHECK: detector.check}
    if with_others:
        plain = start_runner(DEFAULT, Runtime(), queue)
        calls["check in plain float32"] = detector.with_scorer(
            detector.scorer.with_runner(plain)
        ).check
        encoder = queue.call(lambda: OpenClipEncoder(copy.deepcopy(model), tokenizer, runtime))
        portable = calibration_file.read_calibration(calibration_file.PORTABLE)
        vit_h = detector.with_scorer(Scorer(Runner("paper", encoder, queue), portable))
        # As `expect`, because random weights might take the question for a general one.
        calls["check with ViT-H/14"] = lambda path, text: vit_h.check(path, "", expect=text)
    return {name: partial(_on_a_new_pair, inputs, call) for name, call in calls.items()}


def on_good_pairs(detector: Detector, corpus: Path) -> Measure:
    """Real pairs, as they decide how often the second look is taken. No image comes twice."""
    rows = read_jsonl(corpus / "pairs.jsonl")
    good = {r["images"][0]: r for r in rows if r["label"] == "related" and len(r["images"]) == 1}
    left = random.Random(0).sample(list(good.items()), len(good))

    def measure() -> Callable[[], object]:
        image, row = left.pop()
        return partial(detector.check, corpus / image, row["question"], options=row["options"])

    return measure


def through_each_interface(detector: Detector, inputs: Inputs) -> dict[str, Measure]:
    # Only watching, and never probing, so that every request goes all the way to the provider.
    settings: dict[str, Any] = {"detector": detector, "enforce": False, "self_assessment": "never"}
    vlm, loop = GuardedVLM(FakeVLM(), **settings), asyncio.new_event_loop()
    bare = mock_client(lambda _: httpx2.Response(200, json={"choices": []}))

    def create(client: openai.OpenAI, path: Path, question: str) -> object:
        content = with_images([path.read_bytes()], question)
        return client.chat.completions.create(
            model="-", messages=[{"role": "user", "content": content}]
        )

    calls: dict[str, Callable[[Path, str], object]] = {
        _CHECK: detector.check,
        "ask": vlm.ask,
        "aask": lambda path, question: loop.run_until_complete(vlm.aask(path, question)),
        "stream": lambda path, question: list(vlm.stream(path, question)),
        "guard": partial(create, guard(bare, **settings)),
        "the SDK's own part of that": partial(create, bare),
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
        "PDF of 3 scanned pages": lambda: partial(
            detector.check, inputs.pages(3, "pdf"), inputs.question()
        ),
        f"one by one, {_MANY} pairs": partial(
            many, lambda pairs: [detector.check(*p) for p in pairs]
        ),
        f"check_many, {_MANY} pairs": partial(many, detector.check_many),
        f"{_MANY} threads, a pair each": partial(
            many, lambda pairs: list(pool.map(lambda pair: detector.check(*pair), pairs))
        ),
    }


def beside_heavy_requests(
    detector: Detector, default: Detector, inputs: Inputs, rounds: int
) -> None:
    """A small check while another thread repeats a request that matches none of its images."""
    pages, question = inputs.pages(200, "tif"), "Is there fluid around the left lung?"
    photo = inputs.photo()
    templates = [inputs.template() for _ in range(10 * rounds)]
    heavy: dict[str, Callable[[], object]] = {
        "alone": partial(time.sleep, 0.1),
        "beside 200 pages": partial(detector.check, pages, question),
        "beside new long prompts": lambda: detector.check(photo, templates.pop()),
    }
    if vlm := default.scorer.vlm:
        frames = default.frames(default.read(pages))
        heavy["beside second looks"] = lambda: vlm.read_pairs([(frames.pop(), question)])
    seconds = {}
    for name, work in heavy.items():
        calls = [_on_a_new_pair(inputs, detector.check) for _ in range(rounds)]
        with _repeating(work):
            seconds[name] = [_timed(call) for call in calls]
    report(seconds)


@contextmanager
def _repeating(work: Callable[[], object]) -> Iterator[None]:
    def repeat() -> None:
        process.cancelled.set(stop)
        with suppress(asyncio.CancelledError):
            while not stop.is_set():
                work()

    stop = threading.Event()
    (thread := threading.Thread(target=repeat)).start()
    time.sleep(1.5)  # until it is encoding
    yield
    stop.set()
    thread.join()


def _on_a_new_pair(inputs: Inputs, call: Callable[[Path, str], object]) -> Callable[[], object]:
    return partial(call, inputs.photo(), inputs.question())


def _timed(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def compare(
    measures: dict[str, Measure], rounds: int, repeats: dict[str, int] | None = None
) -> None:
    """After a call of each to warm up, in shuffled order. `repeats` are calls in a round."""
    seconds: dict[str, list[float]] = {name: [] for name in measures}
    names = [name for name in measures for _ in range((repeats or {}).get(name, 1))]
    order = random.Random(0)
    for measure in measures.values():
        measure()()
    for _ in range(rounds):
        for name in order.sample(names, len(names)):
            seconds[name].append(_timed(measures[name]()))
    report(seconds)


def report(seconds: dict[str, list[float]]) -> None:
    """Each row's median and mean, beside the first row's median."""
    base = statistics.median(next(iter(seconds.values())))
    for name, own in seconds.items():
        cells = (
            f"{kind} {value * 1000:7.1f} ms, {max(value / base, base / value):5.2f}x "
            + ("faster" if value < base else "slower")
            for kind, value in (("median", statistics.median(own)), ("mean", statistics.mean(own)))
        )
        print(f"{name:34}", *cells, sep="   ", flush=True)
    print()


def main(rounds: int = 12, paper_only: bool = False, corpus: Path | None = None) -> None:
    """With --corpus, also the default detector on its good pairs. With --paper-only, no more."""
    fast, default = Detector("fast").load(), Detector()
    print(fast.scorer.runner.encoder.runtime, f"{torch.get_num_threads()} threads\n")
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(Path(folder))
        measures = against_the_paper(fast, inputs, with_others=not paper_only)
        if corpus:
            measures[_GOOD] = on_good_pairs(default.load(), corpus)
        compare(measures, rounds, repeats={_CHECK: 3, _GOOD: 10})
        if not paper_only:
            compare(through_each_interface(fast, inputs), 2 * rounds)
            compare(on_other_inputs(fast, inputs), rounds // 2)
            beside_heavy_requests(fast, default.load(), inputs, rounds)


if __name__ == "__main__":
    typer.run(main)
