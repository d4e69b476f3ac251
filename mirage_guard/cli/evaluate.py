"""`mirage-guard evaluate`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from mirage_guard import evaluation
from mirage_guard.cli import options as opt
from mirage_guard.cli.backends import client_for
from mirage_guard.cli.output import progress_bars, say, say_json, say_table, warn
from mirage_guard.errors import UsageError
from mirage_guard.evaluation import Evaluation, Figure
from mirage_guard.evaluation.metrics import PAPER_RECALL
from mirage_guard.evaluation.report import Backend, write_report

_MODES = {"local": "local stages only", "votes": "votes replayed", "live": "live backend"}
_TITLES = {
    "macro_f1": "macro-F1",
    "auroc": "AUROC",
    "auroc_in_domain": "AUROC in-domain",
    "auroc_out_of_domain": "AUROC out-of-domain",
}
_BY_GROUP = ("wrong_refusals", "missed_mismatches", "probe_rate", "accuracy", "auroc")
_STUDY_HELP = (
    "Add to the report: ablation, classifiers, leave-domain-out, leave-vlm-out, similarity, "
    "mirages or answers. Repeat it for each."
)


def evaluate(
    data: opt.Data,
    split: opt.Split = None,
    votes: Annotated[
        bool, Option("--votes", help='Replay the "vote" column as the probe\'s reply.')
    ] = False,
    backend: opt.Backend = None,
    model: opt.Model = None,
    base_url: opt.BaseUrl = None,
    self_assessment: Annotated[
        Literal["auto", "when_unsure", "always"],
        Option(help="Which records the votes or backend see."),
    ] = "auto",
    at_recall: Annotated[
        float, Option(help="The related recall at which to give the mirage rate too.")
    ] = PAPER_RECALL,
    blanks: Annotated[bool, Option(help="Add a black record for each related one.")] = True,
    report: Annotated[
        Path | None, Option(metavar="DIR", help="Also write report.html and report.json here.")
    ] = None,
    study: Annotated[list[str] | None, Option(metavar="NAME", help=_STUDY_HELP)] = None,
    compare_encoder: Annotated[
        list[str] | None, Option(metavar="NAME", help="Add an encoder to the report.")
    ] = None,
    compare_model: Annotated[
        list[str] | None, Option(metavar="NAME", help="Add a model of the backend to it.")
    ] = None,
    judge_model: Annotated[
        str | None, Option(help="The backend's model that judges replies in the mirages study.")
    ] = None,
    as_json: opt.AsJson = False,
    cache: opt.Cache = None,
    encoder: opt.Encoder = opt.ENCODER,
    calibration: opt.Calibration = None,
    device: opt.Device = None,
    max_false_refusals: opt.MaxFalseRefusals = opt.MAX_FALSE_REFUSALS,
) -> None:
    """Measure the guard on your own data.

    Only the local stages run, unless you give --votes or a --backend.
    An interrupted run picks up where it stopped.
    """
    if not report and (study or compare_encoder or compare_model or judge_model):
        raise UsageError("Studies and comparisons go into a report: add --report DIR.")
    detector = opt.detector_from(encoder, calibration, device, max_false_refusals)
    records = evaluation.read_records(data, split=split, add_blanks=blanks)
    client = client_for(backend, model, base_url, device)
    with progress_bars() as progress:
        settings: dict[str, Any] = {
            "detector": detector,
            "backend": client,
            "model": model,
            "votes": votes,
            "self_assessment": self_assessment,
            "at_recall": at_recall,
            "cache": cache,
            "progress": progress,
        }
        if report:

            def other(name: str) -> Backend:
                return Backend(client_for(backend, name, base_url, device), name)

            written = write_report(
                records,
                report,
                studies=study or (),
                encoders=compare_encoder or (),
                compare=[other(name) for name in compare_model or ()],
                judge=other(judge_model) if judge_model else None,
                **settings,
            )
            result = written.evaluation
            warn(f"Wrote {written.page}")
        else:
            result = evaluation.evaluate(records, **settings)
    if as_json:
        say_json(result.to_dict())
    else:
        _show(result)


def title(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " "))


def number(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if name.startswith(("auroc", "macro_f1")) else f"{value:.1%}"


def _show(result: Evaluation) -> None:
    unused = ["probe_rate"] if result.mode == "local" else []
    calibration = f", calibration {result.calibration_id}" if result.calibration_id else ""
    say(f"{len(result.outcomes):,} records, {_MODES[result.mode]}{calibration}\n")
    say_table(
        ("figure", "value", "95% interval", "records"),
        (
            (
                title(name).replace("at recall", f"at {result.at_recall * 100:g}% recall"),
                number(name, figure.value),
                _interval(name, figure),
                f"{figure.count:,}",
            )
            for name, figure in result.overall.items()
            if figure and name not in unused
        ),
    )
    names = [name for name in _BY_GROUP if name not in unused]
    for heading, groups in (("domain", result.domains), ("language", result.languages)):
        if groups:
            say(f"\nBy {heading}, with 95% intervals\n")
            say_table(
                (heading, *(title(name).replace(" ", "\n") for name in names)),
                ((group, *(_cell(n, groups[group][n]) for n in names)) for group in groups),
            )
    for note in result.notes:
        say(f"\n{note}")


def _interval(name: str, figure: Figure) -> str:
    return f"{number(name, figure.low).rstrip('%')}-{number(name, figure.high)}"


def _cell(name: str, figure: Figure | None) -> str:
    return f"{number(name, figure.value)}\n{_interval(name, figure)}" if figure else "-"
