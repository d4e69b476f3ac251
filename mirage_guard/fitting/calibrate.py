"""`calibrate`: fit the guard to your own data, encoder and backend."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mirage_guard import policy
from mirage_guard.detector.calibration import Calibration
from mirage_guard.detector.calibration_file import (
    is_replaceable,
    read_calibration,
    write_calibration,
)
from mirage_guard.detector.detector import Detector
from mirage_guard.detector.scorer import Scorer
from mirage_guard.detector.vectors import Array
from mirage_guard.errors import CalibrationError, UsageError, require
from mirage_guard.evaluation.cache import with_disk_cache
from mirage_guard.evaluation.evaluate import as_records
from mirage_guard.evaluation.metrics import Outcome, auroc, measure
from mirage_guard.evaluation.progress import Progress, quiet
from mirage_guard.evaluation.records import IN_DOMAIN, Record, read_records
from mirage_guard.evaluation.votes import CacheChoice, cache_for, collect_votes
from mirage_guard.fitting import held_out
from mirage_guard.fitting.fit import Fit, FromScratch, adapt, is_fresh, read_out, scores_under
from mirage_guard.fitting.prompt_trainer import PromptTrainer
from mirage_guard.fitting.samples import FOLDS, Sample, encode, informative, spans_folds
from mirage_guard.fitting.thresholds import ENOUGH_VOTES, updated_quantiles, vote_weights
from mirage_guard.providers.registry import adapter_for

type Figures = dict[str, float | None]

_FIGURES = ("wrong_refusals", "missed_mismatches", "probe_rate", "auroc")
_ENOUGH_FOR_THRESHOLDS = 100
_ENOUGH_FOR_A_NEW_FIT = 300


@dataclass(frozen=True)
class CalibrationReport:
    """`method` is "refitted", or "adapted" if the shipped fusion was kept."""

    path: Path
    calibration_id: str
    method: str
    held_out: Figures
    shipped: Figures
    vote_weights: dict[str, float]
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"path": str(self.path), "warnings": list(self.warnings)}


def calibrate(
    data: str | os.PathLike[str] | Iterable[Record],
    out: str | os.PathLike[str],
    *,
    encoder: str | os.PathLike[str] = "default",
    device: str | None = None,
    backend: object = None,
    model: str | None = None,
    split: str | None = None,
    cache: CacheChoice = None,
    progress: Progress | None = None,
) -> CalibrationReport:
    """Write a calibration to `out`, from labelled pairs or from known-good pairs alone.

    With a `backend`, or recorded votes, it also measures how far stage 4 can be trusted.
    """
    for module in ("sklearn", "xgboost"):  # imported only when they fit, after the slow work
        require(module, "calibrate")
    path, progress = _writable(out), progress or quiet
    if backend is not None:
        adapter_for(backend)  # A bad backend fails now, before the slow work.
    detector = Detector(encoder, device=device)
    if isinstance(data, str | os.PathLike):
        data = read_records(data, split=split, add_blanks=False)
    elif split is not None:
        raise UsageError("Records have no split. Pass a file, or only the records to fit on.")
    # Numbered now, so that an error names the right record once the blank ones are left out.
    records = [replace(r, line=r.line or n) for n, r in enumerate(as_records(data, detector), 1)]
    disk = cache_for(cache)
    scorer = (with_disk_cache(detector, disk) if disk else detector).scorer
    encoded = encode(
        records, scorer.runner, scorer.prompt_model, progress, scorer.vlm, scorer.needs_baseline
    )
    samples = informative(encoded)
    if not any(sample.related for sample in samples):
        raise CalibrationError("There is no related pair with a question and a non-blank image.")
    if not spans_folds(samples, related=False):  # As when every row has the same prompt.
        samples = [replace(sample, question_fold=sample.fold) for sample in samples]

    # A backend's reply counts even if it has no readable class. An empty `vote` cell does not.
    voted = samples if backend is not None else [s for s in samples if s.record.vote]
    has_votes, good = bool(voted), sum(sample.related for sample in voted)
    if min(good, len(voted) - good) < ENOUGH_VOTES:
        voted = []  # Weights from too few pairs would be near zero, which turns the probe off.
    elif backend is not None:
        asked = [sample.record for sample in voted]
        votes = collect_votes(asked, backend, model=model, cache=disk or False, progress=progress)
        voted = [replace(s, record=record) for s, record in zip(voted, votes, strict=True)]

    base = scorer.calibration
    fit, method = _best_fit(samples, scorer, progress)
    if backend is not None and voted:
        samples = voted  # The figures use the backend's votes, which the fit must not see.
    fitted = replace(
        fit.calibration,
        encoder=scorer.runner.name,
        fingerprint=scorer.runner.encoder.fingerprint,
        vote_weights=_weigh_votes(voted, base),
    )
    write_calibration(fitted, path)

    fresh = is_fresh(samples, base)
    features = [held_out.features_of(s, scorer.prompt_model, base.reference) for s in samples]
    shipped_scores = [scores.final(base) for scores in scores_under(base, samples, features)]
    return CalibrationReport(
        path,
        read_calibration(path).id,
        method,
        held_out=_figures(samples, fit.scores, _without_each_fold(samples, fit, base, voted)),
        shipped=_figures(samples, np.array(shipped_scores), [base] * FOLDS),
        vote_weights=fitted.vote_weights,
        warnings=(
            *_warnings(samples, len(encoded) - len(samples), int((~fresh).sum())),
            *(_vote_warnings(voted, fitted) if has_votes else ()),
        ),
    )


def _writable(out: str | os.PathLike[str]) -> Path:
    """Checked first, so that a mistyped path wastes no long run and overwrites no other file."""
    path = Path(out).expanduser()
    if not path.absolute().parent.is_dir():
        raise CalibrationError(f"The folder of {path} does not exist.")
    if path.exists() and not is_replaceable(path):
        raise CalibrationError(
            f"{path} exists and is not a calibration. Delete it, or name another."
        )
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise CalibrationError(f"Can't write {path}: {error.strerror}.") from error
    return path


def _best_fit(samples: list[Sample], scorer: Scorer, progress: Progress) -> tuple[Fit, str]:
    """A new fusion needs plenty of sure mismatches, and must beat the shipped one held out."""
    adapted = adapt(scorer.calibration, samples, progress)
    fresh = is_fresh(samples, scorer.calibration)
    new = [sample for sample, is_new in zip(samples, fresh, strict=True) if is_new]
    good = sum(sample.related for sample in new)
    sure = sum(not sample.related and sample.record.condition != IN_DOMAIN for sample in new)
    can_validate = spans_folds(samples, related=True) and spans_folds(samples, related=False)
    if min(good, sure) < _ENOUGH_FOR_A_NEW_FIT or not can_validate:
        return adapted, "adapted"

    # The read-out is kept: it serves any encoder, and takes far more data to fit.
    trainer, look = PromptTrainer(scorer.runner, progress), scorer.calibration.second_look
    readout_scores = [read_out(samples, look.readout)] * 2 if look else []
    fitter = FromScratch(samples, scorer.runner, trainer, progress, readout_scores=readout_scores)
    refitted = fitter.fit((look.fingerprint, look.readout) if look else None)
    related = np.array([sample.related for sample in samples])

    def separation(fit: Fit) -> float:
        figure = auroc(fit.scores[fresh & related], fit.scores[fresh & ~related])
        return figure.value if figure else 0.0

    wins = separation(refitted) > separation(adapted) + 0.005
    return (refitted, "refitted") if wins else (adapted, "adapted")


def _weigh_votes(voted: Sequence[Sample], base: Calibration) -> dict[str, float]:
    return vote_weights([sample.record for sample in voted]) if voted else base.vote_weights


def _without_each_fold(
    samples: Sequence[Sample], fit: Fit, base: Calibration, voted: Sequence[Sample]
) -> list[Calibration]:
    """Thresholds and vote weights for each fold, fitted without that fold."""
    related = np.array([sample.related for sample in samples])
    folds = np.array([sample.question_fold for sample in samples])
    prior = base if fit.calibration.fusion is base.fusion else fit.calibration
    return [
        replace(
            base,
            second_look=None,  # only the rule is used, and `fit.scores` are final ones
            related_scores=updated_quantiles(
                (prior.second_look or prior).related_scores,
                fit.scores[related & (folds != fold)],
            ),
            vote_weights=_weigh_votes([s for s in voted if s.question_fold != fold], base),
        )
        for fold in range(FOLDS)
    ]


def _figures(samples: Sequence[Sample], scores: Array, by_fold: Sequence[Calibration]) -> Figures:
    """What the guard's own decision makes of these scores, with the votes if there are any."""
    rules = [calibration.rule(Detector().max_false_refusals) for calibration in by_fold]
    outcomes = []
    for sample, score in zip(samples, scores.tolist(), strict=True):
        rule = rules[sample.question_fold]
        local = policy.Assessment(policy.local_verdict(score, rule), score, rule)
        # Without the vote: a backend must not decide which mismatches it is measured on.
        outcomes.append(
            Outcome.replayed(replace(sample.record, vote=None), local, sample.record.vote)
        )
    measured = measure(outcomes)
    return {name: (figure.value if (figure := measured[name]) else None) for name in _FIGURES}


