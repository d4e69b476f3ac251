"""Linear layers in int8 on a CPU, about as exact as bfloat16 and up to twice as fast.

A transformer's activations have outliers, which leave too few of 256 levels for the rest. So each
input is smoothed: centred, scaled channel by channel, and rotated by a Hadamard matrix, which
spreads an outlier over its block of channels. The weights get the inverse.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, reduce

import torch
from torch import Tensor

from mirage_guard.data import DATA
from mirage_guard.encoders.heap import off_heap
from mirage_guard.encoders.linear import (
    FUSED,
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

_ZERO_POINT = 128
_LEVELS = 127
# Without VNNI, which every CPU with bfloat16 has, the sum of two products saturates at 16 bits.
_LEVELS_WITHOUT_VNNI = 90
_WEIGHTS_AT_ONCE = 768 * 384  # Whole matrices would leave the heap full of holes.
_FLOAT32 = Runtime(onednn=True)
# Within 0.0005 of the tanh form, which takes four times as long with AVX2.
_FUSED = FUSED | {"gelu_pytorch_tanh": FUSED["gelu"]}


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
        smooth, product = self._split(name, weight, bias, activation)
        return lambda x: product(smooth(x))

    def around_attention(self, name: str, qkv: Weights, out: Weights) -> tuple[Layer, Layer]:
        """Attention only averages a head's values, so they can be smoothed in their weights."""
        smooth, product = self._split(f"{name}.out", *out, None)
        (w_query, w_key, w_value), (b_query, _, b_value) = (part.chunk(3) for part in qkv)
        w_value = self._rotate(w_value.T * smooth.gain).T
        # The softmax cancels any offset of the keys. Centred ones lose less in bfloat16.
        b_key = -w_key @ self._inputs[f"{name}.qkv"][0].float()
        parts = (w_query, b_query), (w_key, b_key), (w_value, smooth(b_value))
        return self.linear(f"{name}.qkv", *joined(parts), None), product

    def attend(self, qkv: Tensor, causal: bool) -> Tensor:
        if causal or not self._has_bfloat16:
            return super().attend(qkv, causal)
        # Twice as fast as the fused op, which gains nothing from bfloat16 on a CPU.
        query, key, value = qkv.to(torch.bfloat16, memory_format=torch.contiguous_format)
        scores = query.mul_(query.shape[-1] ** -0.5) @ key.mT
        return torch.matmul(scores.softmax(dim=-1), value)

    def _split(
        self, name: str, weight: Tensor, bias: Tensor, activation: str | None
    ) -> tuple[_Smooth, _Product]:
        mean, scale = self._inputs[name].float()
        levels = _LEVELS if self._has_bfloat16 else _LEVELS_WITHOUT_VNNI
        codes, steps = _quantized(weight, lambda rows: self._rotate(rows * scale), levels)
        product = _Product(codes, steps, bias.addmv(weight, mean), activation)
        return _Smooth(1 / scale, -mean / scale, self._rotate), product


@dataclass(frozen=True)
class _Smooth:
    gain: Tensor
    shift: Tensor
    rotate: Layer

    def __call__(self, x: Tensor) -> Tensor:
        return self.rotate(torch.addcmul(self.shift, x, self.gain))


class _Product:
    """A linear layer of int8 weights, which rounds each token. It overwrites its inputs."""

    def __init__(self, codes: Tensor, steps: Tensor, bias: Tensor, activation: str | None) -> None:
        packed = torch.ops.onednn.qlinear_prepack(codes, None)
        self._weight = packed, steps, torch.zeros(len(steps), dtype=torch.int32)
        self._bias, self._activation = bias, activation
        # The offset cancels the inputs' zero point. With AVX2, oneDNN would redo that in each call.
        zero_row = torch.full((1, codes.shape[1]), _ZERO_POINT, dtype=torch.uint8)
        self._offset = -self._multiply(zero_row, 1.0, None, None)[0]

    def __call__(self, x: Tensor) -> Tensor:
        steps = _steps(x, _LEVELS)
        if self._activation:  # fusing it saves a slow pass, but allows only one step for all tokens
            step = steps.max()
            bias = torch.addcmul(self._bias, self._offset, step)
            return self._multiply(_round(x, step, _ZERO_POINT), float(step), bias, self._activation)
        product = self._multiply(_round(x, steps, _ZERO_POINT), 1.0, self._offset, None)
        return torch.addcmul(self._bias, product, steps, out=product)

    def _multiply(
        self, codes: Tensor, step: float, bias: Tensor | None, activation: str | None
    ) -> Tensor:
        output = 1.0, 0, torch.float32
        product: Tensor = torch.ops.onednn.qlinear_pointwise(
            codes, step, 0, *self._weight, bias, *output, *_FUSED[activation]
        )
        return product


def _quantized(weight: Tensor, smooth: Layer, levels: int) -> tuple[Tensor, Tensor]:
    """The smoothed weights in int8, and each row's step."""
    codes = off_heap(weight.shape, torch.uint8)
    steps = weight.new_empty(len(weight), 1)
    size = _WEIGHTS_AT_ONCE // weight.shape[1]
    for rows in (slice(start, start + size) for start in range(0, len(weight), size)):
        smoothed = smooth(weight[rows])
        steps[rows] = _steps(smoothed, levels)
        codes[rows] = _round(smoothed, steps[rows], 0)
    return codes.view(torch.int8), steps.flatten()


def _rotation(block: int) -> Layer:
    pair = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
    hadamard = reduce(torch.kron, [pair] * (block.bit_length() - 1)) / block**0.5
    multiply = linear(hadamard, None, _FLOAT32)
    return lambda x: multiply(x.reshape(-1, block)).view(x.shape)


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
    if not runtime.onednn:
        return False
    x, weight, bias = sample_layer()

    def run(kernels: Kernels) -> Tensor:
        expand = kernels.linear("sample", weight, bias, "gelu_pytorch_tanh")
        return kernels.linear("sample", weight, bias, None)(expand(x))

    quantized = Int8Kernels(runtime, {"sample": torch.stack([bias, bias.exp()])})
    return agrees("int8", lambda: run(quantized), run(Kernels(Runtime())), 0.04)
