"""Runs the second look's model on an encoder's work queue, in batches, and caches its images."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

from mirage_guard.cache import BatchCache
from mirage_guard.encoders.base import Array, KeyedImage
from mirage_guard.encoders.runner import Pair, in_batches

if TYPE_CHECKING:  # these import torch
    from mirage_guard.encoders.runtime import Runtime
    from mirage_guard.encoders.smolvlm import SmolVlm
    from mirage_guard.encoders.work_queue import WorkQueue

_IMAGES_KEPT = 128
_PAIRS_KEPT = 256
_TEXTS_A_PASS = 24
"""Attention grows with the square of a pass's length."""


class VlmRunner:
    """Thread-safe. The model loads on first need, so a request that never needs it never waits."""

    def __init__(
        self, fingerprint: str, load: Callable[[], SmolVlm], runtime: Runtime, queue: WorkQueue
    ) -> None:
        self.fingerprint, self.runtime, self.queue = fingerprint, runtime, queue
        self._load = load
        self._model: SmolVlm | None = None
        self._images: BatchCache[Array] = BatchCache(_IMAGES_KEPT)
        self._pairs: BatchCache[Array] = BatchCache(_PAIRS_KEPT)

    def model(self) -> SmolVlm:
        return self._model or self.queue.call(self._load_once)

    def read_pairs(self, pairs: Sequence[Pair]) -> list[Array]:
        """Each pair's states, as `SmolVlm.read` gives them. An image is encoded only once."""
        keys = [(image.key, text) for image, text in pairs]
        found = self._pairs.fill(
            dict(zip(keys, pairs, strict=True)), lambda new: self.queue.map(self._run_pairs, new)
        )
        return [found[key] for key in keys]

    # The methods below run on the queue's thread.

    def _load_once(self) -> SmolVlm:
        self._model = self._model or self._load()
        return self._model

    def _run_pairs(self, pairs: list[Pair]) -> list[Array]:
        indexes: dict[Hashable, list[int]] = defaultdict(list)
        for index, (image, _) in enumerate(pairs):
            indexes[image.key].append(index)
        passes = [
            own[start : start + _TEXTS_A_PASS]
            for own in indexes.values()
            for start in range(0, len(own), _TEXTS_A_PASS)
        ]

        def run(batch: Sequence[list[int]]) -> list[tuple[int, Array]]:
            images = [pairs[own[0]][0] for own in batch]
            tokens = self._images.fill({image.key: image for image in images}, self._embed_images)
            packs = [
                (tokens[image.key], [pairs[index][1] for index in own])
                for image, own in zip(images, batch, strict=True)
            ]
            order = (index for own in batch for index in own)
            return list(zip(order, self.model().read(packs), strict=True))

        results = dict(in_batches(run, passes, self.runtime, self._images.clear))
        return [results[index] for index in range(len(pairs))]

    def _embed_images(self, images: list[KeyedImage]) -> list[Array]:
        return self.model().embed_images([image.pixels for image in images])
