"""Runs one encoder on its work queue, in batches, and caches the embeddings in memory."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future
from itertools import chain
from typing import TYPE_CHECKING, Protocol

import numpy as np
from PIL import Image

from mirage_guard.concurrency.cache import BatchCache
from mirage_guard.encoders.base import Array, KeyedImage, PairEmbedding, SentenceEmbeddings
from mirage_guard.errors import EncoderError

if TYPE_CHECKING:  # these import torch
    from mirage_guard.encoders.pixels import Preprocess
    from mirage_guard.encoders.runtime import Runtime
    from mirage_guard.encoders.tensors import EncodedImage
    from mirage_guard.encoders.work_queue import WorkQueue

type Pair = tuple[KeyedImage, str]
type Group[Input] = tuple[KeyedImage, list[Input]]

TOP_PATCHES = 10
_WORDS_A_TURN = 64
_TEXTS_KEPT = 4096
_IMAGE_BYTES_KEPT = 64 * 2**20


class Encoder(Protocol):
    """What a runner needs from an image-text model."""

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


class Runner:
    """Thread-safe. `medical` is a preset's second encoder, which shares the queue."""

    def __init__(
        self, name: str, encoder: Encoder, queue: WorkQueue, medical: Runner | None = None
    ) -> None:
        self.name, self.encoder, self.queue, self.medical = name, encoder, queue, medical
        self._texts: BatchCache[Array] = BatchCache(_TEXTS_KEPT)
        # Sizes are capped so that the newest image always fits, however large the encoder.
        self._images: BatchCache[EncodedImage] = BatchCache(
            _IMAGE_BYTES_KEPT, lambda image: min(image.kept.nbytes, _IMAGE_BYTES_KEPT)
        )

    def embed_texts(self, texts: Sequence[str]) -> Array:
        """Unit vectors, as (texts, dim)."""
        found = self._texts.fill(
            {text: text for text in texts}, lambda new: self.queue.map(self._run_texts, new)
        )
        return np.stack([found[text] for text in texts])

    def embed_sentences(self, texts: Sequence[str]) -> SentenceEmbeddings:
        words = self._submit_words(texts)  # first, so that both wait for the same turn
        return SentenceEmbeddings(self.embed_texts(texts), np.concatenate(words.result()))

    def embed_words(self, texts: Sequence[str]) -> Array:
        """The `words` of `embed_sentences` alone, which take no pass through the tower."""
        return np.concatenate(self._submit_words(texts).result())

    def embed_pairs(self, pairs: Sequence[Pair]) -> list[PairEmbedding]:
        """Each distinct image is encoded once, however many texts it is paired with."""
        if not pairs:
            return []
        images, texts = zip(*pairs, strict=True)
        embedded = list(zip(images, self.embed_texts(texts), strict=True))
        return map_by_image(self.queue, self._run_images, embedded, most=len(pairs))

    def patch_cosines(self, image: KeyedImage, text: str) -> Array:
        """Each patch's cosine with the text, as (layers, patches)."""
        (vector,) = self.embed_texts([text])
        return self.queue.call(lambda: self._encode([image])[0].patch_cosines(vector))

    def mean_patches(self, image: KeyedImage) -> Array:
        """Each layer's mean patch, as (layers, dim)."""
        return self.queue.call(lambda: self._encode([image])[0].mean_patches())

    def _submit_words(self, texts: Sequence[str]) -> Future[list[Array]]:
        parts = [texts[at : at + _WORDS_A_TURN] for at in range(0, len(texts), _WORDS_A_TURN)]
        return self.queue.submit(self._run_words, parts)

    # The methods below run on the queue's thread.

    def _run_texts(self, texts: list[str]) -> list[Array]:
        # Copies, so that one cached row does not keep its whole batch in memory.
        return [row.copy() for row in self._in_batches(self.encoder.embed_texts, texts)]

    def _run_words(self, lists: list[Sequence[str]]) -> list[Array]:
        return [self.encoder.embed_words(texts) for texts in lists]

    def _run_images(self, groups: list[Group[Array]]) -> list[list[PairEmbedding]]:
        def run(batch: Sequence[Group[Array]]) -> list[list[PairEmbedding]]:
            # Patches take megabytes, so each batch is reduced to curves before the next is encoded.
            encoded = self._encode([image for image, _ in batch])
            return [
                [_pair_embedding(image, text) for text in texts]
                for image, (_, texts) in zip(encoded, batch, strict=True)
            ]

        return self._in_batches(run, groups)

    def _encode(self, images: Sequence[KeyedImage]) -> list[EncodedImage]:
        found = self._images.fill(
            {image.key: image for image in images},
            lambda new: self.encoder.embed_images([image.pixels for image in new]),
        )
        return [found[image.key] for image in images]

    def _in_batches[Input, Output](
        self, run: Callable[[Sequence[Input]], Iterable[Output]], inputs: Sequence[Input]
    ) -> list[Output]:
        return in_batches(run, inputs, self.encoder.runtime, self._images.clear)


def map_by_image[Input, Output](
    queue: WorkQueue,
    run: Callable[[list[Group[Input]]], Iterable[list[Output]]],
    pairs: Sequence[tuple[KeyedImage, Input]],
    most: int,
) -> list[Output]:
    """One output a pair. `run` gets each image with its texts, `most` of them at a time."""
    indexes: dict[Hashable, list[int]] = defaultdict(list)
    for index, (image, _) in enumerate(pairs):
        indexes[image.key].append(index)
    parts = [own[at : at + most] for own in indexes.values() for at in range(0, len(own), most)]
    groups = [(pairs[part[0]][0], [pairs[index][1] for index in part]) for part in parts]
    outputs = dict(zip(chain(*parts), chain(*queue.map(run, groups)), strict=True))
    return [outputs[index] for index in range(len(pairs))]


def in_batches[Input, Output](
    run: Callable[[Sequence[Input]], Iterable[Output]],
    inputs: Sequence[Input],
    runtime: Runtime,
    free_memory: Callable[[], None],
) -> list[Output]:
    """Batches are halved when the device runs out of memory."""
    size, done = min(runtime.batch_size, len(inputs)), 0
    outputs: list[Output] = []
    while done < len(inputs):
        try:
            outputs.extend(run(inputs[done : done + size]))
            done += size
        except (RuntimeError, MemoryError) as error:
            # MPS and the CPU allocator raise a plain RuntimeError when out of memory.
            if not isinstance(error, MemoryError) and "memory" not in str(error).lower():
                raise EncoderError(f"The encoder failed: {error}") from error
            free_memory()
            if size == 1:
                raise EncoderError(f'The device "{runtime.device}" ran out of memory.') from error
            size //= 2
    return outputs


def _pair_embedding(image: EncodedImage, text: Array) -> PairEmbedding:
    return PairEmbedding(image.embedding, text, image.best_cosines(text, TOP_PATCHES).mean(axis=1))
