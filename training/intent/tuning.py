"""LoRA fine-tuning of MiniLM's upper layers, with one sigmoid output for each flag."""

import random
from collections.abc import Sequence

import torch
from rich.progress import track
from torch.nn import functional

from mirage_guard.encoders.checkpoint import Checkpoint
from mirage_guard.encoders.linear import ACTIVATIONS, Layer, linear
from mirage_guard.encoders.minilm import MiniLm
from mirage_guard.encoders.runtime import Runtime

_RANK = 16
_FIRST_TUNED_LAYER = 3
_LEARNING_RATE = 2e-3
_WARM_UP = 0.06
_BATCH_TOKENS = 1024
_LABEL_SMOOTHING = 0.01


def tune(
    checkpoint: Checkpoint, runtime: Runtime, rows: Sequence[list[int]], targets: torch.Tensor
) -> dict[str, torch.Tensor]:
    """One pass over `rows` of token ids. `targets` is (rows, flags), with NaN for unknown."""
    torch.manual_seed(0)
    tuned = {
        "head.weight": torch.zeros(targets.shape[1], 2 * checkpoint.config["hidden_size"]),
        "head.bias": torch.zeros(targets.shape[1]),
    }

    def lora(name: str, weight: torch.Tensor, bias: torch.Tensor, activation: str | None) -> Layer:
        if int(name.split(".")[2]) < _FIRST_TUNED_LAYER:
            return linear(weight, bias, runtime, activation)
        outputs, inputs = weight.shape
        down = tuned[f"{name}.down"] = torch.randn(_RANK, inputs) / inputs**0.5
        up = tuned[f"{name}.up"] = torch.zeros(outputs, _RANK)
        weight, bias = runtime.place(weight), runtime.place(bias)

        def layer(x: torch.Tensor) -> torch.Tensor:
            update = functional.linear(functional.linear(x, down.to(x.dtype)), up.to(x.dtype))
            return ACTIVATIONS[activation](functional.linear(x, weight, bias) + update)

        return layer

    encoder, batches = MiniLm(checkpoint, runtime, lora), _batches(rows)
    parameters = [tensor.requires_grad_() for tensor in tuned.values()]
    optimizer = torch.optim.AdamW(parameters, _LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / len(batches) / _WARM_UP, 1 - step / len(batches))
    )
    for batch in track(batches, "Tuning"):
        pooled = functional.dropout(encoder.embed([rows[index] for index in batch]), 0.1)
        logits = functional.linear(pooled, tuned["head.weight"], tuned["head.bias"])
        known = ~targets[batch].isnan()
        smoothed = targets[batch][known].clamp(_LABEL_SMOOTHING, 1 - _LABEL_SMOOTHING)
        functional.binary_cross_entropy_with_logits(logits[known], smoothed).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return {name: tensor.detach().half() for name, tensor in tuned.items()}


def _batches(rows: Sequence[list[int]]) -> list[list[int]]:
    """Indices of rows of like length, so that little is spent on padding. In random order."""
    batches: list[list[int]] = [[]]
    for index in sorted(range(len(rows)), key=lambda index: -(-len(rows[index]) // 8)):
        if len(batches[-1]) * (len(rows[index]) + 8) > _BATCH_TOKENS:
            batches.append([])
        batches[-1].append(index)
    random.Random(0).shuffle(batches)
    return batches
