"""`mirage-guard ask`."""

from typing import Annotated

import typer

from mirage_guard.cli import options as opt
from mirage_guard.cli.backends import client_for
from mirage_guard.cli.output import REFUSED, RELEASED, say, say_json, summary, warn
from mirage_guard.errors import UsageError
from mirage_guard.policy import SelfAssessment
from mirage_guard.vlm import GuardedVLM


def ask(
    arguments: Annotated[list[str], typer.Argument(metavar="IMAGE... QUESTION")],
    backend: opt.Backend = None,
    model: opt.Model = None,
    base_url: opt.BaseUrl = None,
    choices: opt.Choices = None,
    expect: opt.Expect = None,
    self_assessment: Annotated[
        SelfAssessment, typer.Option(help="When the model is probed for its vote.")
    ] = "auto",
    as_json: opt.AsJson = False,
    encoder: opt.Encoder = opt.ENCODER,
    calibration: opt.Calibration = None,
    device: opt.Device = None,
    max_false_refusals: opt.MaxFalseRefusals = opt.MAX_FALSE_REFUSALS,
) -> None:
    """Ask a model about an image, through the guard.

    Exits with 0 for an answer, 1 for a refusal and 2 for an error.
    """
    images, question = opt.images_and_question(arguments)
    detector = opt.detector_from(encoder, calibration, device, max_false_refusals)
    client = client_for(backend, model, base_url, device)
    if client is None:
        raise UsageError(f"Name a --backend ({', '.join(opt.Provider)}), or a --base-url.")
    vlm = GuardedVLM(
        client, model, detector=detector, expect=expect, self_assessment=self_assessment
    )
    answer = vlm.ask(images, question, options=choices)
    if as_json:
        say_json({"answer": answer, "refused": answer.refused, "verdict": answer.verdict.to_dict()})
    else:
        say(answer)
        if answer.refused:
            warn(summary(answer.verdict))
    raise typer.Exit(REFUSED if answer.refused else RELEASED)
