"""From the studies' blocks to one page."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import cycle

from mirage_guard.evaluation.metrics import Figure
from mirage_guard.explain import render
from mirage_guard.studies.blocks import Block, Cell, Plot, Table
from mirage_guard.studies.data import RATE_COLUMNS, StudyData

_THUMBNAIL_SIDE = 320


@dataclass
class Section:
    """`left_out` says why some or all of the study is missing."""

    title: str
    blocks: list[Block] = field(default_factory=list)
    left_out: str | None = None


def draw_page(data: StudyData, sections: Mapping[str, Section]) -> str:
    overall = data.figures(data.outcomes, probes=True)
    return render.html(
        "studies/report.html",
        fragment=False,
        title="mirage_guard report",
        evaluation=data.evaluation,
        encoder=data.detector.scorer.runner.name,
        overall=Table("The guard", "Small figures are 95% intervals.", [overall], RATE_COLUMNS),
        sections=sections,
        cell=_cell,
        chart=_chart,
        legend=_legend,
        thumbnail=partial(_thumbnail, data),
    )


def _cell(value: Cell, is_share: bool) -> tuple[str, str]:
    """A cell's text, and its interval if it has one."""
    number = "{:.1%}" if is_share else "{:.3f}"
    match value:
        case Figure():
            return number.format(value.value), f"{number} to {number}".format(value.low, value.high)
        case float():
            return number.format(value), ""
        case _:
            return "-" if value is None else str(value), ""


def _legend(plot: Plot) -> dict[str, str]:
    """Drawn by the browser, which has fonts for any name."""
    return dict(zip(plot.series, cycle(render.SERIES)))


def _chart(plot: Plot) -> str:
    with render.canvas(5, 3) as figure:
        axes = figure.add_subplot(xlabel=plot.x, ylabel=plot.y)
        for name, colour in _legend(plot).items():
            x, y = zip(*plot.series[name], strict=True)
            axes.plot(x, y, "o" if len(x) == 1 else "-", color=colour, clip_on=False)
        axes.grid(color=render.RULE, linewidth=0.5)
        if plot.shares:
            axes.set(xlim=(0, 1), ylim=(0, None))
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter("{x:.0%}")
        return render.svg_url(figure)


def _thumbnail(data: StudyData, index: int) -> str:
    """The likeliest of the record's images."""
    outcome = data.outcomes[index]
    if not outcome.verdict.images:
        return ""
    best = max(outcome.verdict.images, key=lambda result: result.p_related or 0.0)
    picture = data.detector.open(outcome.record.images)[best.index]
    return render.jpeg_url(picture.frame(best.frame), _THUMBNAIL_SIDE)
