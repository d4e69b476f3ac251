"""Images and questions that no cache has seen."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from mirage_guard.detector.prompt.examples import examples
from training.drawn import draw_samples


class Inputs:
    def __init__(self, folder: Path) -> None:
        self._folder, self._numbers = folder, count(1)
        self._drawings = draw_samples(100_000, seed=2027)
        self._random = np.random.default_rng(0)
        self._questions: Iterator[str] = (
            f"What does line {number} of this {kind} say about the {thing}?"
            for number in count(1)
            for kind in ("receipt", "invoice", "form")
            for thing in ("total", "date", "tax")
        )

    def question(self) -> str:
        return next(self._questions)

    def photo(self, megapixels: float = 1.0) -> Path:
        """A drawn document with a camera's grain, as a baseline JPEG of quality 85."""
        size = (int(1155 * megapixels**0.5), int(866 * megapixels**0.5))
        pixels = np.asarray(next(self._drawings).image.resize(size), dtype=np.int16)
        grain = self._random.integers(-6, 7, (size[1], size[0], 1), dtype=np.int16)
        return self._saved(Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)), "jpg")

    def pages(self, count: int, suffix: str) -> Path:
        """One file of grey scans, each a little different."""
        page = next(self._drawings).image.convert("L").resize((600, 800))
        first, *rest = (page.rotate(number / 50, fillcolor=255) for number in range(count))
        path = self._folder / f"{next(self._numbers)}.{suffix}"
        first.save(path, save_all=True, append_images=rest, compression="tiff_deflate")
        return path

    def blank(self, suffix: str) -> Path:
        return self._saved(Image.new("RGB", (1155, 866), (next(self._numbers) % 256,) * 3), suffix)

    def template(self) -> str:
        """500 words of instructions, with `QUESTION` in the middle."""
        lines = [e.text for e in examples() if e.source == "boilerplate" and e.lang == "en"]
        chosen: list[str] = []
        while len(" ".join(chosen).split()) < 490:
            chosen.append(f"{self._random.choice(lines)[:-1]}, rule {next(self._numbers)}.")
        chosen.insert(len(chosen) // 2, "QUESTION")
        return "\n".join(chosen)

    def filled(self, template: str) -> str:
        return template.replace("QUESTION", self.question())

    def _saved(self, image: Image.Image, suffix: str) -> Path:
        path = self._folder / f"{next(self._numbers)}.{suffix}"
        image.save(path, quality=85)
        return path
