"""Frozen linear layers, each with its activation, in the fastest form that a runtime has."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional

from mirage_guard.encoders.runtime import Runtime

Layer = Callable[[torch.Tensor], torch.Tensor]

ACTIVATIONS: dict[str | None, Layer] = {
    None: lambda x: x,
    "gelu": functional.gelu,
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
}
_FUSED: dict[str | None, tuple[str, list[float], str]] = {
    None: ("none", [], ""),
    "gelu": ("gelu", [], "none"),
    "gelu_pytorch_tanh": ("gelu", [], "tanh"),
}


def linear(
    weight: torch.Tensor, bias: torch.Tensor | None, runtime: Runtime, activation: str | None = None
) -> Layer:
    weight = runtime.place(weight)
    bias = None if bias is None else runtime.place(bias)
    if not runtime.onednn or activation not in _FUSED:
        return lambda x: ACTIVATIONS[activation](functional.linear(x, weight, bias))
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 256)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, *_FUSED[activation])


class Int8Mlp:
    """A tanh-GELU MLP in int8, for inputs and activations that are known to stay within `peak`.

    Twice as fast as bfloat16, and close enough for features that average over many patches. The
    towers themselves can't take this: their outliers cost too much accuracy.
    """

    def __init__(
        self,
        expand: tuple[torch.Tensor, torch.Tensor],
        contract: tuple[torch.Tensor, torch.Tensor],
        peak: float,
        runtime: Runtime,
    ) -> None:
        self._expand, self._contract = _quantize(*expand), _quantize(*contract)
        self._peak, self._dtype = peak, runtime.dtype

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        multiply = torch.ops.onednn.qlinear_pointwise
        inputs = self._peak / 127, 128
        hidden = self._peak / 255, 4  # GELU dips only a little below zero
        codes = x.float().div(inputs[0]).add_(inputs[1] + 0.5).clamp_(0, 255).to(torch.uint8)
        codes = multiply(codes, *inputs, *self._expand, *hidden, None, "gelu", [], "tanh")
        out: torch.Tensor = multiply(
            codes, *hidden, *self._contract, 1.0, 0, self._dtype, "none", [], ""
        )
        return out


def _quantize(weight: torch.Tensor, bias: torch.Tensor) -> tuple[torch.Tensor, ...]:
    # Seven bits: without VNNI, the sum of two full-range products overflows.
    scales = weight.abs().amax(dim=1).clamp_min(1e-9) / 63
    codes = (weight / scales[:, None]).round().to(torch.int8)
    zero_points = torch.zeros(len(scales), dtype=torch.int32)
    return torch.ops.onednn.qlinear_prepack(codes, None), scales, zero_points, bias
