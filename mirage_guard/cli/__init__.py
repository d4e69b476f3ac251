"""The `mirage-guard` command. A command imports what is slow only when it runs."""

from collections.abc import Sequence

import typer

from mirage_guard.cli import ask, calibrate, check, demo, download, evaluate, explain
from mirage_guard.cli.failures import plain_errors

app = typer.Typer(
    help="Stop vision-language models from answering about missing, blank or unrelated images.",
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


def main(args: Sequence[str] | None = None) -> None:
    app(args, prog_name="mirage-guard")
