"""`mirage-guard download`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mirage_guard.cli.output import say, warn
from mirage_guard.detector.detector import INTENT_FOLDER


def download(
    to: Annotated[
        Path | None, Option("--to", help="A folder to fill, in place of the Hugging Face cache.")
    ] = None,
) -> None:
    """Fetch the default models, so that all works offline. Prints the encoder's folder."""
    from mirage_guard.encoders import presets

    folder = presets.download(presets.DEFAULT, to and to.expanduser())
    presets.download(presets.INTENT, to and to.expanduser() / INTENT_FOLDER)
    say(str(folder))
    if to:
        warn("To use it, give that folder to --encoder, or to Detector().")
