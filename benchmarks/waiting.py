"""`python -m benchmarks.waiting CORPUS`: what the guard adds to a provider's call.

The provider is simulated: every call, a probe or not, takes 1.5 s, and it votes rightly.
"""

from __future__ import annotations

import base64
import json
import random
import statistics
import time
from pathlib import Path

import httpx2
import openai
import typer

from mirage_guard import Detector, guard, verdict_of
from mirage_guard.gate.probe import FITS_NO_IMAGE

_CALL_SECONDS = 1.5


def _reply(request: httpx2.Request) -> httpx2.Response:
    time.sleep(_CALL_SECONDS)
    vote = "UNRELATED_REAL" if FITS_NO_IMAGE.encode() in request.content else "RELATED"
    return httpx2.Response(
        200, json={"choices": [{"message": {"content": f"IMAGE_CLASS: {vote}"}}]}
    )


def main(corpus: Path, requests: int = 120, encoder: str = "default") -> None:
    """Good pairs of `pairs.jsonl`, each with an image that no cache has seen."""
    rows = map(json.loads, (corpus / "pairs.jsonl").read_text("utf-8").splitlines())
    good = {row["images"][0]: row for row in rows if row["label"] == "related"}
    http = httpx2.Client(transport=httpx2.MockTransport(_reply))
    bare = openai.OpenAI(api_key="none", base_url="http://127.0.0.1/v1", http_client=http)
    client, added, probed = guard(bare, detector=Detector(encoder).load()), [], 0
    for row in random.Random(0).sample(list(good.values()), requests):
        files = (base64.b64encode((corpus / name).read_bytes()).decode() for name in row["images"])
        images = [{"type": "image_url", "image_url": {"url": f"data:;base64,{f}"}} for f in files]
        text = "\n".join([row["question"], *(row["options"] or ())])
        message = {"role": "user", "content": [*images, {"type": "text", "text": text}]}
        started = time.perf_counter()
        response = client.chat.completions.create(model="m", messages=[message])  # type: ignore[list-item]
        added.append((time.perf_counter() - started) / _CALL_SECONDS - 1)
        verdict = verdict_of(response)
        probed += bool(verdict and "probe" in verdict.timings)
    mean, median = statistics.mean(added), statistics.median(added)
    print(f"{requests} requests, {probed} probed. Added: mean {mean:.1%}, median {median:.1%}")


if __name__ == "__main__":
    typer.run(main)
