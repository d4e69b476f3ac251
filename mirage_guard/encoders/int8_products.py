"""Matrix products of int8 weights and float32 inputs, on oneDNN's fastest kernel for the CPU."""

from functools import cache

import torch
from torch import Tensor

from mirage_guard.encoders.heap import off_heap
from mirage_guard.encoders.linear import ACTIVATIONS, FUSED, Layer

_ZERO_POINT = 128
_LEVELS = 127
_WEIGHTS_AT_ONCE = 768 * 384  # Whole matrices would leave the heap full of holes.
_FLOAT32_OUTPUT = 1.0, 0, torch.float32
_POINTWISE = [1, 1], [0, 0], [1, 1], 1
"""A convolution's stride, padding, dilation and groups."""


def product(weight: Tensor, smooth: Layer, bias: Tensor, activation: str | None) -> Layer:
    """A linear layer of `smooth(weight)`, which rounds each token. It overwrites its inputs."""
    if activation == "gelu_pytorch_tanh":
        activation = "gelu"  # within 0.0005, and four times as fast with AVX2
    kind = _Matmul if _has_vnni() else _Convolution
    return kind(*_quantized(weight, smooth, kind.levels), bias, activation)


class _Product:
    levels: int
    """Of a weight, on each side of zero."""

    def __init__(self, codes: Tensor, steps: Tensor, bias: Tensor, activation: str | None) -> None:
        self._weight = self._pack(codes), steps, torch.zeros(len(steps), dtype=torch.int32)
        self._bias, self._activation = bias, activation
        # The offset cancels the inputs' zero point, which oneDNN might redo in each call.
        zero_row = torch.full((1, codes.shape[1]), _ZERO_POINT, dtype=torch.uint8)
        self._offset = -self.multiply(zero_row, None)[0]

    def __call__(self, x: Tensor) -> Tensor:
        steps = _steps(x, _LEVELS)
        output = self.multiply(_round(x, steps, _ZERO_POINT), self._offset)
        return ACTIVATIONS[self._activation](torch.addcmul(self._bias, output, steps, out=output))

    def multiply(self, codes: Tensor, bias: Tensor | None) -> Tensor:
        raise NotImplementedError

    def _pack(self, codes: Tensor) -> object:
        raise NotImplementedError


class _Matmul(_Product):
    levels = _LEVELS

    def __call__(self, x: Tensor) -> Tensor:
        if not self._activation:
            return super().__call__(x)
        # Fusing the activation saves a slow pass, but allows only one step for all tokens.
        step = _steps(x, _LEVELS).max()
        bias = torch.addcmul(self._bias, self._offset, step)
        return self.multiply(_round(x, step, _ZERO_POINT), bias, float(step), self._activation)

    def multiply(
        self, codes: Tensor, bias: Tensor | None, step: float = 1.0, activation: str | None = None
    ) -> Tensor:
        output: Tensor = torch.ops.onednn.qlinear_pointwise(
            codes, step, 0, *self._weight, bias, *_FLOAT32_OUTPUT, *FUSED[activation]
        )
        return output

    def _pack(self, codes: Tensor) -> object:
        return torch.ops.onednn.qlinear_prepack(codes, None)


class _Convolution(_Product):
    """Without VNNI, oneDNN's matmul repacks its weights in each call. A 1x1 convolution doesn't."""

    levels = 90  # With more, sums would often saturate.

    def multiply(self, codes: Tensor, bias: Tensor | None) -> Tensor:
        row = codes.reshape(1, 1, -1, codes.shape[-1]).permute(0, 3, 1, 2)  # a pixel for each token
        output: Tensor = torch.ops.onednn.qconv_pointwise(
            row, 1.0, 0, *self._weight, bias, *_POINTWISE, *_FLOAT32_OUTPUT, *FUSED[None]
        )
        return output.permute(0, 2, 3, 1).view(*codes.shape[:-1], -1)

    def _pack(self, codes: Tensor) -> object:
        kernel, unused_step = codes[..., None, None], torch.ones(1)
        return torch.ops.onednn.qconv_prepack(kernel, unused_step, 1.0, 0, *_POINTWISE, None)


@cache
def _has_vnni() -> bool:
    """Without those instructions, the sum of two products saturates at 16 bits.

    That is tried, as oneDNN may be capped below what the CPU has.
    """
    size, ones = 64, torch.ones(64)
    layer = _Matmul(torch.full((size, size), _LEVELS, dtype=torch.int8), ones, ones, None)
    sums = layer.multiply(torch.full((size, size), 255, dtype=torch.uint8), None)
    return bool((sums == size * _LEVELS * 255).all())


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
