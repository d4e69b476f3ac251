"""What an image-text encoder gives the detector. Everything here is numpy, and loads no torch."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

if TYPE_CHECKING:
    from mirage_guard.encoders.pixels import Preprocess
    from mirage_guard.encoders.runtime import Runtime
    from mirage_guard.encoders.tensors import EncodedImage

Array = NDArray[np.floating[Any]]


class KeyedImage(Protocol):
    """An image with a cache key. `pixels` is read only on a cache miss."""

    @property
    def key(self) -> Hashable: ...

    @property
    def pixels(self) -> Image.Image: ...


@dataclass(frozen=True)
class SentenceEmbeddings:
    """One row a sentence. `words`, the mean token vector, keeps words that `pooled` drops."""

    pooled: Array
    words: Array


@dataclass(frozen=True)
class PairEmbedding:
    """Unit vectors (dim), and the mean cosine of the text's best patches at each layer (layers)."""

    image: Array
    text: Array
    curve: Array


class Encoder(Protocol):
    runtime: Runtime
    preprocess: Preprocess
    fingerprint: str
    """A checksum of all the weights, whatever name or folder they were loaded from."""
    legacy_fingerprint: str
    """What calibrations saved by 0.1.0 hold. It covers few weights, so fine-tuning may keep it."""

    def fits(self, text: str) -> bool:
        """Whether the text tower reads all of `text`."""

    def token_ids(self, text: str) -> list[int]:
        """What the text tower is given for `text`."""

    def embed_texts(self, texts: Sequence[str]) -> Array:
        """Unit float32 vectors, as (texts, dim)."""

    def embed_words(self, texts: Sequence[str]) -> Array:
        """The unit mean of each text's token vectors, as (texts, width). Runs no tower."""

    def embed_images(self, images: Sequence[Image.Image]) -> list[EncodedImage]:
        """One pass through the image tower, with every layer read out."""
