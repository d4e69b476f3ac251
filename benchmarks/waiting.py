"""`python -m benchmarks.waiting CORPUS`: what the guard adds to a provider's call, and where.

The provider is simulated: every call, a probe or not, takes 1.5 s, and it votes rightly.
"""

import random
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx2
import typer

from benchmarks.chat import mock_client, with_images
from mirage_guard import Detector, guard, verdict_of
from mirage_guard.gate.probe import FITS_NO_IMAGE
from training.corpus import Row, read_jsonl

_CALL_SECONDS = 1.5
_STAGES = ("first look", "second look", "probe", "control", "other")


class _Provider:
    """Notes when the request, the probe and the control came, in seconds since `start`."""

    def start(self) -> None:
        self.started = time.perf_counter()
        self.came: dict[str, float] = {}

    def __call__(self, request: httpx2.Request) -> httpx2.Response:
        kind = "probe" if b"IMAGE_CLASS" in request.content else "request"
        kind = "control" if FITS_NO_IMAGE.encode() in request.content else kind
        self.came[kind] = time.perf_counter() - self.started
        time.sleep(_CALL_SECONDS)
        reply = "IMAGE_CLASS: " + ("UNRELATED_REAL" if kind == "control" else "RELATED")
        return httpx2.Response(200, json={"choices": [{"message": {"content": reply}}]})


def _message(corpus: Path, row: Row) -> Any:
    files = [(corpus / name).read_bytes() for name in row["images"]]
    text = "\n".join([row["question"], *(row["options"] or ())])
    return {"role": "user", "content": with_images(files, text)}


def _first_look(timings: Mapping[str, float]) -> float:
    return timings["total"] - timings.get("probe", 0.0) - timings.get("second_look", 0.0)


def _waits(
    timings: Mapping[str, float], came: Mapping[str, float], added: float
) -> tuple[str, dict[str, float]]:
    """When the request went, and the seconds of each stage that it did not run beside."""
    judged = timings["total"]
    first, second = _first_look(timings), judged - timings.get("probe", 0.0)
    voted = max(second, came["probe"] + _CALL_SECONDS) if "control" in came else judged
    ends = 0.0, first, second, min(voted, judged), judged
    sent = came.get("request", judged)
    waits = {
        stage: end - start - max(0.0, min(end, sent + _CALL_SECONDS) - max(start, sent))
        for stage, start, end in zip(_STAGES, ends, ends[1:], strict=False)
    }
    path = "at once" if first == judged else "early" if sent < judged else "late"
    return path, waits | {"other": added - sum(waits.values())}


def main(corpus: Path, requests: int = 120, encoder: str = "default") -> None:
    """Good pairs of `pairs.jsonl`, each with an image that no cache has seen."""
    rows = read_jsonl(corpus / "pairs.jsonl")
    good = {row["images"][0]: row for row in rows if row["label"] == "related"}
    provider = _Provider()
    bare = mock_client(provider)
    client, added, counts = guard(bare, detector=Detector(encoder).load()), [], Counter[str]()
    by_path: dict[str, list[dict[str, float]]] = defaultdict(list)
    looks: list[Mapping[str, float]] = []
    provider.start()
    bare.chat.completions.create(model="m", messages=[])  # The SDK's imports are not our wait.
    for row in random.Random(0).sample(list(good.values()), requests):
        message = _message(corpus, row)
        provider.start()
        response = client.chat.completions.create(model="m", messages=[message])
        added.append(time.perf_counter() - provider.started - _CALL_SECONDS)
        verdict = verdict_of(response)
        assert verdict is not None
        looks.append(verdict.timings)
        counts.update([*provider.came, *(f"timed {stage}" for stage in verdict.timings)])
        path, waits = _waits(verdict.timings, provider.came, added[-1])
        by_path[path].append(waits)

    mean, median = (f(added) / _CALL_SECONDS for f in (statistics.mean, statistics.median))
    print(f"{requests} requests. Added: mean {mean:.1%}, median {median:.1%}")
    first = statistics.mean(map(_first_look, looks))
    second = statistics.mean([t["second_look"] for t in looks if "second_look" in t] or [0])
    print(f"Mean first look: {first * 1000:.0f} ms. Mean second look: {second * 1000:.0f} ms.")
    print(
        f"Second looks: {counts['timed second_look']}. Probes: {counts['probe']} sent, "
        f"{counts['timed probe']} needed. Controls: {counts['control']}.\n"
    )
    print("Waits, as shares of a call, over all requests:")
    print(f"{'request sent':14}{'count':>6}", *(f"{stage:>11}" for stage in (*_STAGES, "of mean")))
    for path, own in sorted(by_path.items()):
        shares = [sum(w[stage] for w in own) / requests / _CALL_SECONDS for stage in _STAGES]
        print(f"{path:14}{len(own):6}", *(f"{share:11.1%}" for share in (*shares, sum(shares))))


if __name__ == "__main__":
    typer.run(main)
