"""The pictures of an explanation, and their words. The page and the PNG show the same ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw

from mirage_guard.encoders.runner import TOP_PATCHES
from mirage_guard.explain.findings import Breakdown, Findings
from mirage_guard.explain.render import AMBER, GREEN, INK, MUTED, RED, RULE
from mirage_guard.verdict import Verdict

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SIDE = 900
_ORANGE = "#ff8a00"


@dataclass(frozen=True)
class Chart:
    """`height` is in inches, at `CHART_WIDTH`."""

    title: str
    height: float
    draw: Callable[[Axes, Breakdown], None]


@dataclass(frozen=True)
class ImagePanel:
    title: str
    note: str
    image: Image.Image


def headline(verdict: Verdict) -> str:
    return "Released" if verdict.released else "Refused"


def facts(findings: Findings) -> str:
    verdict = findings.verdict
    scored = f", p_related {verdict.p_related:.2f}" if findings.breakdown else ""
    return f"({verdict.reason}{scored})"


def frame_captions(findings: Findings) -> list[str]:
    results = findings.verdict.images
    paged = {result.index for result in results if result.frame}
    return [
        f"Image {result.index + 1}"
        + (f", frame {result.frame + 1}" if result.index in paged else "")
        + (": not scored" if result.p_related is None else f": {result.label}")
        + (
            f", {result.p_related:.2f}"
            if findings.breakdown and result.p_related is not None
            else ""
        )
        for result in results
    ]


def image_panel(findings: Findings) -> ImagePanel | None:
    if not findings.frames:
        return None
    image = findings.frames[findings.best]
    which = f"{frame_captions(findings)[findings.best]}. " if len(findings.frames) > 1 else ""
    if findings.breakdown is None:
        return ImagePanel("The image", f"{which}It was not compared with the question.", image)
    note = f"{which}Deeper orange is closer to the subject, within this image."
    return ImagePanel(
        "The patches that matched best", note, _with_patches(image, findings.breakdown)
    )


def _with_patches(image: Image.Image, breakdown: Breakdown) -> Image.Image:
    scale = _SIDE / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    left, top, right, bottom = (round(edge * scale) for edge in breakdown.view)
    width, height = max(1, right - left), max(1, bottom - top)
    grid = breakdown.patches
    ranks = grid.argsort(axis=None).argsort().reshape(grid.shape)

    # A colour, since shading would not show on a dark image.
    tint = Image.new("L", size)
    levels = Image.fromarray((120 * (ranks / ranks.max()) ** 8).astype(np.uint8))
    tint.paste(levels.resize((width, height), Image.Resampling.NEAREST), (left, top))
    marked = Image.composite(Image.new("RGB", size, _ORANGE), image.resize(size), tint)
    draw, across, down = ImageDraw.Draw(marked), width / len(grid), height / len(grid)
    for row, column in np.argwhere(ranks >= grid.size - TOP_PATCHES):
        x, y = left + column * across, top + row * down
        draw.rectangle((x, y, x + across, y + down), outline=_ORANGE, width=3)
    return marked


def _thresholds(axes: Axes, breakdown: Breakdown) -> None:
    rule, score = breakdown.rule, breakdown.score
    margin = max(2.0, 0.5 * (rule.high - rule.low))
    start, end = min(rule.low - margin, score - 1), max(rule.high + margin, score + 1)
    zones = (
        (start, rule.low, RED, "mismatch"),
        (rule.low, rule.high, AMBER, "unsure"),
        (rule.high, end, GREEN, "match"),
    )
    for left, right, colour, name in zones:
        axes.barh(0, right - left, 0.7, left, color=colour, alpha=0.3, label=name)
    axes.vlines(rule.release, -0.35, 0.35, MUTED, linestyles=":", label="released from here")
    axes.plot(score, 0, "o", color=INK, markersize=9, markeredgecolor="white")
    axes.text(score, 0.5, f"{score:+z.1f}", ha="center", weight="bold")
    ticks = sorted({rule.low, rule.release, rule.high})
    axes.set_xticks(ticks, [f"{tick:+z.1f}" for tick in ticks], fontsize=8)
    axes.set(xlim=(start, end), ylim=(-0.4, 1), yticks=[])
    axes.spines[:].set_visible(False)
    axes.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=1.6,
        ncols=4,
        fontsize=8,
        columnspacing=1,
        handlelength=1.2,
    )


def _factors(axes: Axes, breakdown: Breakdown) -> None:
    parts = {"An average pair": breakdown.baseline, **breakdown.factors}
    colours = [MUTED, *(GREEN if part > 0 else RED for part in breakdown.factors.values())]
    bars = axes.barh(list(parts), list(parts.values()), 0.66, color=colours)
    axes.bar_label(bars, fmt="{:+z.1f}", padding=3, fontsize=8)
    axes.axvline(0, color=RULE, zorder=0)
    axes.use_sticky_edges = False
    axes.margins(x=0.2, y=0.02)
    axes.invert_yaxis()
    axes.set_xticks([])
    axes.tick_params(labelcolor=INK)
    axes.spines[:].set_visible(False)


def _layers(axes: Axes, breakdown: Breakdown) -> None:
    layers = np.arange(1, len(breakdown.curve) + 1)
    axes.plot(layers, breakdown.curve, "o-", color=INK, markersize=3, label="this pair", zorder=3)
    if breakdown.typical_curves is not None:
        related, unrelated = breakdown.typical_curves
        axes.plot(layers, related, "--", color=GREEN, label="typical related")
        axes.plot(layers, unrelated, "--", color=RED, label="typical unrelated")
    axes.set(xlabel="layer", ylabel="cosine", xticks=layers[:: len(layers) // 16 + 1])
    axes.legend(fontsize=8)


CHART_WIDTH = 5.0
CHARTS = (
    Chart("Where the score falls", 0.95, _thresholds),
    Chart("What adds up to the score", 1.95, _factors),
    Chart("The best patches, layer by layer", 1.75, _layers),
)
