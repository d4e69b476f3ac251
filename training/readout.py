"""Fit the second look's read-out on cached states, and score every sample out of fold."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from mirage_guard.detector.features.second_look import (
    Perceptron,
    Readout,
    ReadoutScore,
    pooled_row,
    token_rows,
)
from mirage_guard.detector.prompt.examples import examples
from mirage_guard.encoders.vlm_runner import GREY, VlmRunner
from mirage_guard.evaluation.progress import Progress
from mirage_guard.fitting.cross_validation import sample_weights
from mirage_guard.fitting.fit import ReadoutScores
from mirage_guard.fitting.samples import Sample
from training.corpus import touches
from training.perceptron import PerceptronTrainer

_EPOCHS = 4
"""More fit the corpus better, and unseen domains worse."""
_SUBJECT_EPOCHS = 12
_FOLDS = 4
# Held out together, to save fits. Data sets of the same kind of image share a group.
_DOMAIN_GROUPS = (
    {"vqa_rad", "slake", "vqa_med_2019", "stvqa", "scemqa"},
    {"chartqa", "multichartqa", "daquar", "foot_ulcers", "drive_fundus"},
    {"pathvqa", "mathvision", "mllm_bench", "sroie", "my_receipts"},
    {"commvqa", "covid_infographics", "drawn"},
)


class ReadoutTrainer:
    """Fits two perceptrons on pairs, each frame being one example, and one on sentences."""

    def __init__(
        self, real: Sequence[Sample], made_up: Sequence[Sample], vlm: VlmRunner, progress: Progress
    ) -> None:
        self._samples = samples = [*real, *made_up]
        frames = np.array([len(sample.states) for sample in samples])
        self._owners = np.repeat(np.arange(len(samples)), frames)
        states = [own for sample in samples for own in sample.states]
        related = [samples[owner].related for owner in self._owners]
        weights = (sample_weights(real, made_up) / frames.clip(1))[self._owners]
        self._trainers = [
            PerceptronTrainer([pooled_row(own.seen) for own in states], related, weights),
            PerceptronTrainer([token_rows(own) for own in states], related, weights),
        ]
        asked = {passage for sample in samples for passage in sample.subject.passages}
        self._subject, held_out = _fit_subject(vlm, asked)
        self._subject_scores = [held_out.score(pooled_row(own.unseen)) for own in states]
        self._models: tuple[list[list[nn.Module]], list[list[nn.Module]]] = [], []
        self.out_of_fold = self._cross_validate(progress)

    def readout(self, unseen_domain: str = "") -> Readout:
        """The ensemble of the folds' models, or the one model that never saw a domain.

        One model fitted on all the data would be more confident than the out-of-fold scores that
        set the thresholds, and would refuse more good pairs than they promise.
        """
        by_fold, by_domain = self._models
        groups = zip(_DOMAIN_GROUPS, by_domain, strict=True)
        members = [models for group, models in groups if unseen_domain in group] or by_fold
        whole, by_token = (
            trainer.export([own[n] for own in members]) for n, trainer in enumerate(self._trainers)
        )
        return Readout(whole, by_token, self._subject)

    def _cross_validate(self, progress: Progress) -> list[ReadoutScores]:
        """Scores without each sample's question, and without its whole domain."""
        asked = np.array([sample.question_fold % _FOLDS for sample in self._samples])
        shown = np.array([sample.fold % _FOLDS for sample in self._samples])
        # Without the images too, or an image would be known only from its negatives.
        by_fold = [((asked != fold) & (shown != fold), asked == fold) for fold in range(_FOLDS)]
        by_domain = [
            (
                np.array([not touches(sample.record, group) for sample in self._samples]),
                np.array([sample.record.domain in group for sample in self._samples]),
            )
            for group in _DOMAIN_GROUPS
        ]
        starts = np.cumsum([len(sample.states) for sample in self._samples])[:-1]
        views: list[ReadoutScores] = []
        for splits, fitted in zip((by_fold, by_domain), self._models, strict=True):
            scores = np.full((len(self._owners), len(self._trainers)), np.nan)
            for done, (train, test) in enumerate(splits, start=1):
                kept, chosen = train[self._owners], test[self._owners]
                fitted.append([trainer.fit(kept, _EPOCHS, seed=done) for trainer in self._trainers])
                for column, trainer in enumerate(self._trainers):
                    scores[chosen, column] = trainer.scores(fitted[-1][column], chosen)
                progress("Fitting read-outs", done, len(splits))
            rows = np.split(np.column_stack([scores, self._subject_scores]), starts)
            views.append([list(map(ReadoutScore._make, own)) for own in rows])
        return views


def _fit_subject(vlm: VlmRunner, unseen: set[str]) -> tuple[Perceptron, Perceptron]:
    """One perceptron from all the example sentences, and one from those not in `unseen`."""
    states = vlm.read_pairs([(GREY, example.text) for example in examples()])
    labels = [example.names_subject for example in examples()]
    trainer = PerceptronTrainer([*map(pooled_row, states)], labels, np.ones(len(labels)))
    shipped, held_out = (
        trainer.export([trainer.fit(np.array(kept), _SUBJECT_EPOCHS)])
        for kept in ([True] * len(labels), [example.text not in unseen for example in examples()])
    )
    return shipped, held_out
