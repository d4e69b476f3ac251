"""The transformer stack that CLIP's and SigLIP's towers have in common, for inference only."""

from collections.abc import Mapping
from functools import partial
from itertools import chain, count, takewhile
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from mirage_guard.encoders.base import Array
from mirage_guard.encoders.checkpoint import Checkpoint
from mirage_guard.encoders.linear import Kernels, Layer, linear
from mirage_guard.encoders.tensors import mean_word

_ALL = slice(None)


class Tower:
    """The `text_model` or `vision_model` of a checkpoint, with the family's config `defaults`."""

    def __init__(
        self, checkpoint: Checkpoint, side: str, defaults: Mapping[str, Any], kernels: Kernels
    ) -> None:
        self.checkpoint, self.kernels, self.prefix = checkpoint, kernels, f"{side}_model"
        self.runtime = kernels.runtime
        config = {**defaults, **checkpoint.config.get(f"{side}_config", {})}
        self.heads: int = config["num_attention_heads"]
        self.eps: float = config["layer_norm_eps"]
        self.activation: str = config["hidden_act"]
        self.positions = self.runtime.place(self.tensor("embeddings.position_embedding.weight"))
        names = (f"encoder.layers.{number}" for number in count())
        present = takewhile(lambda name: f"{self.prefix}.{name}.mlp.fc1.bias" in checkpoint, names)
        self.blocks = [_Block(self, name) for name in present]

    def tensor(self, name: str) -> torch.Tensor:
        return self.checkpoint[f"{self.prefix}.{name}"]

    def weights(self, name: str) -> tuple[torch.Tensor, torch.Tensor]:
        return self.checkpoint.layer(f"{self.prefix}.{name}")

    def linear(self, name: str, activation: str | None = None) -> Layer:
        return self.linear_of(name, *self.weights(name), activation)

    def linear_of(
        self, name: str, weight: torch.Tensor, bias: torch.Tensor, activation: str | None = None
    ) -> Layer:
        return self.kernels.linear(f"{self.prefix}.{name}", weight, bias, activation)

    def norm(self, name: str) -> Layer:
        weight, bias = map(self.runtime.place, self.weights(name))
        shape = weight.shape
        return partial(
            functional.layer_norm, normalized_shape=shape, weight=weight, bias=bias, eps=self.eps
        )

    def patch_embedding(self, bias: torch.Tensor | None) -> tuple[Layer, int]:
        """The layer that turns pixels into tokens, and the side of the image that it takes."""
        kernel = self.tensor("embeddings.patch_embedding.weight")
        patch, grid = kernel.shape[-1], int(len(self.positions) ** 0.5)
        project = linear(kernel.flatten(1), bias, self.runtime)

        def embed(pixels: torch.Tensor) -> torch.Tensor:
            squares = pixels.unfold(2, patch, patch).unfold(3, patch, patch)
            return project(squares.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2))

        size = self.checkpoint.config.get("vision_config", {}).get("image_size", grid * patch)
        return embed, size

    def embed_tokens(self, rows: list[list[int]], length: int, pad: int) -> torch.Tensor:
        ids = torch.tensor([row + [pad] * (length - len(row)) for row in rows])
        return self.runtime.place(self._vectors(ids)) + self.positions[:length]

    def mean_words(self, rows: list[list[int]]) -> Array:
        vectors = self._vectors(torch.tensor([*chain(*rows)])).split([*map(len, rows)])
        return np.stack([mean_word(own[:-1]) for own in vectors])  # all have the same end token

    def _vectors(self, ids: torch.Tensor) -> torch.Tensor:
        return self.checkpoint.rows(f"{self.prefix}.embeddings.token_embedding.weight", ids)

    def every_layer(self, tokens: torch.Tensor) -> torch.Tensor:
        """Each block's output, as (batch, layers, tokens, width)."""
        return torch.stack([tokens := block(tokens) for block in self.blocks], dim=1)

    def last_layer(
        self, tokens: torch.Tensor, *, causal: bool = False, wanted: slice = _ALL
    ) -> torch.Tensor:
        """The last block's output, at the `wanted` positions."""
        for block in self.blocks[:-1]:
            tokens = block(tokens, causal)
        return self.blocks[-1](tokens, causal, wanted)


class _Block:
    def __init__(self, tower: Tower, name: str) -> None:
        projections = [tower.weights(f"{name}.self_attn.{part}_proj") for part in "qkv"]
        self.heads, self.attend = tower.heads, tower.kernels.attend
        self.norm1 = tower.norm(f"{name}.layer_norm1")
        self.qkv, self.out = tower.kernels.around_attention(
            f"{tower.prefix}.{name}.self_attn",
            qkv=projections,
            out=tower.weights(f"{name}.self_attn.out_proj"),
        )
        self.norm2 = tower.norm(f"{name}.layer_norm2")
        self.expand = tower.linear(f"{name}.mlp.fc1", tower.activation)
        self.contract = tower.linear(f"{name}.mlp.fc2")

    def __call__(
        self, tokens: torch.Tensor, causal: bool = False, wanted: slice = _ALL
    ) -> torch.Tensor:
        qkv = self.qkv(self.norm1(tokens)).unflatten(-1, (3, self.heads, -1))
        mixed = self.attend(qkv.permute(2, 0, 3, 1, 4), causal).transpose(1, 2)[:, wanted]
        mixed = mixed.to(tokens.dtype, memory_format=torch.contiguous_format).flatten(2)
        tokens = self.out(mixed).add_(tokens[:, wanted])
        return self.contract(self.expand(self.norm2(tokens))).add_(tokens)
