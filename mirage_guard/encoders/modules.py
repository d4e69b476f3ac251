"""Runs the linear layers of transformers' modules on our kernels."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from mirage_guard.encoders.checkpoint import Checkpoint
from mirage_guard.encoders.linear import Kernels, Layer, joined

# Layers that take the same input run as one, so that it is rounded once.
_JOINED_TO = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}
_CHUNK_TOKENS = 256


def replace_linears(
    model: nn.Module,
    prefix: str,
    checkpoint: Checkpoint,
    kernels: Kernels,
    activations: Mapping[str, str],
) -> None:
    """`activations` names, by a layer's own name, the one to apply to its output."""
    for path, parent in list(model.named_modules(prefix=prefix)):
        groups: dict[str, dict[str, nn.Linear]] = {}
        for name, child in parent.named_children():
            if isinstance(child, nn.Linear):
                groups.setdefault(_JOINED_TO.get(name, name), {})[name] = child
        for first, group in groups.items():
            stored = [_weights(checkpoint, f"{path}.{name}", own) for name, own in group.items()]
            layer = kernels.linear(f"{path}.{first}", *joined(stored), activations.get(first))
            whole = _Joined(layer, {name: own.out_features for name, own in group.items()})
            for name in group:
                setattr(parent, name, _Part(whole, name))


class InChunks(nn.Module):
    """Runs a module that treats each token alone on a few hundred at a time.

    Larger temporaries go back to the system when freed, and each call then pays to fault them in.
    """

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.inner(chunk) for chunk in x.split(_CHUNK_TOKENS, dim=1)], dim=1)


def _weights(checkpoint: Checkpoint, name: str, layer: nn.Linear) -> tuple[Tensor, Tensor]:
    if layer.bias is None:
        return checkpoint[f"{name}.weight"], torch.zeros(layer.out_features)
    return checkpoint.layer(name)


class _Joined:
    """The first part to be called computes them all, and each of the others takes its own."""

    def __init__(self, layer: Layer, widths: Mapping[str, int]) -> None:
        self._layer, self._widths = layer, widths
        self._outputs: dict[str, Tensor] = {}

    def output(self, name: str, x: Tensor) -> Tensor:
        if name not in self._outputs:
            parts = self._layer(x).split([*self._widths.values()], dim=-1)
            self._outputs = dict(zip(self._widths, parts, strict=True))
        return self._outputs.pop(name)


class _Part(nn.Module):
    def __init__(self, whole: _Joined, name: str) -> None:
        super().__init__()
        self._whole, self._name = whole, name

    def forward(self, x: Tensor) -> Tensor:
        return self._whole.output(self._name, x)
