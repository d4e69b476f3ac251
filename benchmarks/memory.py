"""`python -m benchmarks.memory`: start-up and memory, each row in a new process. Linux only."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import typer

from benchmarks.inputs import Inputs

_PROGRAM = """
import re, sys
from pathlib import Path
from mirage_guard import Detector

detector, files = Detector(sys.argv[1]), sys.argv[2:]
pairs = [(file, f"What is on line {{n}} of this receipt?") for n, file in enumerate(files)]
{work}
print(re.search(r"VmHWM:\\s+(\\d+)", Path("/proc/self/status").read_text())[1], flush=True)
"""
_ONE_BY_ONE = "for pair in pairs: detector.check(*pair)"


def run(encoder: str, files: list[Path], work: str = _ONE_BY_ONE) -> tuple[float, float]:
    """The seconds from the start of a process to the end of its work, and its peak memory in GB."""
    command = [sys.executable, "-c", _PROGRAM.format(work=work), encoder, *map(str, files)]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        peak = int(process.stdout.readline()) * 1024 / 1e9
        return time.perf_counter() - started, peak


def copies(file: Path, count: int) -> list[Path]:
    """The same JPEG with other bytes after its end, so that no cache knows it."""
    files = [Path(shutil.copy(file, file.with_stem(f"{file.stem}-{n}"))) for n in range(count)]
    for number, copy in enumerate(files):
        with copy.open("ab") as stream:
            stream.write(b"%d" % number)
    return files


def main(checks: int = 100, starts: int = 5) -> None:
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(Path(folder))
        photos = [inputs.photo() for _ in range(max(checks, 1))]
        for name, work in (("first verdict", _ONE_BY_ONE), ("import torch", "import torch")):
            if seconds := [run("fast", photos[:1], work)[0] for _ in range(starts)]:
                print(f"from the start to {name:22}{statistics.median(seconds):6.2f} s", flush=True)
        if not checks:
            return
        large, many = copies(inputs.photo(24), 64), "detector.check_many(pairs)"
        rows = {
            "fast, checks alone": ("fast", photos, _ONE_BY_ONE),
            "fast, after load()": ("fast", photos, f"detector.load()\n{_ONE_BY_ONE}"),
            "default, after load()": ("default", photos, f"detector.load()\n{_ONE_BY_ONE}"),
            "check_many, 24-megapixel files: 20": ("fast", large[:20], many),
            "check_many, 24-megapixel files: 64": ("fast", large, many),
        }
        for name, row in rows.items():
            print(f"{name:40}{run(*row)[1]:6.2f} GB at most", flush=True)


if __name__ == "__main__":
    typer.run(main)
