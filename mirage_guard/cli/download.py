"""`mirage-guard download`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mirage_guard.cli.output import say, warn


def download(
    to: Annotated[
        Path | None, Option("--to", help="A folder to fill, in place of the Hugging Face cache.")
    ] = None,
) -> None:
    """Fetch the default encoder, so that all works offline. Prints its folder."""
    from mirage_guard.encoders import presets

    folder = presets.download(presets.DEFAULT, to and to.expanduser())
    say(str(folder))
    if to:
        warn("To use it, give that folder to --encoder, or to Detector().")
