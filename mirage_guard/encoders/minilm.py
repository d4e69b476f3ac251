"""Multilingual MiniLM: a small BERT that reads text alone, tuned by low-rank updates (LoRA)."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from torch.nn import functional

from mirage_guard.encoders.checkpoint import Checkpoint
from mirage_guard.encoders.linear import Layer, joined, linear
from mirage_guard.encoders.runtime import Runtime

type MakeLinear = Callable[[str, torch.Tensor, torch.Tensor, str | None], Layer]
"""Builds a linear layer from its name, weight, bias and activation. Training passes its own."""

# oneDNN compiles a kernel for each new length, so lengths are rounded up to a few.
_LENGTH_STEP = 8


class MiniLm:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime, make_linear: MakeLinear) -> None:
        self._checkpoint, self._runtime = checkpoint, runtime
        self._positions = (
            checkpoint["embeddings.position_embeddings.weight"]
            + checkpoint["embeddings.token_type_embeddings.weight"][0]
        )
        self._norm = _norm(checkpoint, "embeddings", runtime)
        self._blocks = [
            _Block(checkpoint, f"encoder.layer.{number}", runtime, make_linear)
            for number in range(checkpoint.config["num_hidden_layers"])
        ]

    def embed(self, rows: Sequence[list[int]]) -> torch.Tensor:
        """The mean and the maximum of each row's last states, as (rows, 2 * width) in float32."""
        lengths = torch.tensor([len(row) for row in rows])[:, None]
        length = -(-int(lengths.max()) // _LENGTH_STEP) * _LENGTH_STEP
        ids = torch.tensor([row + [0] * (length - len(row)) for row in rows])
        present = torch.arange(length) < lengths
        words = self._checkpoint.rows("embeddings.word_embeddings.weight", ids)
        tokens = self._norm(self._runtime.place(words + self._positions[:length]))
        for block in self._blocks:
            tokens = block(tokens, present[:, None, None])
        tokens, padding = tokens.float(), ~present[..., None]
        mean = tokens.masked_fill(padding, 0).sum(dim=1) / lengths
        return torch.cat([mean, tokens.masked_fill(padding, -torch.inf).amax(dim=1)], dim=1)


class MiniLmClassifier:
    """`tuned` holds each tuned layer's `down` and `up` matrices, and the linear `head`."""

    def __init__(
        self, checkpoint: Checkpoint, tuned: Mapping[str, torch.Tensor], runtime: Runtime
    ) -> None:
        def merged(
            name: str, weight: torch.Tensor, bias: torch.Tensor, activation: str | None
        ) -> Layer:
            if f"{name}.up" in tuned:
                weight = weight + tuned[f"{name}.up"].float() @ tuned[f"{name}.down"].float()
            return linear(weight, bias, runtime, activation)

        self._encoder = MiniLm(checkpoint, runtime, merged)
        self._head = tuned["head.weight"].float(), tuned["head.bias"].float()

    def probabilities(self, rows: list[list[int]]) -> list[list[float]]:
        """For each row of token ids, the probability of each label."""
        return functional.linear(self._encoder.embed(rows), *self._head).sigmoid().tolist()


class _Block:
    def __init__(
        self, checkpoint: Checkpoint, name: str, runtime: Runtime, make_linear: MakeLinear
    ) -> None:
        def dense(part: str, activation: str | None = None) -> Layer:
            weights = checkpoint.layer(f"{name}.{part}.dense")
            return make_linear(f"{name}.{part}", *weights, activation)

        parts = [checkpoint.layer(f"{name}.attention.self.{p}") for p in ("query", "key", "value")]
        self.heads = checkpoint.config["num_attention_heads"]
        self.qkv = make_linear(f"{name}.attention.self", *joined(parts), None)
        self.out = dense("attention.output")
        self.norm1 = _norm(checkpoint, f"{name}.attention.output", runtime)
        self.expand = dense("intermediate", "gelu")
        self.contract = dense("output")
        self.norm2 = _norm(checkpoint, f"{name}.output", runtime)

    def __call__(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        qkv = self.qkv(tokens).unflatten(-1, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, mask)
        tokens = self.norm1(tokens + self.out(mixed.transpose(1, 2).flatten(2)))
        return self.norm2(tokens + self.contract(self.expand(tokens)))


def _norm(checkpoint: Checkpoint, name: str, runtime: Runtime) -> Layer:
    weight, bias = map(runtime.place, checkpoint.layer(f"{name}.LayerNorm"))
    eps = checkpoint.config["layer_norm_eps"]
    return partial(
        functional.layer_norm, normalized_shape=weight.shape, weight=weight, bias=bias, eps=eps
    )
