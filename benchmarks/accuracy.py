"""`python -m benchmarks.accuracy STUDY CORPUS`: what `mirage-guard evaluate` does not show."""

from __future__ import annotations

import json
import random
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import typer

from mirage_guard import Detector, Label
from mirage_guard.detector.scorer import Scorer
from mirage_guard.encoders.loading import start_runner
from mirage_guard.encoders.presets import DEFAULT
from mirage_guard.encoders.runtime import Runtime
from mirage_guard.evaluation import Evaluation, Record, calibrate, evaluate, read_records
from mirage_guard.evaluation.progress import quiet
from mirage_guard.fitting.fit import fit_from_scratch
from mirage_guard.fitting.samples import Sample
from mirage_guard.testing import FakeVLM
from training.build import prepare
from training.corpus import MEASURE_ONLY, by_domain, read_samples, with_swaps

app = typer.Typer(add_completion=False)

_IMAGES_A_DOMAIN = 3


def _show(name: str, hits: Iterable[bool]) -> None:
    found = list(hits)
    print(f"{name:34}{np.mean(found):7.1%}  ({sum(found)} of {len(found)})", flush=True)


def _released(records: Sequence[Record], detector: Detector | None = None) -> list[bool]:
    return [outcome.verdict.released for outcome in evaluate(records, detector=detector).outcomes]


def _summary(name: str, result: Evaluation) -> None:
    names = "wrong_refusals", "missed_mismatches", "probe_rate", "accuracy"
    print(
        f"{name:34}", *(f"{n} {f.value:.1%}" for n in names if (f := result.overall[n])), flush=True
    )


@app.command()
def prompts(corpus: Path, encoder: str = "default") -> None:
    """Each application prompt on three test images of each domain that it is written for."""
    rng, detector = random.Random(0), Detector(encoder)
    pools = {
        domain: rng.sample(list(dict.fromkeys(s.images for s in samples)), 12)
        for domain, samples in by_domain(read_samples(corpus, "test")).items()
    }
    for name, file, key in (
        ("general", "general_prompts", None),
        ("fitting", "task_prompts", "fits"),
        ("clashing", "task_prompts", "clashes"),
    ):
        rows = map(json.loads, (corpus / f"{file}.jsonl").read_text("utf-8").splitlines())
        records = [
            Record(images, row["question"])
            for row in rows
            for domain in (row[key] if key else pools)
            for images in rng.sample(pools[domain], _IMAGES_A_DOMAIN)
        ]
        _show(f"{name} prompts released", _released(records, detector))


@app.command()
def languages(corpus: Path) -> None:
    """Wrong refusals of every slake test question, by language."""
    samples = by_domain(read_samples(corpus, "test"))["slake"]
    for lang in ("en", "zh"):
        passed = _released([sample for sample in samples if sample.lang == lang])
        _show(f"{lang} questions refused", (not released for released in passed))


@app.command()
def useless_backends(corpus: Path) -> None:
    """Backends that tell nothing, before and after `calibrate` with them on train pairs."""
    pairs, rng = read_records(corpus / "pairs.jsonl"), random.Random(0)
    train = [sample for sample in read_samples(corpus, "train") if sample.domain != MEASURE_ONLY]
    train_pairs = rng.sample(with_swaps(train, rng), 300)
    _summary("local only", evaluate(pairs))
    backends = {
        "always related": FakeVLM(vote=Label.RELATED),
        "always unrelated": FakeVLM(vote=Label.UNRELATED),
        "never readable": lambda images, prompt: "A picture.",
    }
    for name, backend in backends.items():
        _summary(name, evaluate(pairs, backend=backend))
        with tempfile.TemporaryDirectory() as folder:
            path = calibrate(train_pairs, Path(folder, "calibration"), backend=backend).path
            mine = Detector(calibration=path)
            _summary("  after calibrate", evaluate(pairs, detector=mine, backend=backend))


@app.command()
def precision(corpus: Path) -> None:
    """How often the fast path gives the verdict of plain float32."""
    pairs, fast = read_records(corpus / "pairs.jsonl", add_blanks=False), Detector()
    exact = fast.with_scorer(fast.scorer.with_runner(start_runner(DEFAULT, Runtime())))
    both = zip(_released(pairs, fast), _released(pairs, exact), strict=True)
    _show("verdicts that agree", (one == other for one, other in both))


@app.command()
def unseen_domains(corpus: Path) -> None:
    """Rebuild the calibration without each domain in turn, and check its related test pairs."""
    data, detector = prepare(corpus, quiet), Detector()
    related = [r for r in read_records(corpus / "pairs.jsonl") if r.label is Label.RELATED]
    refused: list[bool] = []
    for domain, records in by_domain(related).items():
        real, made_up = (_without(domain, part) for part in (data.samples, data.made_up))
        fit = fit_from_scratch(real, data.runner, data.trainer, quiet, made_up)
        scorer = Scorer(detector.scorer.runner, fit.calibration)
        own = [not released for released in _released(records, detector.with_scorer(scorer))]
        _show(f"{domain} refused", own)
        refused += own
    _show("all refused", refused)


def _without(domain: str, samples: Sequence[Sample]) -> list[Sample]:
    """Neither the domain's questions nor its images, which other domains borrow for swaps."""
    own = {h for s in samples if s.related and s.record.domain == domain for h in s.image_hashes}
    return [s for s in samples if s.record.domain != domain and own.isdisjoint(s.image_hashes)]


if __name__ == "__main__":
    app()
