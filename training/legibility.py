"""`python -m training.legibility CORPUS`: fits the network of `detector/print_damage.py`."""

import math
import string
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import matplotlib
import numpy as np
import torch
import typer
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps
from safetensors.torch import save_file
from torch import Tensor, nn

from benchmarks.ruins import Rng, shrunk
from mirage_guard.detector.print_damage import (
    KERNELS,
    PATCH,
    PATCHES,
    WEIGHTS,
    busiest_patches,
    normalised,
)
from mirage_guard.images.render import ANALYSIS_SIDE, reduction
from training.corpus import MEASURE_ONLY, read_jsonl
from training.drawn import draw_samples
from training.legibility_damage import RUINS, between, harmless, pick, worn

type Example = tuple[NDArray[np.uint8], bool]
"""An image's patches, and whether it is a ruined page."""

_RECEIPTS = ("sroie", "my_receipts")
_FIGURES = ("covid_infographics", "chartqa", "multichartqa")
_FONTS = ("STIXGeneral", "STIXGeneralBol", "cmr10", "cmss10", "cmtt10", "DejaVuSans", "DejaVuSerif")
_CHANNELS = (1, 16, 24, 32)
_WIDTH = 48
_EPOCHS, _BATCH = 26, 64


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        shapes = zip(_CHANNELS, _CHANNELS[1:], KERNELS, strict=False)
        self.convolutions = nn.ModuleList(nn.Conv2d(*shape, stride=2) for shape in shapes)
        self.patch = nn.Linear(2 * _CHANNELS[-1] + 2, _WIDTH)
        self.page = nn.Linear(2 * _WIDTH, _WIDTH)
        self.score = nn.Linear(_WIDTH, 1)
        for layer in self.convolutions:
            nn.init.kaiming_normal_(layer.get_parameter("weight"))

    def forward(self, patches: NDArray[np.uint8]) -> Tensor:
        """From (images, patches, PATCH, PATCH) to each image's log-odds."""
        maps, tones = map(torch.from_numpy, normalised(patches.reshape(-1, PATCH, PATCH)))
        maps = maps[..., None].permute(0, 3, 1, 2)
        for convolution in self.convolutions:
            maps = convolution(maps).relu()
        each = self.patch(torch.hstack([maps.mean((2, 3)), maps.amax((2, 3)), tones])).relu()
        each = each.unflatten(0, patches.shape[:2])
        page = self.page(torch.hstack([each.mean(1), each.amax(1)])).relu()
        return self.score(page)[:, 0]  # type: ignore[no-any-return]

    def save(self, path: Path) -> None:
        matrices = {
            name: value.movedim(1, -1).flatten(1).T.contiguous() if value.ndim > 1 else value
            for name, value in self.half().state_dict().items()
        }
        save_file(matrices, path)


def train_images(corpus: Path) -> dict[str, list[Path]]:
    """By domain. Every fifth is left out, to choose the thresholds on."""
    found: dict[str, set[Path]] = defaultdict(set)
    for name in ("samples.jsonl", "images.jsonl"):
        for row in read_jsonl(corpus / name):
            if row["split"] == "train" and row["domain"] != MEASURE_ONLY:
                found[row["domain"]] |= {corpus / i for i in row.get("images") or [row["image"]]}
    return {domain: sorted(paths - set(sorted(paths)[::5])) for domain, paths in found.items()}


def prose(rng: Rng) -> tuple[Image.Image, float]:
    """Columns of made-up words. The corpus has no dense pages that we may fit on."""
    size, leading = round(between(rng, 9, 26)), rng.uniform(1.15, 1.8)
    font = _font(size, rng)
    letters = list(pick(rng, *["eeettaaooiinnsshrdlcumwfgypb,"] * 3, string.ascii_uppercase))
    page = Image.new("L", (640, 640), 255)
    draw, ink = ImageDraw.Draw(page), int(pick(rng, 0, 0, 40, 90))
    for top in np.arange(20, 610, size * leading):
        signs = letters if rng.random() < 0.85 else list(string.digits + ".")
        count = int(pick(rng, 200, 200, 200, 80, 30, 0) / size)
        words = ("".join(rng.choice(signs, rng.integers(2, 9))) for _ in range(count))
        draw.text((30, top), " ".join(words), ink, font)
    return page, size


