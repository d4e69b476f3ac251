"""Fit the second look's perceptrons in torch, and export them for numpy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from mirage_guard.detector.features.second_look import Perceptron
from mirage_guard.detector.vectors import Array

_UNITS = 64
_BATCH = 128
_LEARNING_RATE = 1e-3
_WEIGHT_DECAY = 0.1
_INPUT_DROPOUT = 0.35


class PerceptronTrainer:
    """Each example is one row or several, which are pooled as `Readout` pools tokens."""

    def __init__(self, examples: list[Array], labels: Sequence[bool], weights: Array) -> None:
        sample = torch.tensor(np.concatenate(examples[::10])).float()
        self._scale, self._mean = torch.std_mean(sample, dim=0)
        self._rows = [((torch.tensor(e) - self._mean) / self._scale).half() for e in examples]
        self._labels = torch.tensor(labels, dtype=torch.float32)
        self._weights = torch.tensor(weights / weights.mean(), dtype=torch.float32)
        # Drawn once: a new dropout mask for each batch would take longer than the step.
        shape = _BATCH * max(map(len, examples)) + 1024, len(self._mean)
        draws = torch.rand(shape, generator=torch.Generator().manual_seed(0))
        self._masks = (draws > _INPUT_DROPOUT) / (1 - _INPUT_DROPOUT)

    def fit(self, kept: NDArray[np.bool_], epochs: int, seed: int = 0) -> nn.Module:
        torch.manual_seed(seed)
        indexes = torch.nonzero(torch.tensor(kept) & (self._weights > 0))[:, 0]
        shuffles = [indexes[torch.randperm(len(indexes))] for _ in range(epochs)]
        batches = [batch for shuffled in shuffles for batch in shuffled.split(_BATCH)]
        model = nn.Sequential(nn.Linear(len(self._mean), _UNITS), nn.ReLU(), nn.Linear(_UNITS, 2))
        optimiser = torch.optim.AdamW(model.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimiser, _LEARNING_RATE, len(batches), pct_start=0.15, anneal_strategy="linear"
        )
        for batch in batches:
            loss = nn.functional.binary_cross_entropy_with_logits(
                self._score(model, batch), self._labels[batch], self._weights[batch]
            )
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
            schedule.step()
        return model.eval().requires_grad_(False)

    def scores(self, model: nn.Module, chosen: NDArray[np.bool_]) -> Array:
        batches = torch.tensor(np.flatnonzero(chosen)).split(_BATCH)
        return torch.cat([self._score(model, batch) for batch in batches]).numpy()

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

    def _score(self, model: nn.Module, batch: torch.Tensor) -> torch.Tensor:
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
