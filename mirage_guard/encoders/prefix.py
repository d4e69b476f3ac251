"""Prefix caching: tokens that start many sequences pass through a language model only once."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

ATTENTION = "after_prefix"
"""Attention that takes a `prefix`. The arguments of transformers' own cache differ by version."""


class Prefix:
    """Each layer's keys and values. The first pass fills it, and later ones read it.

    It leaves out the first token, which every pass needs in its first place, as the attention sink.
    """

    def __init__(self) -> None:
        self._layers: list[tuple[Tensor, Tensor]] = []

    def __len__(self) -> int:
        return self._layers[0][0].shape[2] if self._layers else 0

    def before(self, key: Tensor, value: Tensor, layer: int) -> tuple[Tensor, Tensor]:
        """Each is (1, heads, tokens, width)."""
        if layer == len(self._layers):
            self._layers.append((key[:, :, 1:].clone(), value[:, :, 1:].clone()))
            return key, value
        known_key, known_value = self._layers[layer]
        return torch.cat([known_key, key], dim=2), torch.cat([known_value, value], dim=2)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, **more: Any
) -> Any:
    if (prefix := more.pop("prefix")) is not None:
        key, value = prefix.before(key, value, module.layer_idx)
    return ALL_ATTENTION_FUNCTIONS["sdpa"](module, query, key, value, mask, **more)


AttentionInterface.register(ATTENTION, _attend)
