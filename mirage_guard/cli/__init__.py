"""The `mirage-guard` command. A command imports what is slow only when it runs."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from mirage_guard.cli import ask, calibrate, check, demo, download, evaluate, explain
from mirage_guard.cli.failures import plain_errors
from mirage_guard.cli.output import say

app = typer.Typer(
    help="Stop vision-language models from answering about an image, PDF or video that is "
    "missing, blank, unreadable or wrong.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    check.check,
    ask.ask,
    explain.explain,
    evaluate.evaluate,
    calibrate.calibrate,
    download.download,
):
    app.command()(plain_errors(command))


def _show_version(is_asked: bool) -> None:
    if is_asked:
        say(version("mirage-guard"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Typer takes the options that come before a command from a callback."""


def main(args: Sequence[str] | None = None) -> None:
    app(args, prog_name="mirage-guard")
