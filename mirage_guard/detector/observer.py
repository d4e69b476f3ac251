"""Runs the encoders and remembers what they saw. Everything after this is plain numpy."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from mirage_guard.cache import BatchCache
from mirage_guard.detector.alignment import layer_curve, patch_scores
from mirage_guard.detector.screening import Frame
from mirage_guard.detector.sentence_head import Sentences
from mirage_guard.detector.vectors import Array
from mirage_guard.encoders.base import Encoder, ImageCode
from mirage_guard.encoders.loading import load_encoder
from mirage_guard.encoders.presets import Preset, preset_for
from mirage_guard.encoders.runtime import Runtime, best_runtime
from mirage_guard.encoders.worker import Worker
from mirage_guard.errors import EncoderError

Input = TypeVar("Input")
Output = TypeVar("Output")

_TEXTS_KEPT = 4096
_IMAGE_BYTES_KEPT = 64 * 2**20


@dataclass(frozen=True)
class Sighting:
    """An image's unit embedding, and its alignment with one text at each layer."""

    image: Array
    curve: Array


class Observer:
    """One loaded encoder, its thread and its caches. `medical` is a preset's second encoder."""

    def __init__(self, name: str, encoder: Encoder, worker: Worker) -> None:
        self.name, self.encoder, self.worker = name, encoder, worker
        self.medical: Observer | None = None
        self._texts: BatchCache[Array] = BatchCache(_TEXTS_KEPT)
        self._images: BatchCache[ImageCode] = BatchCache(_IMAGE_BYTES_KEPT, _bytes_of)

    def embed(self, texts: Sequence[str]) -> Array:
        """Unit vectors, one row a text."""
        found = self._texts.fill({text: text for text in texts}, self._new_texts)
        return np.stack([found[text] for text in texts])

    def sentences(self, texts: Sequence[str]) -> Sentences:
        return Sentences(self.embed(texts), np.stack(self.worker.map(self._embed_words, texts)))

    def sight(self, pairs: Sequence[tuple[Frame, str]]) -> list[Sighting]:
        return self.worker.map(self._sight, pairs)

    def patch_map(self, frame: Frame, text: str) -> Array:
        """Every patch's cosine with the text, as (layers, patches)."""

        def scores() -> Array:
            code = self._codes([frame])[frame.key]
            return patch_scores(code.patches, self.embed([text])[0]).cpu().numpy()

        return self.worker.call(scores)

    def _new_texts(self, texts: list[str]) -> list[Array]:
        return self.worker.map(self._embed_texts, texts)

    def _embed_texts(self, texts: list[str]) -> list[Array]:
        def embed(batch: Sequence[str]) -> list[Array]:
            return [row.copy() for row in self.encoder.embed_texts(batch).cpu().numpy()]

        return self._in_batches(embed, texts)

    def _embed_words(self, texts: list[str]) -> list[Array]:
        return list(self.encoder.embed_words(texts).cpu().numpy())

    def _sight(self, pairs: list[tuple[Frame, str]]) -> list[Sighting]:
        vectors = self.embed([text for _, text in pairs])
        places: dict[object, list[int]] = {}
        for place, (frame, _) in enumerate(pairs):
            places.setdefault(frame.key, []).append(place)

        def sight(groups: Sequence[list[int]]) -> list[dict[int, Sighting]]:
            # An image's patches take megabytes, so each batch is used up before the next is made.
            codes = self._codes([pairs[group[0]][0] for group in groups])
            return [
                {place: _sighting(code, vectors[place]) for place in group}
                for group in groups
                for code in [codes[pairs[group[0]][0].key]]
            ]

        groups = self._in_batches(sight, list(places.values()))
        seen = {place: sighting for group in groups for place, sighting in group.items()}
        return [seen[place] for place in range(len(pairs))]

    def _codes(self, frames: Sequence[Frame]) -> dict[Any, ImageCode]:
        return self._images.fill(
            {frame.key: frame for frame in frames},
            lambda new: self.encoder.embed_images([frame.pixels for frame in new]),
        )

    def _in_batches(
        self, run: Callable[[Sequence[Input]], list[Output]], inputs: Sequence[Input]
    ) -> list[Output]:
        """Batches shrink when the device runs out of memory."""
        size = min(self.encoder.runtime.batch_size, len(inputs))
        outputs: list[Output] = []
        while len(outputs) < len(inputs):
            try:
                outputs += run(inputs[len(outputs) : len(outputs) + size])
            except (RuntimeError, MemoryError) as error:
                # MPS and the CPU allocator have no error type of their own for it.
                if not isinstance(error, MemoryError) and "memory" not in str(error).lower():
                    raise EncoderError(f"The encoder failed: {error}") from error
                self._images.clear()
                if size == 1:
                    device = self.encoder.runtime.device
                    raise EncoderError(f'The device "{device}" ran out of memory.') from error
                size //= 2
        return outputs


def _sighting(code: ImageCode, text: Array) -> Sighting:
    return Sighting(code.embedding.cpu().numpy(), layer_curve(patch_scores(code.patches, text)))


def _bytes_of(code: ImageCode) -> int:
    # Capped, so that the newest image is always kept, however large the encoder.
    return min(code.patches.nbytes, _IMAGE_BYTES_KEPT)


_loaded: WeakValueDictionary[tuple[Preset, Runtime], Observer] = WeakValueDictionary()
_loading = threading.Lock()


def load_observer(name: str, device: str | None = None) -> Observer:
    """Detectors that name the same encoder and device share one copy of it."""
    preset, runtime = preset_for(name), best_runtime(device)
    with _loading:
        if (observer := _loaded.get((preset, runtime))) is None:
            observer = _loaded[preset, runtime] = observe_with(preset, runtime)
        return observer


def observe_with(preset: Preset, runtime: Runtime) -> Observer:
    worker = Worker(runtime.batch_size)

    def load(part: Preset) -> Observer:
        return Observer(part.source, worker.call(lambda: load_encoder(part, runtime)), worker)

    observer = load(preset)
    observer.medical = load(Preset(preset.medical)) if preset.medical else None
    return observer
