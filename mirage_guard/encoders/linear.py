"""Frozen linear layers, each with its activation, in the fastest form that a runtime has.

The fast forms use private torch ops. Each is compared with the public op when a model loads, and
is not used if it is missing or disagrees.
"""

import logging
from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch.nn import functional

from mirage_guard.encoders.heap import off_heap
from mirage_guard.encoders.runtime import Runtime

log = logging.getLogger("mirage_guard")

type Layer = Callable[[torch.Tensor], torch.Tensor]
type Weights = tuple[torch.Tensor, torch.Tensor]
"""A layer's weight and bias."""

ACTIVATIONS: dict[str | None, Layer] = {
    None: lambda x: x,
    "gelu": functional.gelu,
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
}
FUSED: dict[str | None, tuple[str, list[float], str]] = {
    None: ("none", [], ""),
    "gelu": ("gelu", [], "none"),
    "gelu_pytorch_tanh": ("gelu", [], "tanh"),
}


class Kernels:
    """How a tower computes its linear layers and its attention."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime

    def linear(
        self, name: str, weight: torch.Tensor, bias: torch.Tensor, activation: str | None
    ) -> Layer:
        return linear(weight, bias, self.runtime, activation)

    def around_attention(
        self, name: str, qkv: Sequence[Weights], out: Weights
    ) -> tuple[Layer, Layer]:
        """The layer that gives queries, keys and values, and the one that takes their mix."""
        split = self.linear(f"{name}.qkv", *joined(qkv), None)
        return split, self.linear(f"{name}.out", *out, None)

    def attend(self, qkv: torch.Tensor, causal: bool) -> torch.Tensor:
        """From (3, batch, heads, tokens, width) to (batch, heads, tokens, width)."""
        query, key, value = qkv
        return functional.scaled_dot_product_attention(query, key, value, is_causal=causal)


def linear(
    weight: torch.Tensor, bias: torch.Tensor | None, runtime: Runtime, activation: str | None = None
) -> Layer:
    weight = runtime.place(weight)
    bias = None if bias is None else runtime.place(bias)
    if runtime.onednn and activation in FUSED and _packing_works(runtime, activation):
        return _packed(weight, bias, activation)
    return _plain(weight.clone(), bias, activation)


def joined(layers: Sequence[Weights]) -> Weights:
    """Layers that take the same input, as one."""
    weights, biases = zip(*layers, strict=True)
    weight = off_heap((sum(map(len, weights)), weights[0].shape[1]), torch.float32)
    return torch.cat(weights, out=weight), torch.cat(biases)


def _plain(weight: torch.Tensor, bias: torch.Tensor | None, activation: str | None) -> Layer:
    return lambda x: ACTIVATIONS[activation](functional.linear(x, weight, bias))


def _packed(weight: torch.Tensor, bias: torch.Tensor | None, activation: str | None) -> Layer:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 256)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, *FUSED[activation])


@cache
def _packing_works(runtime: Runtime, activation: str | None) -> bool:
    x, weight, bias = map(runtime.place, sample_layer())
    expected = _plain(weight, bias, activation)(x)
    return agrees("packed linear", lambda: _packed(weight, bias, activation)(x), expected, 0.02)


def sample_layer() -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Inputs, weight and bias, from a generator that leaves the application's RNG alone."""
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    return draw(2, 16, 64), draw(64, 64) / 8, draw(64) / 2


def agrees(
    name: str, run: Callable[[], torch.Tensor], expected: torch.Tensor, tolerance: float
) -> bool:
    try:
        is_close = bool((run() - expected).float().norm() < tolerance * expected.float().norm())
    except Exception:  # a private op may fail in any way
        is_close = False
    if not is_close:
        log.warning("This torch's %s op is missing or wrong, so a slower one is used.", name)
    return is_close
