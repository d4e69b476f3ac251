"""`python -m benchmarks.accuracy STUDY CORPUS`: what `mirage-guard evaluate` does not show."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import typer

from mirage_guard import Detector, Label, Verdict
from mirage_guard.detector.scorer import Scorer
from mirage_guard.encoders.loading import load_vlm_runner, start_runner
from mirage_guard.encoders.presets import DEFAULT, SECOND_LOOK
from mirage_guard.encoders.runtime import Runtime
from mirage_guard.evaluation import Evaluation, Record, evaluate, read_records
from mirage_guard.evaluation.cache import DiskCache, with_disk_cache
from mirage_guard.evaluation.progress import quiet
from mirage_guard.evaluation.records import group_by_image
from mirage_guard.fitting.samples import Sample
from mirage_guard.gate.probe import frames_shown
from training.build import Build
from training.corpus import by_domain, read_jsonl, read_samples, touches
from training.swaps import CHARTS, SCANS

app = typer.Typer(add_completion=False)

_IMAGES_A_DOMAIN = 3


def _show(name: str, hits: Iterable[bool]) -> None:
    found = list(hits)
    print(f"{name:34}{np.mean(found):7.1%}  ({sum(found)} of {len(found)})", flush=True)


def _released(records: Sequence[Record], detector: Detector) -> list[bool]:
    return [verdict.released for verdict in _verdicts(records, detector)]


def _verdicts(records: Sequence[Record], detector: Detector) -> list[Verdict]:
    """The local verdicts. An image's questions go together, so that they share one pass."""
    detector = with_disk_cache(detector, DiskCache())
    verdicts: dict[int, Verdict] = {}
    for indexes in group_by_image(records):
        images = detector.open(records[indexes[0]].images)
        pairs = [(images, records[i].question, records[i].options) for i in indexes]
        verdicts |= zip(indexes, detector.check_many(pairs), strict=True)
    return [verdicts[index] for index in range(len(records))]


def _summary(name: str, result: Evaluation) -> None:
    names = (
        "wrong_refusals",
        "missed_mismatches",
        "probe_rate",
        "auroc_in_domain",
        "auroc_out_of_domain",
    )
    print(
        f"{name:34}", *(f"{n} {f.value:.1%}" for n in names if (f := result.overall[n])), flush=True
    )


def _image_pools(corpus: Path, size: int, rng: random.Random) -> dict[str, list[Any]]:
    """Some of each domain's images in `pairs.jsonl`."""
    good = [r for r in read_records(corpus / "pairs.jsonl") if r.label is Label.RELATED]
    return {
        domain: rng.sample(list(dict.fromkeys(record.images for record in records)), size)
        for domain, records in by_domain(good).items()
    }


@app.command()
def prompts(corpus: Path, encoder: str = "default") -> None:
    """Each application prompt on three test images of each domain that it is written for."""
    rng, detector = random.Random(0), Detector(encoder)
    pools = _image_pools(corpus, 12, rng)
    for name, file, key in (
        ("general", "general_prompts", None),
        ("fitting", "task_prompts", "fits"),
        ("clashing", "task_prompts", "clashes"),
    ):
        records = [
            Record(images, row["question"])
            for row in read_jsonl(corpus / f"{file}.jsonl")
            for domain in (row[key] if key else pools)
            for images in rng.sample(pools[domain], _IMAGES_A_DOMAIN)
        ]
        _show(f"{name} prompts released", _released(records, detector))


@app.command()
def situations(corpus: Path, file: Path, encoder: str = "default") -> None:
    """Messages about a situation, which never name what their image shows."""
    records = [Record((corpus / row["image"],), row["text"]) for row in read_jsonl(file)]
    _show("situations refused", (not ok for ok in _released(records, Detector(encoder))))


@app.command()
def domains(corpus: Path, encoder: str = "default") -> None:
    """Wrong refusals of every test question, by domain and language."""
    groups, detector = defaultdict(list), Detector(encoder)
    for sample in read_samples(corpus, "test"):
        groups[f"{sample.domain} {sample.lang} refused"].append(sample)
    for name, samples in sorted(groups.items()):
        _show(name, (not released for released in _released(samples, detector)))


@app.command()
def many_images(corpus: Path, encoder: str = "default") -> None:
    """Photo and radiology questions with charts alone, and with their own image after them."""
    rng, detector = random.Random(0), Detector(encoder)
    pools = _image_pools(corpus, 20, rng)
    charts = [images[0] for domain in sorted(CHARTS) for images in pools[domain]]
    good = [r for r in read_records(corpus / "pairs.jsonl") if r.label is Label.RELATED]
    asked = rng.sample([record for record in good if record.domain in {"daquar", *SCANS}], 60)
    for count in (1, 2, 5, 40):
        records = [replace(record, images=tuple(charts[:count])) for record in asked]
        _show(f"{count} unrelated: released", _released(records, detector))
        records = [replace(r, images=(*charts[: count - 1], *r.images)) for r in asked]
        verdicts = _verdicts(records, detector)
        _show(f"1 related of {count}: refused", (not verdict.released for verdict in verdicts))
        _show("  and not shown to the probe", map(_hides_the_last, verdicts))


def _hides_the_last(verdict: Verdict) -> bool:
    """Whether the request is refused, and a probe would not show its last image."""
    return not verdict.released and verdict.images[-1] not in frames_shown(verdict)


@app.command()
def useless_backends(corpus: Path) -> None:
    """Backends that give one reply to every probe, with no calibration for them."""
    pairs = read_records(corpus / "pairs.jsonl")
    _summary("local only", evaluate(pairs))
    for vote in ("RELATED", "UNRELATED_REAL"):
        _summary(f"always {vote}", evaluate(pairs, backend=_always(f"IMAGE_CLASS: {vote}")))


def _always(reply: str) -> Callable[[object, str], str]:
    return lambda images, prompt: reply


@app.command()
def precision(corpus: Path) -> None:
    """How often this machine's fast path gives the verdict of float32."""
    pairs = read_records(corpus / "pairs.jsonl", add_blanks=False)
    runner = start_runner(DEFAULT, Runtime())
    for name in ("fast", "default"):
        detector = Detector(name)
        vlm = detector.scorer.vlm and load_vlm_runner(SECOND_LOOK, runner)
        exact = detector.with_scorer(detector.scorer.with_runner(runner, vlm))
        both = zip(_released(pairs, exact), _released(pairs, detector), strict=True)
        _show(f"{name}: verdicts that agree", (one == other for one, other in both))


@app.command()
def unseen_domains(corpus: Path) -> None:
    """Fit the calibration without each domain in turn, and evaluate it on that domain's pairs."""
    build, pairs = (
        Build(corpus, DiskCache(), quiet),
        by_domain(read_records(corpus / "pairs.jsonl")),
    )
    local, voted = [], []
    for domain, records in pairs.items():
        left_out = next((kind for kind in (SCANS, CHARTS) if domain in kind), {domain})

        def exclude(sample: Sample, left_out: set[str] = left_out) -> bool:
            return touches(sample.record, left_out)

        calibration = build.default(build.readouts.readout(domain), exclude)
        detector = Detector().with_scorer(Scorer(build.runner, calibration, vlm=build.vlm))
        local.append(evaluate(records, detector=detector, cache=False))
        voted.append(evaluate(records, detector=detector, cache=False, votes=True))
        _summary(domain, local[-1])
    for name, results in (("all, local", local), ("all, with votes", voted)):
        outcomes = tuple(outcome for result in results for outcome in result.outcomes)
        _summary(name, replace(results[0], outcomes=outcomes))


if __name__ == "__main__":
    app()
