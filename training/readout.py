"""Fit the second look's read-out on cached states, and score every sample out of fold."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from mirage_guard.detector.features.second_look import (
    Perceptron,
    Readout,
    ReadoutScore,
    pooled_row,
    token_rows,
)
from mirage_guard.detector.vectors import Array
from mirage_guard.evaluation.progress import Progress
from mirage_guard.fitting.cross_validation import sample_weights
from mirage_guard.fitting.fit import ReadoutScores
from mirage_guard.fitting.samples import Sample
from training.corpus import touches

_UNITS = 64
_EPOCHS = 4
"""More fit the corpus better, and unseen domains worse."""
_BATCH = 128
_LEARNING_RATE = 1e-3
_WEIGHT_DECAY = 0.1
_INPUT_DROPOUT = 0.35
_FOLDS = 4
# Held out together, to save fits. Data sets of the same kind of image share a group.
_DOMAIN_GROUPS = (
    {"vqa_rad", "slake", "vqa_med_2019", "stvqa", "scemqa"},
    {"chartqa", "multichartqa", "daquar", "foot_ulcers", "drive_fundus"},
    {"pathvqa", "mathvision", "mllm_bench", "sroie", "my_receipts"},
    {"commvqa", "covid_infographics", "drawn"},
)


class ReadoutTrainer:
    """Fits both perceptrons, each frame being one example."""

    def __init__(
        self, real: Sequence[Sample], made_up: Sequence[Sample], progress: Progress
    ) -> None:
        self._samples = samples = [*real, *made_up]
        frames = np.array([len(sample.states) for sample in samples])
        self._owners = np.repeat(np.arange(len(samples)), frames)
        states = [own for sample in samples for own in sample.states]
        self._inputs = [_Inputs([*map(rows, states)]) for rows in (pooled_row, token_rows)]
        self._related = torch.tensor([float(samples[owner].related) for owner in self._owners])
        weights = (sample_weights(real, made_up) / frames.clip(1))[self._owners]
        self._weights = torch.tensor(weights / weights.mean(), dtype=torch.float32)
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
        return Readout(
            *(inputs.export([own[n] for own in members]) for n, inputs in enumerate(self._inputs))
        )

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
            scores = np.full((len(self._owners), len(self._inputs)), np.nan)
            for done, (train, test) in enumerate(splits, start=1):
                chosen = torch.tensor(np.flatnonzero(test[self._owners]))
                fitted.append([self._fit(inputs, train, seed=done) for inputs in self._inputs])
                for column, (inputs, model) in enumerate(
                    zip(self._inputs, fitted[-1], strict=True)
                ):
                    parts = [inputs.score(model, batch) for batch in chosen.split(_BATCH)]
                    scores[chosen, column] = torch.cat(parts)
                progress("Fitting read-outs", done, len(splits))
            views.append([list(map(ReadoutScore._make, own)) for own in np.split(scores, starts)])
        return views

    def _fit(self, inputs: _Inputs, kept: NDArray[np.bool_], seed: int) -> nn.Module:
        torch.manual_seed(seed)
        indexes = torch.nonzero(torch.tensor(kept[self._owners]) & (self._weights > 0))[:, 0]
        shuffles = [indexes[torch.randperm(len(indexes))] for _ in range(_EPOCHS)]
        batches = [batch for shuffled in shuffles for batch in shuffled.split(_BATCH)]
        model = nn.Sequential(nn.Linear(inputs.width, _UNITS), nn.ReLU(), nn.Linear(_UNITS, 2))
        optimiser = torch.optim.AdamW(model.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, _LEARNING_RATE, len(batches), pct_start=0.15, anneal_strategy="linear"
        )
        for batch in batches:
            loss = nn.functional.binary_cross_entropy_with_logits(
                inputs.score(model, batch), self._related[batch], self._weights[batch]
            )
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
            schedule.step()
        return model.eval().requires_grad_(False)


class _Inputs:
    """Standardised rows, one or several an example, which are scored as `Readout` scores tokens."""

    def __init__(self, examples: list[Array]) -> None:
        sample = torch.tensor(np.concatenate(examples[::10])).float()
        self._scale, self._mean = torch.std_mean(sample, dim=0)
        self._rows = [((torch.tensor(e) - self._mean) / self._scale).half() for e in examples]
        self.width = len(self._mean)
        # Drawn once: a new dropout mask for each batch would take longer than the step.
        longest = _BATCH * max(map(len, examples))
        draws = torch.rand(longest + 1024, self.width, generator=torch.Generator().manual_seed(0))
        self._masks = (draws > _INPUT_DROPOUT) / (1 - _INPUT_DROPOUT)

    def score(self, model: nn.Module, batch: torch.Tensor) -> torch.Tensor:
        examples = [self._rows[index] for index in batch.tolist()]
        rows, lengths = torch.cat(examples).float(), torch.tensor([len(own) for own in examples])
        if model.training:
            rows *= self._masks[int(torch.randint(1024, ())) :][: len(rows)]
        outputs = model(rows)
        present = torch.arange(int(lengths.max())) < lengths[:, None]
        grid = outputs.new_zeros(*present.shape, 2).index_put((present,), outputs)
        attention = grid[..., 1].masked_fill(~present, -torch.inf).softmax(dim=1)
        scores: torch.Tensor = (attention * grid[..., 0]).sum(dim=1)
        return scores

    def export(self, members: Sequence[nn.Module]) -> Perceptron:
        """The members side by side, as one wider perceptron."""
        hidden, hidden_bias, weights, bias = zip(*(m.parameters() for m in members), strict=True)
        block_diagonal: Any = torch.block_diag
        joined = (
            torch.cat(hidden),
            torch.cat(hidden_bias),
            block_diagonal(*weights),
            torch.cat(bias),
        )
        return Perceptron(*(part.numpy() for part in (self._mean, self._scale, *joined)))
