"""`python -m benchmarks.files`: PDFs and video beside an image, in time and memory. Linux only."""

import io
import multiprocessing
import random
import re
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import av
import typer
from PIL import Image

from benchmarks.inputs import Inputs
from mirage_guard import Detector
from mirage_guard.testing import FakeDetector
from tests.images.documents import INVOICE_TEXT, RECIPE_TEXT, TOTAL, pdf, video

_SCENE_SECONDS, _RATE = 10, 25


def text_pdf(pages: int) -> bytes:
    """Full pages of 720 words, and one invoice."""
    words = RECIPE_TEXT.split()
    lines = (" ".join(random.choices(words, k=16)) for _ in range(45 * pages))
    texts = ["\n".join(next(lines) for _ in range(45)) for _ in range(pages)]
    texts[pages * 2 // 3] = f"{INVOICE_TEXT}\n{random.random()}"
    data: bytes = pdf(*texts, points=10)
    return data


def long_video(path: Path, scene: bytes, minutes: int) -> Path:
    """One scene, repeated without encoding it again."""
    with av.open(str(path), "w", "mp4") as file:
        with av.open(io.BytesIO(scene), "r") as source:
            stream = file.add_stream_from_template(source.streams.video[0])
        for start in range(0, 60 * minutes, _SCENE_SECONDS):
            with av.open(io.BytesIO(scene), "r") as source:
                for packet in source.demux(video=0):
                    if packet.dts is not None and packet.pts is not None and packet.time_base:
                        shift = int(start / packet.time_base)
                        packet.dts, packet.pts = packet.dts + shift, packet.pts + shift
                        packet.stream = stream
                        file.mux(packet)
    return path


def compare(makers: dict[str, Callable[[], object]], rounds: int) -> None:
    """Median CPU time of a check, on files that no cache has seen. Round one only warms up."""
    detector, seconds = Detector("fast").load(), defaultdict(list)
    for _ in range(rounds + 1):
        for name, make in makers.items():
            source, started = make(), time.process_time()
            assert detector.check(source, TOTAL).images  # type: ignore[arg-type]
            seconds[name].append(time.process_time() - started)
    medians = {name: statistics.median(spent[1:]) for name, spent in seconds.items()}
    for name, median in medians.items():
        print(f"{name:28}{median * 1000:7.0f} ms {median / medians['image']:6.1f}x", flush=True)


def peak_megabytes(paths: list[Path]) -> int:
    """Of a process that reads and screens the files, with no model."""
    FakeDetector().check_many((path, TOTAL) for path in paths)
    status = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
    return int(status["VmHWM"]) * 1024 // 10**6


def memory(folder: Path, inputs: Inputs, scene: bytes) -> None:
    page = Image.open(inputs.photo()).resize((760, 5000)).convert("1", dither=Image.Dither.NONE)
    for scale in (1, 10):
        document, fax = folder / "long.pdf", folder / "long.tif"
        document.write_bytes(text_pdf(100 * scale))
        page.save(fax, save_all=True, append_images=[page] * (10 * scale - 1), compression="group4")
        Image.open(inputs.photo()).resize((4000, 4000)).save(large := folder / "large.bmp")
        cases = {
            f"PDF, {100 * scale} pages": [document],
            f"video, {6 * scale} minutes": [long_video(folder / "long.mp4", scene, 6 * scale)],
            f"TIFF, {10 * scale} pages": [fax],
            f"{4 * scale} files of 48 MB": [large] * 4 * scale,
        }
        for name, paths in cases.items():
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                print(f"{name:28}{fresh.apply(peak_megabytes, (paths,)):7} MB", flush=True)


def main(rounds: int = 7) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        inputs = Inputs(folder)
        still = Image.open(inputs.photo()).resize((1280, 720))
        panning = [still.rotate(0, translate=(n, 0)) for n in range(_SCENE_SECONDS * _RATE)]
        scene = video(panning, rate=_RATE)
        hour = long_video(folder / "hour.mp4", scene, 60)

        def touched() -> Path:
            hour.touch()
            return hour

        makers: dict[str, Callable[[], object]] = {
            "image": inputs.photo,
            "PDF, one page": lambda: text_pdf(1),
            "PDF, one scanned page": lambda: pdf(Image.open(inputs.photo())),
            "PDF, 1,000 pages": lambda: text_pdf(1000),
            "video, an hour of 720p": touched,
        }
        compare(makers, rounds)
        memory(folder, inputs, scene)


if __name__ == "__main__":
    typer.run(main)
