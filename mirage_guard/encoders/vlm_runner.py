"""Runs the second look's model on an encoder's work queue, in batches, and caches its images."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING

from PIL import Image

from mirage_guard.concurrency.cache import BatchCache
from mirage_guard.concurrency.lazy import Lazy
from mirage_guard.encoders.base import Array, KeyedImage, PairStates
from mirage_guard.encoders.runner import Group, Pair, in_batches, map_by_image

if TYPE_CHECKING:  # these import torch
    from mirage_guard.encoders.prefix import Prefix
    from mirage_guard.encoders.runtime import Runtime
    from mirage_guard.encoders.smolvlm import SmolVlm
    from mirage_guard.encoders.work_queue import WorkQueue

_IMAGES_KEPT = 128
_PAIRS_KEPT = 256
PACKED_TEXTS = 24
"""The most texts in one pass, whose attention grows with the square of its length."""
GREY: KeyedImage = SimpleNamespace(key="grey", pixels=Image.new("RGB", (1, 1), "grey"))


class VlmRunner:
    """Thread-safe. The model loads on first need, so a request that never needs it never waits."""

    def __init__(
        self, fingerprint: str, load: Callable[[], SmolVlm], runtime: Runtime, queue: WorkQueue
    ) -> None:
        self.fingerprint, self.runtime, self.queue = fingerprint, runtime, queue
        self._load = load
        # A CPU reads each pair alone, so that no verdict depends on its batch.
        self._texts_a_pass = min(runtime.batch_size, PACKED_TEXTS)
        self._model: Lazy[SmolVlm] = Lazy()
        self._grey_prefix: Prefix | None = None
        self._images: BatchCache[Array] = BatchCache(_IMAGES_KEPT)
        self._pairs: BatchCache[Array] = BatchCache(_PAIRS_KEPT)

    def model(self) -> SmolVlm:
        return self._model.get(self._load)

    def load(self) -> None:
        """Do now what every pair needs: load the model, and encode the grey image."""
        self.read_pairs([(GREY, "")])

    def read_against_grey(self, pairs: Sequence[Pair]) -> list[PairStates]:
        states = self.read_pairs([*pairs, *((GREY, text) for _, text in pairs)])
        return list(map(PairStates, states[: len(pairs)], states[len(pairs) :], strict=True))

    def read_pairs(self, pairs: Sequence[Pair]) -> list[Array]:
        """Each pair's states, as `SmolVlm.read` gives them. An image is encoded only once."""
        keys = [(image.key, text) for image, text in pairs]
        found = self._pairs.fill(dict(zip(keys, pairs, strict=True)), self._read_new)
        return [found[key] for key in keys]

    def _read_new(self, pairs: list[Pair]) -> list[Array]:
        self.model()
        return map_by_image(self.queue, self._run_groups, pairs, self._texts_a_pass)

    # The methods below run on the queue's thread.

    def _run_groups(self, groups: list[Group[str]]) -> list[list[Array]]:
        def run(batch: Sequence[Group[str]]) -> list[list[Array]]:
            tokens = self._images.fill({image.key: image for image, _ in batch}, self._embed_images)
            model, packs = self.model(), [(tokens[image.key], texts) for image, texts in batch]
            if [image.key for image, _ in batch] == [GREY.key]:
                self._grey_prefix = self._grey_prefix or model.prefix_of(tokens[GREY.key])
                return [model.read_after(self._grey_prefix, *packs[0])]
            states = iter(model.read(packs))
            return [[next(states) for _ in texts] for _, texts in batch]

        return in_batches(run, groups, self.runtime, self._images.clear)

    def _embed_images(self, images: list[KeyedImage]) -> list[Array]:
        return self.model().embed_images([image.pixels for image in images])
