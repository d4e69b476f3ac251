"""Linear layers in int8 on a CPU, about as exact as bfloat16 and up to twice as fast.

A transformer's activations have outliers, which leave too few of 256 levels for the rest. So each
input is smoothed: centred, scaled channel by channel, and rotated by a Hadamard matrix, which
spreads an outlier over its block of channels. The weights get the inverse.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, reduce

import torch
from torch import Tensor

from mirage_guard.encoders.linear import (
    FUSED,
    Kernels,
    Layer,
    Weights,
    agrees,
    linear,
    sample_layer,
)
from mirage_guard.encoders.runtime import Runtime

_BLOCK = 64
_ZERO_POINT = 128
_LEVELS = 127
# Without VNNI, which every CPU with bfloat16 has, the sum of two products saturates at 16 bits.
_LEVELS_WITHOUT_VNNI = 90
_WEIGHTS_AT_ONCE = 768 * 384  # Whole matrices would leave the heap full of holes.
_FLOAT32 = Runtime(onednn=True)


class Int8Kernels(Kernels):
    """`inputs` holds, by layer, each input channel's mean and scale. Other layers stay in float.

    Attention heads must be `_BLOCK` wide.
    """

    def __init__(self, runtime: Runtime, inputs: Mapping[str, Tensor]) -> None:
        # What passes between the layers stays in float32, so that only the products are rounded.
        super().__init__(replace(runtime, dtype=torch.float32))
        self._inputs, self._has_bfloat16 = inputs, runtime.dtype == torch.bfloat16

    def linear(self, name: str, weight: Tensor, bias: Tensor, activation: str | None) -> Layer:
        if name not in self._inputs:
            return super().linear(name, weight, bias, activation)
        smooth, product = self._split(name, weight, bias, activation)
        return lambda x: product(smooth(x))

    def around_attention(self, name: str, qkv: Weights, out: Weights) -> tuple[Layer, Layer]:
        """Attention only averages a head's values, so they can be smoothed in their weights."""
        smooth, product = self._split(f"{name}.out", *out, None)
        (w_query, w_key, w_value), (b_query, _, b_value) = (part.chunk(3) for part in qkv)
        weight = torch.cat([w_query, w_key, _rotate(w_value.T * smooth.gain).T])
        # The softmax cancels any offset of the keys. Centred ones lose less in bfloat16.
        b_key = -w_key @ self._inputs[f"{name}.qkv"][0].float()
        bias = torch.cat([b_query, b_key, smooth(b_value)])
        return self.linear(f"{name}.qkv", weight, bias, None), product

    def attend(self, qkv: Tensor, causal: bool) -> Tensor:
        if causal or not self._has_bfloat16:
            return super().attend(qkv, causal)
        # Twice as fast as the fused op, which gains nothing from bfloat16 on a CPU.
        query, key, value = qkv.to(torch.bfloat16, memory_format=torch.contiguous_format)
        scores = query.mul_(_BLOCK**-0.5) @ key.mT
        return torch.matmul(scores.softmax(dim=-1), value)

    def _split(
        self, name: str, weight: Tensor, bias: Tensor, activation: str | None
    ) -> tuple[_Smooth, _Product]:
        mean, scale = self._inputs[name].float()
        levels = _LEVELS if self._has_bfloat16 else _LEVELS_WITHOUT_VNNI
        product = _Product(weight, scale, bias.addmv(weight, mean), levels, activation)
        return _Smooth(1 / scale, -mean / scale), product


@dataclass(frozen=True)
class _Smooth:
    gain: Tensor
    shift: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return _rotate(torch.addcmul(self.shift, x, self.gain))


class _Product:
    """A linear layer that rounds each row of weights, and each token. It overwrites its inputs."""

    def __init__(
        self, weight: Tensor, scale: Tensor, bias: Tensor, levels: int, activation: str | None
    ) -> None:
        codes, steps = torch.empty_like(weight, dtype=torch.uint8), weight.new_empty(len(weight), 1)
        size = _WEIGHTS_AT_ONCE // len(scale)
        for rows in (slice(start, start + size) for start in range(0, len(weight), size)):
            rotated = _rotate(weight[rows] * scale)
            steps[rows] = _steps(rotated, levels)
            codes[rows] = _round(rotated, steps[rows], 0)
        packed = torch.ops.onednn.qlinear_prepack(codes.view(torch.int8), None)
        self._weight = packed, steps.flatten(), torch.zeros(len(steps), dtype=torch.int32)
        self._bias, self._activation = bias, activation

    def __call__(self, x: Tensor) -> Tensor:
        steps = _steps(x, _LEVELS)
        if self._activation:  # fusing it saves a slow pass, but allows only one step for all tokens
            step = steps.max()
            return self._multiply(_round(x, step, _ZERO_POINT), float(step), self._bias)
        product = self._multiply(_round(x, steps, _ZERO_POINT), 1.0, None)
        return torch.addcmul(self._bias, product, steps, out=product)

    def _multiply(self, codes: Tensor, step: float, bias: Tensor | None) -> Tensor:
        output = 1.0, 0, torch.float32
        product: Tensor = torch.ops.onednn.qlinear_pointwise(
            codes, step, _ZERO_POINT, *self._weight, bias, *output, *FUSED[self._activation]
        )
        return product


def _rotate(x: Tensor) -> Tensor:
    return _hadamard()(x.reshape(-1, _BLOCK)).view(x.shape)


@cache
def _hadamard() -> Layer:
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
    matrix = reduce(torch.kron, [pair] * (_BLOCK.bit_length() - 1)) / _BLOCK**0.5
    return linear(matrix, None, _FLOAT32)


def _steps(x: Tensor, levels: int) -> Tensor:
    """For each row, the step at which its largest value is `levels` steps from zero."""
    peaks = torch.maximum(x.amax(dim=-1, keepdim=True), x.amin(dim=-1, keepdim=True).neg_())
    return peaks.clamp_min_(1e-12).div_(levels)


def _round(x: Tensor, steps: Tensor, zero_point: int) -> Tensor:
    """`round(x / steps) + zero_point` as bytes. It overwrites `x`.

    torch casts floats to bytes slowly. But a float32 near 1.5 * 2**23 has no fraction, so adding
    that number rounds, and leaves the result in the lowest byte.
    """
    offset = x.new_full(x.shape[-1:], 1.5 * 2**23 + zero_point)  # a scalar is not vectorised
    torch.addcmul(offset, x, steps.reciprocal(), out=x)
    return x.view(torch.int32).to(torch.uint8)


@cache
def int8_works(runtime: Runtime) -> bool:
    x, weight, bias = sample_layer()

    def run(kernels: Kernels) -> Tensor:
        expand = kernels.linear("sample", weight, bias, "gelu_pytorch_tanh")
        return kernels.linear("sample", weight, bias, None)(expand(x))

    quantized = Int8Kernels(runtime, {"sample": torch.stack([bias, bias.exp()])})
    return agrees("int8", lambda: run(quantized), run(Kernels(Runtime())), 0.04)
