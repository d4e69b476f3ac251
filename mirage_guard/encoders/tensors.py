"""Where an encoder's tensors become numpy arrays."""

import numpy as np
import torch

from mirage_guard.encoders.base import Array


class EncodedImage:
    """Unit vectors in the joint space: `embedding` (dim) and `patches` (layers, patches, dim).

    The patches take megabytes, so they stay on the device and only summaries are copied out.
    """

    def __init__(self, embedding: Array, kept: torch.Tensor) -> None:
        self.embedding, self.kept = embedding, kept

    @property
    def patches(self) -> torch.Tensor:
        return self.kept

    def patch_cosines(self, text: Array) -> Array:
        """Each patch's cosine with a unit text vector, as (layers, patches)."""
        patches = self.patches
        return to_numpy(patches @ torch.tensor(text).to(patches))

    def best_cosines(self, text: Array, count: int) -> Array:
        """Each layer's highest `patch_cosines`, as (layers, count)."""
        return np.sort(self.patch_cosines(text), axis=1)[:, -count:]

    def mean_patches(self) -> Array:
        """Each layer's mean patch, as (layers, dim)."""
        return to_numpy(self.patches.float().mean(dim=1))


def to_numpy(tensor: torch.Tensor) -> Array:
    return tensor.detach().float().cpu().numpy()


def unit(vectors: torch.Tensor) -> torch.Tensor:
    return vectors.div(torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).clamp_min_(1e-6))


def unit_array(vectors: torch.Tensor) -> Array:
    # A copy, or the thread that drops the array would call into torch, even during the exit.
    return to_numpy(unit(vectors.float())).copy()


def mean_word(tokens: torch.Tensor) -> Array:
    return unit_array(unit(tokens.float()).sum(dim=0))


def split_batch(embeddings: torch.Tensor, patches: torch.Tensor) -> list[EncodedImage]:
    """Copies the patches, so that one cached image does not keep its whole batch in memory."""
    return [
        EncodedImage(embedding, own.clone() if len(patches) > 1 else own)
        for embedding, own in zip(unit_array(embeddings), unit(patches), strict=True)
    ]
