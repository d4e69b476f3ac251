"""`python -m benchmarks.conversations CHAT CORPUS`: whole requests through `guard`.

The model is simulated: it gives each probe the vote that the case's label calls for, so the figures
show what the guard asks about and what it decides unasked, not how well any real model votes.
"""

import io
import random
import statistics
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import httpx2
import typer

from benchmarks.chat import mock_client, with_images
from mirage_guard import Detector, Verdict, guard, verdict_of
from mirage_guard.gate.probe import FITS_ANY_IMAGE, FITS_NO_IMAGE
from mirage_guard.testing import blank_image
from training.corpus import read_jsonl

_REWORDED = "Sorry, I couldn't use that picture."
_TOOLS = [{"type": "function", "function": {"name": "click", "parameters": {}}}]


class HonestModel:
    def __init__(self, detector: Detector, **settings: Any) -> None:
        self._vote = "NOT_NEEDED"
        self.bare = mock_client(self._reply)
        self.guarded = guard(self.bare, detector=detector, **settings)

    def judge(self, vote: str, *contents: Any, **more: Any) -> Verdict:
        """`contents` take turns between the user and the assistant."""
        self._vote = vote
        verdict = verdict_of(_create(self.guarded, contents, **more))
        assert verdict is not None
        return verdict

    def _reply(self, request: httpx2.Request) -> httpx2.Response:
        vote = self._vote
        for control, right in ((FITS_ANY_IMAGE, "RELATED"), (FITS_NO_IMAGE, "UNRELATED_REAL")):
            vote = right if f'string: \\"{control}\\"'.encode() in request.content else vote
        message = {"role": "assistant", "content": f"IMAGE_CLASS: {vote}"}
        return httpx2.Response(200, json={"choices": [{"index": 0, "message": message}]})


def _create(client: Any, contents: Sequence[Any], **more: Any) -> Any:
    roles = ("user", "assistant")
    messages = [{"role": roles[n % 2], "content": content} for n, content in enumerate(contents)]
    return client.chat.completions.create(model="m", messages=messages, **more)


def _show(name: str, verdicts: Iterable[Verdict]) -> None:
    found = list(verdicts)
    counts = sum(not v.released for v in found), sum("probe" in v.timings for v in found)
    refused, probed = (f"{count / len(found):6.1%} ({count})" for count in counts)
    print(f"{name:36}{len(found):5} cases  refused {refused:14} probed {probed}", flush=True)


def texts(chat: Path, model: HonestModel, suffix: str) -> None:
    first = read_jsonl(chat / "text_only.jsonl")
    for needs, name, vote in (
        (True, "need an image", "MISSING"),
        (False, "look-alikes", "NOT_NEEDED"),
    ):
        _show(
            name + suffix,
            (model.judge(vote, r["text"]) for r in first if r["needs_image"] == needs),
        )
    real = read_jsonl(chat / "real_text.jsonl")
    _show("real text" + suffix, (model.judge("NOT_NEEDED", row["text"]) for row in real))
    blank_image().save(black := io.BytesIO(), "JPEG")
    later = read_jsonl(chat / "after_refusal.jsonl")
    for about, name, vote in (
        (True, "retries", "BLANK_OR_NOISE"),
        (False, "moving on", "NOT_NEEDED"),
    ):
        turns = [
            (with_images([black.getvalue()], row["refused"]), _REWORDED, row["text"])
            for row in later
            if row["about_image"] == about
        ]
        _show(name + suffix, (model.judge(vote, *contents) for contents in turns))


def images(chat: Path, corpus: Path, model: HonestModel) -> None:
    def judge(image: str, text: str, **more: Any) -> Verdict:
        return model.judge("RELATED", with_images([(corpus / image).read_bytes()], text), **more)

    situations = read_jsonl(chat / "situations.jsonl")
    _show("situations", (judge(r["image"], r["text"]) for r in situations))
    steps = [row for row in read_jsonl(corpus / "samples.jsonl") if row["domain"] == "webvoyager"]
    _show("agent steps", (judge(r["images"][0], r["question"], tools=_TOOLS) for r in steps))


def text_time(chat: Path, corpus: Path, model: HonestModel) -> None:
    """Interleaved with first looks, on texts that no cache has seen."""
    rng, fast = random.Random(0), Detector("fast").load()
    words = " ".join(row["text"] for row in read_jsonl(chat / "real_text.jsonl")).split()
    files = rng.sample(sorted((corpus / "images" / "commvqa").iterdir()), 15)
    seconds: dict[str, list[float]] = {}
    for number, file in enumerate(files):
        started = time.perf_counter()
        fast.check(file, f"What colour is the car beside house number {number}?")
        seconds.setdefault("Detector('fast').check", []).append(time.perf_counter() - started)
        for count in (15, 500, 50_000):
            start = rng.randrange(len(words) - count)
            times = [time.perf_counter()]
            for client in (model.bare, model.guarded):
                _create(client, [" ".join(words[start : start + count])])
                times.append(time.perf_counter())
            added = (times[2] - times[1]) - (times[1] - times[0])
            seconds.setdefault(f"added to {count:,} words", []).append(added)
    for name, found in seconds.items():
        print(f"{name:36}{statistics.median(found) * 1000:6.1f} ms")


def main(chat: Path, corpus: Path, only: str = "") -> None:
    """--only is one of texts, images and time."""
    detector = Detector()
    model = HonestModel(detector)
    if only in ("", "texts"):
        texts(chat, model, "")
        texts(chat, HonestModel(detector, self_assessment="never"), ", no probe")
    if only in ("", "images"):
        images(chat, corpus, model)
    if only in ("", "time"):
        text_time(chat, corpus, model)


if __name__ == "__main__":
    typer.run(main)
