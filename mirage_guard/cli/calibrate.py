"""`mirage-guard calibrate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from mirage_guard.cli import options as opt
from mirage_guard.cli.backends import client_for
from mirage_guard.cli.evaluate import number, title
from mirage_guard.cli.output import progress_bars, say, say_json, say_table, warn
from mirage_guard.detector.calibration import ASSUMED_VOTE_WEIGHTS


def calibrate(
    data: opt.Data,
    out: Annotated[Path, Option("--out", help="The calibration file to write.")],
    split: opt.Split = None,
    backend: opt.Backend = None,
    model: opt.Model = None,
    base_url: opt.BaseUrl = None,
    as_json: opt.AsJson = False,
    cache: opt.Cache = None,
    encoder: opt.Encoder = opt.ENCODER,
    device: opt.Device = None,
) -> None:
    """Fit a calibration to your data, encoder and backend.

    Known-good pairs are enough. With a --backend, it also learns how far to trust its votes.
    """
    from mirage_guard.fitting.calibrate import calibrate as fit

    client = client_for(backend, model, base_url, device)
    with progress_bars() as progress:
        report = fit(
            data,
            out,
            encoder=encoder,
            device=device,
            backend=client,
            model=model,
            split=split,
            cache=cache,
            progress=progress,
        )
    if as_json:
        say_json(report.to_dict())
    else:
        say_table(
            ("on held-out records", "this calibration", "shipped"),
            (
                (title(name), number(name, value), number(name, report.shipped.get(name)))
                for name, value in report.held_out.items()
            ),
        )
        say()
        if report.vote_weights != ASSUMED_VOTE_WEIGHTS:
            weights = (f"{vote} {value:+.2f}" for vote, value in report.vote_weights.items())
            say(f"Weight of each vote, in log-odds: {', '.join(weights)}")
        say(f"Wrote calibration {report.calibration_id}. Use it with --calibration {report.path}")
    for warning in report.warnings:
        warn(f"Warning: {warning}")
