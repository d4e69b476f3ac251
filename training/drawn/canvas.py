"""A page that is filled from top to bottom. Horizontal positions are fractions of its width."""

from collections.abc import Sequence
from colorsys import hsv_to_rgb
from functools import cache
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont

from .words import Dice

SANS, SERIF, MONO, PLAIN = "DejaVuSans", "DejaVuSerif", "DejaVuSansMono", "Pillow's own"
type Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


@cache
def _font(face: str, size: int, bold: bool) -> Font:
    if face == PLAIN:
        return ImageFont.load_default(size)
    name = f"{face}-Bold.ttf" if bold else f"{face}.ttf"
    path = Path(matplotlib.get_data_path(), "fonts", "ttf", name)
    # The basic layout engine is the one that every build of Pillow has.
    return ImageFont.truetype(path, size, layout_engine=ImageFont.Layout.BASIC)


def colour(hue: float, saturation: float, value: float) -> str:
    return "#" + bytes(int(255 * part) for part in hsv_to_rgb(hue, saturation, value)).hex()


class Canvas:
    def __init__(
        self, dice: Dice, width: int, height: int, size: int, face: str = "", dark: bool = False
    ) -> None:
        hue, tint = dice.random(), dice.choice([0, 0, 0.03, 0.08])
        self.paper = colour(hue, 4 * tint, 0.14) if dark else colour(0.12, tint, 1)
        self.panel = colour(hue, dice.uniform(0, 0.14), 0.25 if dark else 0.92)
        self.accent = colour(hue, dice.uniform(0.4, 0.9), dice.uniform(0.65 if dark else 0.3, 0.8))
        self.ink = "#eee" if dark else dice.choice(["#000", "#222", "#3a3a40"])
        self.face = face or dice.choice([SANS, SERIF, PLAIN])
        self.dice, self.size, self.leading = dice, size, dice.uniform(1.3, 1.6)
        self.left, self.right, self.y = 0.07, 0.93, 2.0 * size
        self.image = Image.new("RGB", (width, height), self.paper)
        self.pen = ImageDraw.Draw(self.image)

    def _font_for(self, text: str, scale: float) -> Font:
        """Text larger than the body is bold. Pillow's font has no bold and few symbols."""
        lacking = self.face == PLAIN and (scale > 1 or not text.isascii())
        return _font(SANS if lacking else self.face, int(self.size * scale), scale > 1)

    def measure(self, text: str, scale: float = 1) -> float:
        return self._font_for(text, scale).getlength(text) / self.image.width

    def put(self, text: str, x: float, scale: float = 1, ink: str = "", align: str = "l") -> None:
        """Write without moving down."""
        font = self._font_for(text, scale)
        self.pen.text((x * self.image.width, self.y), text, ink or self.ink, font, align + "a")

    def skip(self, lines: float = 1) -> None:
        self.y += lines * self.size * self.leading

    def wrap(self, text: str, room: float, scale: float = 1) -> list[str]:
        lines = [""]
        for word in text.split():
            if lines[-1] and self.measure(f"{lines[-1]} {word}", scale) > room:
                lines.append("")
            lines[-1] = f"{lines[-1]} {word}".strip()
        return lines

    def write(self, text: str, scale: float = 1, ink: str = "", align: str = "l") -> None:
        x = {"l": self.left, "m": (self.left + self.right) / 2, "r": self.right}[align]
        for line in self.wrap(text, self.right - self.left, scale):
            self.put(line, x, scale, ink, align)
            self.skip(scale)

    def pair(self, label: str, value: str, scale: float = 1, ink: str = "") -> None:
        self.put(value, self.right, scale, ink, "r")
        self.write(label, scale, ink)

    def box(self, left: float, right: float, lines: float, fill: str = "", radius: int = 0) -> None:
        """A filled box, or else an outline, behind the next lines."""
        top, width = self.y - self.size * (self.leading - 1.15) / 2, self.image.width
        corners = (left * width, top, right * width, top + lines * self.size * self.leading)
        self.pen.rounded_rectangle(corners, radius, fill or None, None if fill else "#888")

    def rule(self, ink: str = "#888") -> None:
        self.skip(0.25)
        self.box(self.left, self.right, 0.04, ink)
        self.skip(0.4)

    def banner(self, text: str, fill: str, ink: str = "#fff", align: str = "l") -> None:
        self.y = 0
        self.box(0, 1, 1.7 + 1.3 * len(self.wrap(text, self.right - self.left, 1.3)), fill)
        self.skip(0.9)
        self.write(text, 1.3, ink, align)
        self.skip(1.3)

    def button(self, text: str, fill: str, ink: str = "#fff", align: str = "m") -> None:
        self.box(self.left, self.right, 2, fill, self.size // 2)
        self.skip(0.5)
        self.put(
            text, (self.left + self.right) / 2 if align == "m" else self.left + 0.02, 1, ink, align
        )
        self.skip(2)

    def grid(self, rows: Sequence[Sequence[str]]) -> None:
        """A ruled, striped or boxed table whose first row is the header."""
        style, height = self.dice.choice(["ruled", "striped", "boxed"]), self.dice.uniform(1.2, 1.7)
        head, head_ink = self.dice.choice([(self.accent, "#fff"), (self.panel, self.ink)])
        step = (self.right - self.left) / (len(rows[0]) + 1.3)
        edges = [self.left, *(self.left + step * (n + 2.3) for n in range(len(rows[0])))]
        for number, row in enumerate(rows):
            if number == 0 or (style == "striped" and number % 2 == 0):
                self.box(self.left, self.right, height, self.panel if number else head)
            for edge in edges[1:] if style == "boxed" else ():
                self.box(self.left, edge, height)
            if style == "ruled":
                self.box(self.left, self.right, 0.02, "#999")
            self.skip((height - 1) / 2)
            ink = self.ink if number else head_ink
            self.put(row[0], self.left + 0.01, 1, ink)
            for cell, edge in zip(row[1:], edges[2:], strict=True):
                self.put(cell, edge - 0.01, 1, ink, "r")
            self.skip((height + 1) / 2)
        self.skip()

    def barcode(self, left: float, right: float, lines: float = 2) -> None:
        while left < right:
            bar = self.dice.uniform(0.5, 4) / self.image.width
            self.box(left, left + bar, lines, self.ink)
            left += bar + self.dice.uniform(2, 5) / self.image.width
        self.skip(lines + 0.3)

    def bars(self, labels: Sequence[str], lines: float) -> None:
        step, floor = (
            (self.right - self.left) / len(labels),
            self.y + lines * self.size * self.leading,
        )
        for number, label in enumerate(labels):
            x, share = self.left + step * (number + 0.5), self.dice.uniform(0.2, 0.85)
            self.y = floor
            self.put(label, x, 0.75, align="m")
            self.skip(-lines * share)
            self.box(x - step / 3, x + step / 3, lines * share, self.accent)
            self.skip(-1)
            self.put(f"{share * 100:.0f}", x, 0.75, align="m")
        self.y = floor
        self.skip(1.5)

    def trim(self, shortest: float = 0) -> Canvas:
        """Cut the page off below the last line."""
        self.image = self.image.crop(
            (0, 0, self.image.width, int(max(shortest, self.y + self.size)))
        )
        return self
