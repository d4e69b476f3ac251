"""Ways in which users' pages are ruined past reading. For measuring only: fit nothing on them."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from benchmarks.ruins import (
    Resampling,
    Rng,
    Ruin,
    blurred,
    compressed,
    exposed,
    from_levels,
    moved,
    shrunk,
    smeared,
    unit,
)

type Floats = NDArray[np.float32]


def ink_of(page: Image.Image) -> Floats:
    """From 0 on the paper to 1 on the darkest print, whatever the light."""
    grey = page.convert("L")
    paper = blurred(grey.reduce(8).filter(ImageFilter.MaxFilter(5)), 20).resize(grey.size)
    ink = np.asarray(paper, np.float32) - np.asarray(grey)
    return np.asarray((ink / max(20, np.percentile(ink[::3, ::3], 99.5))).clip(0, 1), np.float32)


def printed(ink: NDArray[np.generic], paper: int = 255) -> Image.Image:
    return from_levels(paper * (1 - ink.astype(np.float32))).convert("RGB")


def clouds(page: Image.Image, rng: Rng, units: float) -> Floats:
    """Smooth noise of about unit variance, in patches that wide."""
    shape = [max(2, round(length / (units * unit(page)))) for length in (page.height, page.width)]
    coarse = Image.fromarray(rng.standard_normal(shape, np.float32))
    return np.asarray(coarse.resize(page.size, Resampling.BICUBIC))


def coarsened(page: Image.Image, across: float, down: float) -> Image.Image:
    """With pixels that many units wide and high."""
    size = round(page.width / (across * unit(page))), round(page.height / (down * unit(page)))
    return page.resize(size, Resampling.BOX)


def faxed(page: Image.Image, rng: Rng) -> Image.Image:
    ink = 1 - np.asarray(coarsened(printed(ink_of(page)), 5, rng.uniform(7, 10)))[..., 0] / 255
    marks = ink + rng.normal(0, 0.07, ink.shape) > 0.25
    lines = np.arange(len(marks))
    marks = marks[np.maximum.accumulate(lines * (rng.random(len(lines)) > 0.2))]  # Lost lines.
    marks[:, rng.integers(0, marks.shape[1], 2)] = True  # Dirt on the glass.
    return printed(marks).resize(page.size, Resampling.NEAREST)


def photocopied(page: Image.Image, rng: Rng, *, darkest: float) -> Image.Image:
    """A copy of a copy, on which about the `darkest` share of the print's area takes toner."""
    ink = ink_of(page)
    area = darkest * (ink > 0.3).mean()
    for _ in range(2):
        soft = 1 - np.asarray(blurred(printed(ink).convert("L"), 3), np.float32) / 255
        soft += 0.05 * clouds(page, rng, 3)
        ink = (soft > np.quantile(soft[::3, ::3], 1 - min(area, 0.6))).astype(np.float32)
    return printed(ink)


def ghosted(page: Image.Image, rng: Rng) -> Image.Image:
    """A night mode that failed to align its frames."""
    offsets = np.arange(5)[:, None] * rng.choice([-1, 1], 2) * (3, 5) + rng.normal(0, 1.5, (5, 2))
    return smeared(page, offsets * rng.uniform(1, 1.5)).filter(ImageFilter.UnsharpMask(3, 80))


def overprinted(page: Image.Image, rng: Rng) -> Image.Image:
    """The paper did not advance, or was printed on again."""
    ink = ink_of(page)
    steps = (np.arange(4)[:, None] * (3.5, 6) + rng.normal(0, 1, (4, 2))) * unit(page)
    return printed(np.max([np.roll(ink, step, (0, 1)) for step in steps.astype(int)], axis=0), 245)


def forwarded(page: Image.Image, rng: Rng) -> Image.Image:
    """Compressed hard by one app, and a screenshot of that sent on."""
    coarse = rng.uniform(4.5, 6)
    return compressed(compressed(coarsened(page, coarse, coarse), 8).resize(page.size), 12)


