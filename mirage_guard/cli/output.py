"""Results go to stdout and all else to stderr. Text is printed as text, whoever wrote it."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mirage_guard.evaluation.progress import Progress
from mirage_guard.verdict import Verdict

RELEASED, REFUSED, ERROR = 0, 1, 2
PIPE_CLOSED = 141  # what a shell reports for SIGPIPE

# Control characters other than tab and newline, and the overrides that reorder a line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_UNWRAPPED = 1000


def say(text: str = "") -> None:
    print(_printable(text, sys.stdout), flush=True)


def warn(text: str) -> None:
    print(_printable(text, sys.stderr), file=sys.stderr, flush=True)


def say_json(value: object) -> None:
    say(json.dumps(value, allow_nan=False))


def say_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, name in enumerate(header):
        table.add_column(Text(name), justify="right" if number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_printable(cell, sys.stdout)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _UNWRAPPED)
    with console.capture() as drawn:  # on a closed pipe, rich itself would exit with 1
        console.print(table)
    print(drawn.get(), end="", flush=True)


def summary(verdict: Verdict) -> str:
    score = "" if verdict.p_related is None else f", p_related {verdict.p_related:.2f}"
    outcome = "released" if verdict.released else "refused"
    return f"{outcome} ({verdict.reason}{score}): {verdict.explanation}"


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar for each step on a terminal; in a log, a line at each tenth."""
    console = Console(stderr=True)
    columns = "{task.description}", bars.BarColumn(), bars.MofNCompleteColumn()
    display = bars.Progress(
        *columns,
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    tasks: dict[str, bars.TaskID] = {}
    tenths: dict[str, int] = {}

    def draw(step: str, done: int, total: int) -> None:
        if step not in tasks:
            display.start()
            tasks[step] = display.add_task(step)
        display.update(tasks[step], completed=done, total=total)

    def log(step: str, done: int, total: int) -> None:
        tenth = done * 10 // max(total, 1) if total > 100 else int(done == total)
        if tenths.get(step) != tenth:
            tenths[step] = tenth
            warn(f"{step}: {done}/{total}")

    try:
        yield draw if console.is_interactive else log
    finally:
        if tasks:
            display.stop()


def _printable(text: str, stream: TextIO) -> str:
    text = _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
