"""Makes a clean page look scanned or photographed."""

import numpy as np
from PIL import Image, ImageFilter

from .canvas import colour
from .words import Dice


def _clouds(noise: np.random.Generator, cells: tuple[int, int], like: Image.Image) -> Image.Image:
    coarse = Image.fromarray(noise.uniform(0.72, 1.05, cells).astype(np.float32))
    return coarse.resize(like.size, Image.Resampling.BICUBIC)


def capture(page: Image.Image, dice: Dice) -> Image.Image:
    look = dice.choice(["clean", "scan", "photo"])
    if look == "clean":
        return page
    noise = np.random.default_rng(dice.getrandbits(32))
    tilt = dice.gauss(0, 5 if look == "photo" else 1)
    if look == "scan":
        page = page.convert(dice.choice(["L", "RGB"])).convert("RGB")
        scene = page.rotate(tilt, Image.Resampling.BICUBIC, fillcolor="#f4f4f4")
    else:
        sheet, (width, height) = page.convert("RGBA"), page.size
        corners = [(-1, -1), (-1, 1), (1, 1), (1, -1)]  # each pushed outwards, for perspective
        quad = [
            side / 2 * (1 + sign * dice.uniform(1.02, 1.2))
            for corner in corners
            for sign, side in zip(corner, (width, height), strict=True)
        ]
        sheet = sheet.transform(sheet.size, Image.Transform.QUAD, quad, Image.Resampling.BICUBIC)
        sheet = sheet.rotate(tilt, Image.Resampling.BICUBIC, expand=True)
        hue = dice.choice([0.07, 0.09, dice.random()])  # mostly wood
        surface = colour(hue, dice.uniform(0, 0.6), dice.uniform(0.15, 0.8))
        scene = Image.new("RGB", (max(sheet.width, sheet.height * 2 // 3), sheet.height), surface)
        grain = np.asarray(_clouds(noise, (dice.randint(3, 160), 4), scene))[..., None]
        scene = Image.fromarray((np.asarray(scene) * grain).astype(np.uint8))
        scene.paste(sheet, ((scene.width - sheet.width) // 2, 0), sheet)
    pixels = np.asarray(scene.filter(ImageFilter.GaussianBlur(dice.uniform(0.2, 0.9))), np.float32)
    if look == "photo":
        pixels = pixels * np.asarray(_clouds(noise, (3, 3), scene))[..., None]
    speckle = noise.normal(0, dice.uniform(1, 8), (scene.height, scene.width, 1))
    return Image.fromarray((pixels + speckle).clip(0, 255).astype(np.uint8))
