"""An explanation as one PNG."""

import io
import unicodedata
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from mirage_guard.explain import panels, render
from mirage_guard.explain.findings import Findings

if TYPE_CHECKING:
    from matplotlib.figure import SubFigure

_LINE_INCHES = 0.21
_LINE_CELLS = 105
_CHARACTERS_SHOWN = 400


def draw_sheet(findings: Findings) -> bytes:
    lines, shown = _lines(findings), panels.image_panel(findings)
    top = 0.6 + _LINE_INCHES * len(lines)
    bottom = sum(chart.height + 0.35 for chart in panels.CHARTS) if shown else 0.01
    with render.canvas(2 * panels.CHART_WIDTH, top + bottom) as figure:
        parts = figure.add_gridspec(2, height_ratios=(top, bottom))
        header, body = map(figure.add_subfigure, (parts[0], parts[1]))
        _write(header, findings, lines, top)
        heights = [chart.height for chart in panels.CHARTS]
        grid = body.add_gridspec(
            len(heights), 2 if findings.breakdown else 1, height_ratios=heights
        )
        if shown:
            axes = body.add_subplot(grid[:, 0], xticks=[], yticks=[], anchor="NW")
            axes.imshow(shown.image)
            axes.spines[:].set_visible(True)
            axes.set_title(shown.title, loc="left", weight="bold", size=10)
        if findings.breakdown:
            for row, chart in enumerate(panels.CHARTS):
                panel = body.add_subfigure(grid[row, 1])
                panel.suptitle(chart.title, x=0.02, ha="left", weight="bold", size=10)
                chart.draw(panel.add_subplot(), findings.breakdown)
        file = io.BytesIO()
        figure.savefig(file, format="png", dpi=130)
    return file.getvalue()


def _lines(findings: Findings) -> list[str]:
    captions = panels.frame_captions(findings)
    texts = {
        "": f"{findings.verdict.explanation} {panels.facts(findings)}",
        "Question: ": findings.prompt,
        "Subject: ": findings.subject,
        "Shown: ": captions[findings.best] if len(captions) > 1 else "",
    }
    lines = []
    for name, text in texts.items():
        shown = render.clip(" ".join(text.split()), _CHARACTERS_SHOWN)
        shown = "".join(c for c in shown if unicodedata.category(c) not in ("Cc", "Cs"))
        lines += _wrapped(name + shown) if shown else []
    return lines


def _wrapped(text: str) -> list[str]:
    """Breaks between words where it can. Unlike `textwrap`, it counts a CJK character as two."""
    return [line.plain.rstrip() for line in Text(text).wrap(Console(), _LINE_CELLS)]


def _write(header: SubFigure, findings: Findings, lines: list[str], height: float) -> None:
    colour = render.GREEN if findings.verdict.released else render.RED
    headline = panels.headline(findings.verdict)
    header.text(0.01, 1 - 0.35 / height, headline, size=17, weight="bold", color=colour)
    family = _fonts_for("".join(lines))
    for number, line in enumerate(lines):
        y = 1 - (0.65 + number * _LINE_INCHES) / height
        header.text(0.01, y, line, size=10.5, family=family)


def _fonts_for(text: str) -> list[str]:
    """Matplotlib's own font, then those of the machine's that have the characters it lacks."""
    from matplotlib.font_manager import fontManager, get_font

    families, missing = [], set(map(ord, text))
    fonts = sorted(
        fontManager.ttflist, key=lambda f: (f.name != "DejaVu Sans", "Sans" not in f.name)
    )
    for font in fonts:
        is_plain = font.style == "normal" and font.weight == 400 and "Last Resort" not in font.name
        if missing and is_plain and (found := missing & get_font(font.fname).get_charmap().keys()):
            families.append(font.name)
            missing -= found
    return families