def _warnings(samples: Sequence[Sample], left_out: int, stale: int) -> Iterable[str]:
    good = sum(sample.related for sample in samples)
    unrelated = [sample.record for sample in samples if not sample.related]
    if good < _ENOUGH_FOR_THRESHOLDS:
        yield (
            f"The data is thin: it has {good} of the {_ENOUGH_FOR_THRESHOLDS} related pairs "
            "needed. The thresholds stay near the shipped ones, and the figures are rough."
        )
    if left_out:
        yield (
            f"{left_out} records are left out of the fit and its figures: repeats, and general "
            "prompts past the number of other related pairs."
        )
    if stale:
        yield (
            f"{stale} records use images that the shipped calibration was fitted on. They do not "
            "move its thresholds, and they flatter the figures."
        )
    if unrelated and all(record.condition == IN_DOMAIN for record in unrelated):
        yield (
            "The only mismatches are images swapped within one domain, which often do suit the "
            "question. That overstates missed mismatches, and understates a backend."
        )


def _vote_warnings(voted: Sequence[Sample], fitted: Calibration) -> Iterable[str]:
    if not voted:
        yield (
            f"The votes were not weighed: that takes {ENOUGH_VOTES} related and {ENOUGH_VOTES} "
            "unrelated pairs with a vote. They count as they do without a calibration."
        )
    if max(map(abs, fitted.vote_weights.values())) < 0.3:
        yield "The votes tell nothing on this data, so they get next to no weight."