def pages(images: dict[str, list[Path]], rng: Rng) -> Iterator[tuple[Image.Image, float, int]]:
    """Each with the height of its print, and how often to use it."""
    for domains, uses in ((_RECEIPTS, 75), (_FIGURES, 24)):
        for path in (path for domain in domains for path in images[domain]):
            page = Image.open(path).convert("L")
            yield page, 0.022 * math.sqrt(page.width * page.height), uses
    for drawn in draw_samples(180, seed=1):
        yield drawn.image.convert("L"), 0.02 * max(drawn.image.size), 18
    for _ in range(400):
        yield *prose(rng), 15


def toolbar(rng: Rng) -> Image.Image:
    """An empty screen with a few words in a bar."""
    size, (ground, bar) = round(between(rng, 8, 24)), rng.integers(256, size=2).tolist()
    screen = Image.new("L", (640, 400), pick(rng, 255, 255, ground))
    draw = ImageDraw.Draw(screen)
    draw.rectangle((0, 0, 640, 2 * size), bar)
    words = "".join(rng.choice(list(string.ascii_letters + 9 * " "), rng.integers(5, 30)))
    draw.text((int(rng.integers(300)), size / 2), words, 255 * (bar < 128), _font(size, rng))
    return screen


def _font(size: int, rng: Rng) -> ImageFont.FreeTypeFont:
    fonts = Path(matplotlib.get_data_path(), "fonts", "ttf")
    return ImageFont.truetype(fonts / f"{pick(rng, *_FONTS)}.ttf", size)


def _snippet(page: Image.Image, size: float, rng: Rng) -> Image.Image:
    """A word or two, cut out where there is print."""
    rows, columns = np.nonzero(np.asarray(page) <= np.percentile(np.asarray(page)[::5, ::5], 1))
    at = rng.integers(len(rows))
    left, top = max(0, int(columns[at] - 2 * size)), max(0, int(rows[at] - size))
    right, bottom = left + size * rng.uniform(3, 6), top + size * rng.uniform(1.4, 2.5)
    return page.crop((left, top, min(page.width, right), min(page.height, bottom)))


def _part(page: Image.Image, rng: Rng) -> Image.Image:
    """A few hundred pixels a side hold enough patches, and are quick to damage."""
    width, height = (min(length, int(rng.integers(400, 640))) for length in page.size)
    left, top = rng.integers(0, (page.width - width + 1, page.height - height + 1)).tolist()
    return page.crop((left, top, left + width, top + height))


def examples(images: dict[str, list[Path]], rng: Rng) -> Iterator[Example]:
    def patches(image: Image.Image, factor: int = 1) -> NDArray[np.uint8]:
        return busiest_patches(np.asarray(image.reduce(factor)))

    for page, size, uses in pages(images, rng):
        for _ in range(uses // 15):
            yield patches(shrunk(page, between(rng, 28, 130))), True
            yield patches(_snippet(page, size, rng)), False
        for use in range(uses):
            is_ruined = use % 3 > 0
            damage = pick(rng, *RUINS) if is_ruined else harmless
            part = damage(_part(page, rng), size * rng.uniform(0.7, 1), rng)
            part = worn(ImageOps.invert(part) if rng.random() < 0.06 else part, rng)
            factor = pick(rng, 1, 2) if min(part.size) >= 2 * PATCH else 1  # As the check halves.
            yield patches(part, factor), is_ruined
    for _ in range(300):
        yield patches(toolbar(rng)), False
    for path in (path for paths in images.values() for path in paths):
        image = Image.open(path).convert("L")
        yield patches(image, reduction(image.size, ANALYSIS_SIDE)), False
        yield patches(_part(image, rng), pick(rng, 1, 1, 2)), False


def fit(patches: NDArray[np.uint8], is_ruined: NDArray[np.bool_], rng: Rng) -> Network:
    torch.manual_seed(0)
    network, batches = Network(), len(patches) // _BATCH
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, _EPOCHS * batches)
    for epoch in range(_EPOCHS):
        total = 0.0
        for rows in np.array_split(rng.permutation(len(patches)), batches):
            batch = patches[rows[:, None], rng.permutation(PATCHES)[: PATCHES * 5 // 8]]
            batch = np.rot90(batch, pick(rng, 0, 0, 0, 1, 2, 3), (2, 3))
            target = torch.from_numpy(is_ruined[rows]).float()
            loss = nn.functional.binary_cross_entropy_with_logits(network(batch), target)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / batches:.3f}", flush=True)
    return network


def main(corpus: Path) -> None:
    rng = np.random.default_rng(0)
    patches, is_ruined = map(np.array, zip(*examples(train_images(corpus), rng), strict=True))
    fit(patches, is_ruined, rng).save(WEIGHTS)


if __name__ == "__main__":
    typer.run(main)
