"""The plain values that pass between an encoder and the detector."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

type Array = NDArray[np.floating[Any]]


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
class PairStates:
    """A VLM's states as it reads one text after an image (`seen`), and after a grey one."""

    seen: Array
    unseen: Array


@dataclass(frozen=True)
class PairEmbedding:
    """Unit vectors (dim), and the mean cosine of the text's best patches at each layer (layers)."""

    image: Array
    text: Array
    curve: Array
