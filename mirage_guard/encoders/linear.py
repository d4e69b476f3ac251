"""Frozen linear layers, each with its activation, in the fastest form that a runtime has.

The fast forms use private torch ops. Each is compared with the public op when a model loads, and
is not used if it is missing or disagrees.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from functools import cache, partial

import torch
from torch.nn import functional

from mirage_guard.encoders.runtime import Runtime

log = logging.getLogger("mirage_guard")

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
    if runtime.onednn and activation in _FUSED and _packing_works(runtime, activation):
        return _packed(weight, bias, activation)
    return _plain(weight, bias, activation)


def _plain(weight: torch.Tensor, bias: torch.Tensor | None, activation: str | None) -> Layer:
    return lambda x: ACTIVATIONS[activation](functional.linear(x, weight, bias))


def _packed(weight: torch.Tensor, bias: torch.Tensor | None, activation: str | None) -> Layer:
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


@cache
def _packing_works(runtime: Runtime, activation: str | None) -> bool:
    x, weight, bias = map(runtime.place, _test_layer())
    expected = _plain(weight, bias, activation)(x)
    return _agrees("packed linear", lambda: _packed(weight, bias, activation)(x), expected, 0.02)


@cache
def int8_works(runtime: Runtime) -> bool:
    x, weight, bias = _test_layer()
    expected = _plain(weight, bias, None)(_plain(weight, bias, "gelu_pytorch_tanh")(x))
    layer, peak = (weight, bias), 8.0
    return _agrees("int8", lambda: Int8Mlp(layer, layer, peak, runtime)(x), expected, 0.06)


def _test_layer() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Inputs, weight and bias, from a generator that leaves the application's RNG alone."""
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    return draw(2, 16, 64), draw(64, 64) / 8, draw(64) / 2


def _agrees(
    name: str, run: Callable[[], torch.Tensor], expected: torch.Tensor, tolerance: float
) -> bool:
    try:
        agrees = bool((run() - expected).float().norm() < tolerance * expected.float().norm())
    except Exception:  # a private op may fail in any way
        agrees = False
    if not agrees:
        log.warning("This torch's %s op is missing or wrong, so a slower one is used.", name)
    return agrees
