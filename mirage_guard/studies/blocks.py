"""What a study returns: plain data that one template draws and `json` can hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mirage_guard.evaluation.metrics import Figure

type Cell = str | int | float | Figure | None
type Row = dict[str, Cell]
type Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Table:
    """`shares` names the columns to show as percentages, and `bars` one to draw as bars."""

    title: str
    note: str
    rows: Sequence[Row]
    shares: Sequence[str] = ()
    bars: str | None = None
    kind: str = "table"


@dataclass(frozen=True)
class Plot:
    """A line for each of `series`, or a dot if it has one point."""

    title: str
    note: str
    x: str
    y: str
    series: Mapping[str, Points]
    shares: bool = False
    kind: str = "plot"


@dataclass(frozen=True)
class Gallery:
    """Each row has a `record`: its index in the data, whose image is shown."""

    title: str
    note: str
    rows: Sequence[Row] = field(repr=False)
    kind: str = "gallery"


type Block = Table | Plot | Gallery


class NotEnough(Exception):
    """The records can't support a study. The report says so instead."""
