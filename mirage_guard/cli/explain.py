"""`mirage-guard explain`."""

from pathlib import Path
from typing import Annotated

import typer

from mirage_guard.cli import options as opt
from mirage_guard.cli.output import REFUSED, RELEASED, say, summary, warn
from mirage_guard.explain import explanation


def explain(
    arguments: Annotated[list[str], typer.Argument(metavar="IMAGE... QUESTION")],
    out: Annotated[Path, typer.Option(help="The .html or .png file to write.")] = Path("why.html"),
    choices: opt.Choices = None,
    expect: opt.Expect = None,
    encoder: opt.Encoder = opt.ENCODER,
    calibration: opt.Calibration = None,
    device: opt.Device = None,
    max_false_refusals: opt.MaxFalseRefusals = opt.MAX_FALSE_REFUSALS,
) -> None:
    """Show why an image is released or refused, in one file.

    Exits as check does: 0 if released, 1 for a refusal and 2 for an error.
    """
    images, question = opt.images_and_question(arguments, expect)
    file = explanation.output_file(out, images)
    detector = opt.detector_from(encoder, calibration, device, max_false_refusals)
    why = explanation.explain(images, question, options=choices, expect=expect, detector=detector)
    why.save(file)
    say(summary(why.verdict))
    warn(f"Wrote {file}")
    raise typer.Exit(RELEASED if why.verdict.released else REFUSED)
