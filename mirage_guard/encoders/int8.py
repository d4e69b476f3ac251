"""Linear layers in int8 on a CPU, about as exact as bfloat16 and up to twice as fast.

A transformer's activations have outliers, which leave too few of 256 levels for the rest. So each
input is smoothed: centred, scaled channel by channel, and rotated by a Hadamard matrix, which
spreads an outlier over its block of channels. The weights get the inverse.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce

import torch
from torch import Tensor

from mirage_guard.data import DATA
from mirage_guard.encoders.int8_products import product
from mirage_guard.encoders.linear import (
    Kernels,
    Layer,
    Weights,
    agrees,
    joined,
    linear,
    sample_layer,
)
from mirage_guard.encoders.runtime import Runtime

FITTED = DATA / "int8.safetensors"
"""What `training.int8` fitted for the two default models."""

_FLOAT32 = Runtime(onednn=True)


class Int8Kernels(Kernels):
    """`inputs` holds, by layer, each input channel's mean and scale. Other layers stay in float.

    A larger `block` spreads outliers further, and costs more. It must divide a head's width.
    """

    def __init__(self, runtime: Runtime, inputs: Mapping[str, Tensor], block: int = 64) -> None:
        # What passes between the layers stays in float32, so that only the products are rounded.
        super().__init__(replace(runtime, dtype=torch.float32))
        self._inputs, self._has_bfloat16 = inputs, runtime.dtype == torch.bfloat16
        self._rotate = _rotation(block)

    def linear(self, name: str, weight: Tensor, bias: Tensor, activation: str | None) -> Layer:
        if name not in self._inputs:
            return super().linear(name, weight, bias, activation)
        smooth, multiply = self._split(name, weight, bias, activation)
        return lambda x: multiply(smooth(x))

    def around_attention(
        self, name: str, qkv: Sequence[Weights], out: Weights
    ) -> tuple[Layer, Layer]:
        """Attention only averages a head's values, so they can be smoothed in their weights."""
        smooth, multiply = self._split(f"{name}.out", *out, None)
        query, (w_key, _), (w_value, b_value) = qkv
        w_value = self._rotate(w_value.T * smooth.gain).T
        # The softmax cancels any offset of the keys. Centred ones lose less in bfloat16.
        b_key = -w_key @ self._inputs[f"{name}.qkv"][0].float()
        parts = query, (w_key, b_key), (w_value, smooth(b_value))
        return self.linear(f"{name}.qkv", *joined(parts), None), multiply

    def attend(self, qkv: Tensor, causal: bool) -> Tensor:
        if causal or not self._has_bfloat16:
            return super().attend(qkv, causal)
        # Twice as fast as the fused op, which gains nothing from bfloat16 on a CPU.
        query, key, value = qkv.to(torch.bfloat16, memory_format=torch.contiguous_format)
        scores = query.mul_(query.shape[-1] ** -0.5) @ key.mT
        return torch.matmul(scores.softmax(dim=-1), value)

    def _split(
        self, name: str, weight: Tensor, bias: Tensor, activation: str | None
    ) -> tuple[_Smooth, Layer]:
        mean, scale = self._inputs[name].float()
        bias = bias.addmv(weight, mean)
        multiply = product(weight, lambda rows: self._rotate(rows * scale), bias, activation)
        return _Smooth(1 / scale, -mean / scale, self._rotate), multiply


@dataclass(frozen=True)
class _Smooth:
    gain: Tensor
    shift: Tensor
    rotate: Layer

    def __call__(self, x: Tensor) -> Tensor:
        return self.rotate(torch.addcmul(self.shift, x, self.gain))


def _rotation(block: int) -> Layer:
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
    hadamard = reduce(torch.kron, [pair] * (block.bit_length() - 1)) / block**0.5
    multiply = linear(hadamard, None, _FLOAT32)
    return lambda x: multiply(x.reshape(-1, block)).view(x.shape)


@cache
def int8_works(runtime: Runtime) -> bool:
    if not runtime.onednn:
        return False
    x, weight, bias = sample_layer()

    def run(kernels: Kernels) -> Tensor:
        expand = kernels.linear("sample", weight, bias, "gelu_pytorch_tanh")
        return kernels.linear("sample", weight, bias, None)(expand(x))

    quantized = Int8Kernels(runtime, {"sample": torch.stack([bias, bias.exp()])})
    return agrees("int8", lambda: run(quantized), run(Kernels(Runtime())), 0.04)
