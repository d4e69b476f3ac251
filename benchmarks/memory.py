"""`python -m benchmarks.memory`: load time, and memory over many checks. Linux only."""

from __future__ import annotations

import re
import tempfile
import time
from pathlib import Path

import typer

from benchmarks.inputs import Inputs
from mirage_guard import Detector


def memory() -> str:
    status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
    now, peak = (int(status[name]) * 1024 / 1e9 for name in ("VmRSS", "VmHWM"))
    return f"{now:.2f} GB now, {peak:.2f} GB at most"


def main(checks: int = 2000) -> None:
    started = time.perf_counter()
    detector = Detector().load()
    print(f"loaded in {time.perf_counter() - started:.1f} s: {memory()}")
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(Path(folder))
        for number in range(1, checks + 1):
            detector.check(path := inputs.photo(), inputs.question())
            path.unlink()
            if number % max(checks // 8, 1) == 0:
                print(f"{number} checks: {memory()}", flush=True)


if __name__ == "__main__":
    typer.run(main)
