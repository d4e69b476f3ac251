"""The studies of the encoder: against other encoders, and layer against layer."""

import random
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

from mirage_guard.encoders.loading import load_runner
from mirage_guard.evaluation.cache import DiskCachedRunner
from mirage_guard.evaluation.metrics import auroc
from mirage_guard.evaluation.run import frames_by_image
from mirage_guard.studies import fitted
from mirage_guard.studies.blocks import Block, NotEnough, Plot, Row, Table
from mirage_guard.studies.data import StudyData, Values
from mirage_guard.studies.features import paper_features
from mirage_guard.studies.signals import by_layer

_MAX_IMAGES = 200
_MIN_IMAGES = 4


def encoders(data: StudyData) -> Iterator[Block]:
    fitted.folds(data)
    features = {data.detector.scorer.runner.name: data.features}
    for name in data.encoders:
        runner = load_runner(name, data.detector.device)
        runner = DiskCachedRunner(runner, data.cache) if data.cache else runner
        found = paper_features(data.records, data.detector, runner, data.progress)
        features[runner.name] = replace(found, indexes=data.features.indexes)

    related, gaps = data.related, {}
    rows: list[Row] = []
    for name, own in features.items():
        scores = {column: own.column(column) for column in ("final_cos", "late", "ias")}
        local = fitted.matrix(replace(data, features=own), fitted.PAPER_LOCAL)
        scores["XGBoost"] = fitted.cross_validate(data, local)
        gap = float(scores["late"][related].mean() - scores["late"][~related].mean())
        row: Row = {"encoder": name, "late-layer gap": gap}
        rows.append(
            row | {f"AUROC, {n}": auroc(s[related], s[~related]) for n, s in scores.items()}
        )
        gaps[name] = by_layer(own.curves[related].mean(axis=0) - own.curves[~related].mean(axis=0))
    note = "The gap is related less unrelated, in the encoder's own scale. AUROC has no scale."
    yield Table("The paper's local features", note, rows)
    yield Plot("The gap by layer", "Related less unrelated.", "layer", "cosine", gaps)


def similarity(data: StudyData) -> Iterator[Block]:
    layers = _mean_patches(data)
    if len(layers) < _MIN_IMAGES:
        raise NotEnough(f"This needs {_MIN_IMAGES} different images.")
    each = layers.swapaxes(0, 1)
    series = {
        name: by_layer(np.array([compare(layer, each[-1]) for layer in each]))
        for name, compare in (("linear CKA", linear_cka), ("RSA", rsa))
    }
    note = f"The mean projected patch of each of {len(layers)} images."
    yield Plot("Each layer against the last", note, "layer", "similarity", series)


def linear_cka(first: Values, second: Values) -> float:
    """Both are (images, dim)."""
    a, b = (centred @ centred.T for centred in (x - x.mean(axis=0) for x in (first, second)))
    return float((a * b).sum() / (np.linalg.norm(a) * np.linalg.norm(b)))


def rsa(first: Values, second: Values) -> float:
    """The rank correlation of the images' cosine distances."""
    return float(spearmanr(pdist(first, "cosine"), pdist(second, "cosine")).statistic)


def _mean_patches(data: StudyData) -> Values:
    """(images, layers, dim)."""
    runner = data.detector.scorer.runner
    distinct = list({record.image_names: record for record in data.records}.values())
    chosen = random.Random(fitted.SEED).sample(distinct, min(_MAX_IMAGES, len(distinct)))
    means = {}
    each = frames_by_image(chosen, data.detector.allow_private_urls)
    for done, (_, frames) in enumerate(each, start=1):
        means[frames[0].key] = runner.mean_patches(frames[0])
        data.progress("Reading layers", done, len(chosen))
    return np.array(list(means.values()), dtype=np.float64)
