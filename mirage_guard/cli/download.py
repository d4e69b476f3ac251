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
    """Fetch the default models for use offline, or repair them. Prints the encoder's folder."""
    from mirage_guard.encoders import presets

    to = to and to.expanduser()
    presets.repair(presets.INTENT, to and to / INTENT_FOLDER)
    presets.repair(presets.SECOND_LOOK, to and to / presets.SECOND_LOOK_FOLDER)
    # Last, or an interrupted run would leave a folder that loads without the other models.
    folder = presets.repair(presets.DEFAULT, to)
    say(str(folder))
    if to:
        warn("To use it, give that folder to --encoder, or to Detector().")
