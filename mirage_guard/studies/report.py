"""Runs the evaluation and the studies, and writes the page and its JSON."""

import json
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mirage_guard.detector.detector import Detector
from mirage_guard.errors import ArgumentTypeError, UsageError, require
from mirage_guard.evaluation.cache import DiskCache, with_disk_cache
from mirage_guard.evaluation.evaluate import Evaluation, evaluate
from mirage_guard.evaluation.progress import Progress, quiet
from mirage_guard.evaluation.records import Record
from mirage_guard.evaluation.votes import CacheChoice, cache_for, collect_votes
from mirage_guard.explain import render
from mirage_guard.gate.settings import Config
from mirage_guard.providers.registry import adapter_for
from mirage_guard.studies.blocks import NotEnough
from mirage_guard.studies.data import Backend, StudyData, Votes
from mirage_guard.studies.features import own_features
from mirage_guard.studies.page import Section, draw_page

if TYPE_CHECKING:
    from mirage_guard.studies.catalogue import Study

RECORDED = "the recorded votes"

_MARKS = {"report.html": b"mirage_guard report", "report.json": b'"calibration_id"'}
"""What each file holds if it is an earlier report, which may be replaced."""


@dataclass(frozen=True)
class Report:
    """`data` is what `report.json`, beside the `page`, holds."""

    evaluation: Evaluation
    page: Path
    data: dict[str, Any] = field(repr=False)


def write_report(
    data: str | os.PathLike[str] | Iterable[Record],
    folder: str | os.PathLike[str],
    *,
    studies: Iterable[str] = (),
    encoders: Sequence[str] = (),
    compare: Sequence[Backend] = (),
    judge: Backend | None = None,
    detector: Detector | None = None,
    backend: object = None,
    model: str | None = None,
    cache: CacheChoice = None,
    progress: Progress | None = None,
    **evaluate_args: Any,
) -> Report:
    """`evaluate`, then write `report.html` and `report.json` into `folder`.

    `encoders` are set beside the detector's, and the models of `compare` beside `backend`. Each
    model is probed on every record that is not blank, as the paper's baselines require.
    """
    render.require_extra()
    for module in ("scipy", "sklearn", "xgboost"):
        require(module, "report")
    from mirage_guard.encoders.loading import load_runner  # imports torch
    from mirage_guard.studies.catalogue import choose  # imports those three
    from mirage_guard.studies.replies import TextScorers

    if not all(isinstance(other, Backend) for other in (*compare, *filter(None, [judge]))):
        raise ArgumentTypeError("compare and judge take Backend(client, model).")
    backends = _named([Backend(backend, model), *compare] if backend is not None else compare)
    encoders = [encoders] if isinstance(encoders, str) else encoders
    chosen = choose(studies, has_backend=bool(backends), has_encoders=bool(encoders))
    for asked in filter(None, (*backends.values(), judge)):
        adapter = adapter_for(asked.client)
        if any(study.is_live for study in chosen.values()):
            adapter.check_sync()
    out, disk, progress = Path(folder).expanduser(), cache_for(cache), progress or quiet
    detector = Config(detector=detector).detector
    _prepare_folder(out)
    # These are needed last, and one that can't be loaded must not cost the whole run.
    for name in encoders:
        load_runner(name, detector.device)
    if "answers" in chosen:
        TextScorers(detector.device)

    shared: dict[str, Any] = {"cache": disk or False, "progress": progress}
    result = evaluate(
        data, detector=detector, backend=backend, model=model, **shared, **evaluate_args
    )
    records = [outcome.record for outcome in result.outcomes]
    voted = {
        n: collect_votes(records, b.client, model=b.model, **shared) for n, b in backends.items()
    }
    if any(record.vote for record in records):
        voted = {RECORDED: records} | voted if backend is None else voted | {RECORDED: records}
    votes: dict[str, Votes] = {name: [r.vote for r in own] for name, own in voted.items()}

    detector = with_disk_cache(detector, disk) if disk else detector
    study_data = StudyData(
        result,
        detector,
        own_features(result.outcomes, detector, progress),
        votes,
        backends,
        judge,
        encoders,
        cache=disk,
        # A reply may repeat its question, which the shared cache must not hold.
        replies=disk and DiskCache(out),
        progress=progress,
    )
    return _write(study_data, chosen, out)


def _prepare_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        for name, mark in _MARKS.items():
            if (file := folder / name).exists():
                with file.open("r+b") as earlier:  # Fails if it is read-only.
                    content = earlier.read()
                if content and mark not in content:
                    raise UsageError(f"{file} is some other file. Move it, or name another folder.")
    except OSError as error:
        raise UsageError(f"Can't write a report into {folder}: {error.strerror}.") from error


def _write(data: StudyData, studies: dict[str, Study], folder: Path) -> Report:
    sections: dict[str, Section] = {}
    for name, study in studies.items():
        section = sections[name] = Section(study.title)
        try:
            for block in study.run(data):
                section.blocks.append(block)
        except NotEnough as why:
            section.left_out = str(why)
        data.progress("Studying", len(sections), len(studies))
    content = {
        "encoder": data.detector.scorer.runner.name,
        "evaluation": data.evaluation.to_dict(),
        "studies": {name: asdict(section) for name, section in sections.items()},
    }
    text = json.dumps(content, allow_nan=False)
    (folder / "report.json").write_text(text, encoding="utf-8")
    page = folder / "report.html"
    page.write_text(draw_page(data, sections), encoding="utf-8")
    return Report(data.evaluation, page, json.loads(text))


def _named(backends: Sequence[Backend]) -> dict[str, Backend]:
    named: dict[str, Backend] = {}
    for number, backend in enumerate(backends, start=1):
        name = backend.model or "the backend"
        named[f"{name} ({number})" if name in named else name] = backend
    return named