def thermal(page: Image.Image, rng: Rng) -> Image.Image:
    """Most of the print head's dots are dead, and the rest flicker."""
    alive = clouds(page, rng, 4)[page.height // 2] > 0.5
    return printed(0.8 * ink_of(page) * alive * (clouds(page, rng, 4) > -0.5), 240)


def scorched(page: Image.Image, rng: Rng) -> Image.Image:
    """Thermal paper that lay in a hot car."""
    heat = (0.9 + 0.12 * clouds(page, rng, 200) + 0.1 * clouds(page, rng, 5)).clip(0, 1)
    ink = np.maximum(heat, 0.75 * ink_of(blurred(page, 2)))
    return exposed(printed(0.85 * ink, 235), rng, 1, 0, 3)


def washed(page: Image.Image, rng: Rng) -> Image.Image:
    """It went through the wash: the ink ran, and the paper is stained."""
    y, x = (
        (place + 5 * unit(page) * clouds(page, rng, 6)).astype(int).clip(0, length - 1)
        for place, length in zip(np.indices(page.size[::-1]), page.size[::-1], strict=True)
    )
    ran = np.asarray(blurred(Image.fromarray(np.asarray(page)[y, x]), 1.5))
    return from_levels(ran * (1 - clouds(page, rng, 150).clip(0, 1)[..., None] * (0.1, 0.15, 0.3)))


def far_away(page: Image.Image, rng: Rng) -> Image.Image:
    """A sharp photo of a table, on which the page is small."""
    wood = 14 * clouds(page, rng, 8)[:, :1] + 5 * clouds(page, rng, 2)
    table = from_levels(wood[..., None] + (150, 110, 75))
    coarse = rng.uniform(7, 10) / unit(page)
    sheet = coarsened(page, coarse, coarse).convert("RGBA")
    sheet = sheet.rotate(rng.uniform(-25, 25), Resampling.BILINEAR, expand=True)
    table.paste(sheet, (page.width // 3, page.height // 3), sheet)
    return table


def digitally_zoomed(page: Image.Image, rng: Rng) -> Image.Image:
    coarse = rng.uniform(9, 12)
    large = exposed(coarsened(page, coarse, coarse), rng, 1, 0, 4).resize(page.size)
    return large.filter(ImageFilter.UnsharpMask(5 * unit(page), 200))


def screen_photo(page: Image.Image, rng: Rng) -> Image.Image:
    """A shaky photo of a monitor, with moiré."""
    y, x = np.indices(page.size[::-1], np.float32) / unit(page)
    moire = np.sin(rng.uniform(0.4, 0.9) * x + 0.2 * y + 6 * clouds(page, rng, 400))
    soft = np.asarray(blurred(moved(page, rng, 14), 4))
    return from_levels(soft * (0.75 + moire[..., None] * (0.1, 0.14, 0.08)))


def dim_room(page: Image.Image, rng: Rng) -> Image.Image:
    """A webcam out of focus, under a flickering lamp."""
    bands = 0.4 + 0.1 * np.sin(np.arange(page.height) / (rng.uniform(10, 30) * unit(page)))
    lit = np.asarray(blurred(page, rng.uniform(4.5, 7))) * bands[:, None, None] * (1, 0.85, 0.6)
    return compressed(from_levels(lit + 7 * clouds(page, rng, 3)[..., None]), 50)


def shredded(page: Image.Image, rng: Rng) -> Image.Image:
    """Strips narrower than a letter, laid side by side in the wrong order."""
    strips = np.array_split(np.asarray(page), round(page.width / (7 * unit(page))), axis=1)
    slips = rng.normal(0, 12 * unit(page), len(strips)).astype(int)
    order = rng.permutation(len(strips))
    return Image.fromarray(np.hstack([np.roll(strips[n], slips[n], axis=0) for n in order]))


def wrong_stride(page: Image.Image, rng: Rng) -> Image.Image:
    """A camera's buffer, read with the wrong row length."""
    shape = page.height, page.width + int(rng.integers(8, 40)), 3
    return Image.fromarray(np.resize(np.asarray(page), shape))


def scribbled(page: Image.Image, rng: Rng) -> Image.Image:
    """Crossed out all over with a marker."""
    page, step = page.copy(), 16 * unit(page)
    for top in np.arange(0, page.height, step):
        x = np.arange(0, page.width, step / 2)
        y = top + step * rng.uniform(0.4, 1, len(x)) * (-1) ** np.arange(len(x))
        line = np.column_stack([x + rng.normal(0, step / 3, len(x)), y]).ravel().tolist()
        ImageDraw.Draw(page).line(line, (25, 25, 45), max(2, round(step / 5)))
    return page


def wet_glass(page: Image.Image, rng: Rng) -> Image.Image:
    """Behind drops of water on a misted pane. Each drop shows its surroundings upside down."""
    seen = blurred(page, 6)
    for _ in range(900):
        radius = max(2, round(rng.uniform(6, 20) * unit(page)))
        x, y = rng.integers(0, page.size).tolist()
        around = page.crop((x - 4 * radius, y - 4 * radius, x + 4 * radius, y + 4 * radius))
        drop = Image.new("L", (2 * radius, 2 * radius))
        ImageDraw.Draw(drop).ellipse((0, 0, *drop.size), 255)
        seen.paste(around.reduce(4).rotate(180), (x - radius, y - radius), drop)
    return seen


def edge_on(page: Image.Image, rng: Rng) -> Image.Image:
    """Lying on a desk, and photographed from almost level with it."""
    desk = exposed(Image.new("RGB", page.size, (95, 85, 80)), rng, 1, 0, 4)
    sheet = coarsened(page, 1.1 / unit(page), rng.uniform(9, 13)).convert("RGBA")
    sheet = sheet.rotate(rng.uniform(-8, 8), Resampling.BILINEAR, expand=True)
    desk.paste(sheet, (page.width // 20, page.height // 2), sheet)
    return desk


def starved_wavelets(page: Image.Image, rng: Rng) -> Image.Image:
    """A JPEG 2000 of one or two kilobytes."""
    buffer, ratio = io.BytesIO(), 3 * page.width * page.height / rng.uniform(1000, 2000)
    page.save(buffer, "JPEG2000", quality_layers=[ratio], irreversible=True, mct=1)
    return Image.open(buffer).convert("RGB")


def lost_key_frame(page: Image.Image, rng: Rng) -> Image.Image:
    """A video call's frame, in which each block was copied from the wrong place."""
    block, grid = max(4, round(8 * unit(page))), np.indices(page.size[::-1])
    moves = rng.normal(0, 1.5 * block, (2, page.height // block + 1, page.width // block + 1))
    y, x = grid + moves.astype(int)[:, grid[0] // block, grid[1] // block]
    return Image.fromarray(np.asarray(page)[y % page.height, x % page.width])


def crumpled(page: Image.Image, rng: Rng) -> Image.Image:
    y, x = (
        (grid + 5 * unit(page) * (clouds(page, rng, 7) + clouds(page, rng, 25))).astype(int)
        for grid in np.indices(page.size[::-1])
    )
    folded = np.asarray(page)[y.clip(0, page.height - 1), x.clip(0, page.width - 1)]
    return from_levels(folded * (0.8 + 0.12 * clouds(page, rng, 40)[..., None]))


def run_ink(page: Image.Image, rng: Rng) -> Image.Image:
    streaks = smeared(printed(ink_of(page)), np.outer(np.arange(26), [1, 0.1]))
    ink = 1 - np.asarray(streaks.convert("L")) / 255
    return printed((ink * (3 + clouds(page, rng, 30))).clip(0, 0.85), 235)


def long_exposure(page: Image.Image, rng: Rng) -> Image.Image:
    time = np.linspace(0, rng.uniform(3, 6), 40)
    path = rng.uniform(9, 14) * np.column_stack([np.sin(time), np.cos(1.7 * time)])
    return exposed(smeared(page, path), rng, 0.8, 0, 4)


def dithered(page: Image.Image, rng: Rng) -> Image.Image:
    dots = shrunk(page, rng.uniform(150, 220)).convert("1")
    return dots.resize(page.size, Resampling.NEAREST).convert("RGB")


def sleeved(page: Image.Image, rng: Rng) -> Image.Image:
    """Inside a blue folder of matt plastic."""
    tinted = np.asarray(blurred(page, rng.uniform(6, 9))) * (0.35, 0.45, 0.55)
    return from_levels(tinted + 90 + 4 * clouds(page, rng, 5)[..., None])


# Written before the network, whose training has damage of similar kinds.
EARLIER: dict[str, Ruin] = {
    "bad fax": faxed,
    "dark photocopy": lambda page, rng: photocopied(page, rng, darkest=rng.uniform(1.6, 2.2)),
    "pale photocopy": lambda page, rng: photocopied(page, rng, darkest=rng.uniform(0.25, 0.45)),
    "mosaic": lambda page, rng: coarsened(page, side := rng.uniform(9, 18), side).resize(
        page.size, Resampling.NEAREST
    ),
    "ghosting": ghosted,
    "overprinting": overprinted,
    "severe JPEG": forwarded,
    "failing print head": thermal,
    "scorched": scorched,
    "washed": washed,
    "far away": far_away,
    "digital zoom": digitally_zoomed,
    "photo of a screen": screen_photo,
    "dim room": dim_room,
}
# Written after the network was fitted.
LATER: dict[str, Ruin] = {
    "shredded": shredded,
    "wrong stride": wrong_stride,
    "scribbled": scribbled,
    "wet glass": wet_glass,
    "edge on": edge_on,
    "starved wavelets": starved_wavelets,
    "lost key frame": lost_key_frame,
    "crumpled": crumpled,
    "run ink": run_ink,
    "long exposure": long_exposure,
    "dithered": dithered,
    "sleeved": sleeved,
    "flaked toner": lambda page, rng: printed(ink_of(page) * (clouds(page, rng, 5) > 1)),
}
