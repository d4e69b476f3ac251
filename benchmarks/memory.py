"""`python -m benchmarks.memory`: load time, and memory over many checks. Linux only."""

from __future__ import annotations

import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import typer

from benchmarks.inputs import Inputs
from mirage_guard import Detector


def memory() -> str:
    status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
    now, peak = (int(status[name]) * 1024 / 1e9 for name in ("VmRSS", "VmHWM"))
    return f"{now:.2f} GB now, {peak:.2f} GB at most"


def pairs_in(folder: Path, count: int) -> list[tuple[Path, str]]:
    inputs = Inputs(folder)
    return [(inputs.photo(), inputs.question()) for _ in range(count)]


def main(checks: int = 2000) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as other:  # or the drawing's memory would count as ours
            pairs = other.submit(pairs_in, Path(folder), checks).result()
        started = time.perf_counter()
        detector = Detector().load()
        print(f"loaded in {time.perf_counter() - started:.1f} s: {memory()}", flush=True)
        for number, pair in enumerate(pairs, start=1):
            detector.check(*pair)
            if number % max(checks // 8, 1) == 0:
                print(f"{number} checks: {memory()}", flush=True)


if __name__ == "__main__":
    typer.run(main)
