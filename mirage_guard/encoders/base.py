"""What the detector needs from an image-text encoder."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from PIL import Image

from mirage_guard.encoders.pixels import Preprocess
from mirage_guard.encoders.runtime import Runtime


@dataclass(frozen=True)
class ImageCode:
    """An image in the joint space, as unit vectors: whole (dim) and (layers, patches, dim)."""

    embedding: torch.Tensor
    patches: torch.Tensor


class Encoder(Protocol):
    runtime: Runtime
    preprocess: Preprocess
    fingerprint: str
    """Identifies the weights, under whatever name or folder they were loaded."""

    def fits(self, text: str) -> bool:
        """Whether the text tower reads all of `text`."""

    def embed_texts(self, texts: Sequence[str]) -> torch.Tensor:
        """Unit float32 vectors, one row a text."""

    def embed_words(self, texts: Sequence[str]) -> torch.Tensor:
        """`mean_word` of each text's token vectors, one row a text. Runs no tower."""

    def embed_images(self, images: Sequence[Image.Image]) -> list[ImageCode]:
        """One pass through the image tower, with every layer read out."""


def unit(vectors: torch.Tensor) -> torch.Tensor:
    return vectors.div(torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).clamp_min_(1e-6))


def mean_word(tokens: torch.Tensor) -> torch.Tensor:
    return unit(unit(tokens.float()).sum(dim=0))


def image_codes(embeddings: torch.Tensor, patches: torch.Tensor) -> list[ImageCode]:
    """Split a batch. Copies, so that one cached image does not hold on to its whole batch."""
    return [
        ImageCode(embedding, own.clone() if len(patches) > 1 else own)
        for embedding, own in zip(unit(embeddings.float()), unit(patches), strict=True)
    ]


def fingerprint_of(*weights: torch.Tensor) -> str:
    """A few small tensors of each tower are enough: any training moves them."""
    data = b"".join(tensor.detach().float().cpu().numpy().tobytes() for tensor in weights)
    return hashlib.sha256(data).hexdigest()[:16]
