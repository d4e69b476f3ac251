"""An observer that looks on disk before it runs the encoder."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from safetensors.numpy import load, save

from mirage_guard.detector.observer import Observer, Sighting
from mirage_guard.detector.screening import Frame
from mirage_guard.detector.vectors import Array
from mirage_guard.evaluation.cache import DiskCache


class StoredObserver(Observer):
    def __init__(self, plain: Observer, cache: DiskCache) -> None:
        super().__init__(plain.name, plain.encoder, plain.worker)
        self.medical = plain.medical and StoredObserver(plain.medical, cache)
        self._plain = plain  # keeps the shared encoder loaded
        self._cache = cache
        self._weights = f"{plain.encoder.fingerprint} {plain.encoder.runtime}"

    def sight(self, pairs: Sequence[tuple[Frame, str]]) -> list[Sighting]:
        compute = super().sight
        keys = [f"{frame.picture.key.hex()} {frame.number} {text}" for frame, text in pairs]
        found = self._cache.fill(
            f"sighting {self._weights}",
            dict(zip(keys, pairs, strict=True)),
            lambda new: [save(vars(sighting)) for sighting in compute(new)],
        )
        return [Sighting(**load(found[key])) for key in keys]

    def _new_texts(self, texts: list[str]) -> list[Array]:
        compute = super()._new_texts
        found = self._cache.fill(
            f"text {self._weights}",
            {text: text for text in texts},
            lambda new: [vector.tobytes() for vector in compute(new)],
        )
        return [np.frombuffer(found[text], np.float32) for text in texts]
