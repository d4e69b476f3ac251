"""Keeps embeddings and replies on disk, so that a run can be repeated or resumed cheaply."""

import hashlib
import sqlite3
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image
from platformdirs import user_cache_path
from safetensors.numpy import load, save

from mirage_guard.detector.detector import Detector
from mirage_guard.encoders.base import Array, KeyedImage, PairEmbedding
from mirage_guard.encoders.runner import Pair, Runner
from mirage_guard.encoders.vlm_runner import PACKED_TEXTS, VlmRunner
from mirage_guard.errors import UsageError

if TYPE_CHECKING:
    from mirage_guard.encoders.pixels import Preprocess


_SAVE_EVERY = 64


class DiskCache:
    """Keys are stored as hashes: the file holds no question and no pixels."""

    def __init__(self, folder: str | Path | None = None) -> None:
        self.path = Path(folder or user_cache_path("mirage_guard")).expanduser() / "cache.sqlite"

    def fill[Source](
        self,
        namespace: str,
        sources: Mapping[str, Source],
        compute: Callable[[list[Source]], Sequence[bytes]],
    ) -> dict[str, bytes]:
        """The value of every key, computing and saving those that are not held."""
        with self._open() as database:
            found = {}
            for key in sources:
                query = "SELECT value FROM cache WHERE key = ?"
                if row := database.execute(query, (self._hash(namespace, key),)).fetchone():
                    found[key] = row[0]
            missing = [key for key in sources if key not in found]
            for start in range(0, len(missing), _SAVE_EVERY):
                keys = missing[start : start + _SAVE_EVERY]
                fresh = dict(zip(keys, compute([sources[key] for key in keys]), strict=True))
                rows = [(self._hash(namespace, key), value) for key, value in fresh.items()]
                with database:
                    database.executemany("REPLACE INTO cache VALUES (?, ?)", rows)
                found |= fresh
        return found

    def _hash(self, namespace: str, key: str) -> bytes:
        name = f"{namespace}\0{key}"
        return hashlib.sha256(name.encode(errors="surrogatepass")).digest()

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise self._unusable(error) from error
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS cache (key BLOB PRIMARY KEY, value BLOB)"
                )
                yield database
        except sqlite3.Error as error:
            raise self._unusable(error) from error

    def _unusable(self, error: Exception) -> UsageError:
        return UsageError(
            f"The cache {self.path} can't be used ({error}). Delete it or name another folder."
        )


class DiskCachedRunner(Runner):
    """A runner that looks on disk first.

    A key holds the encoder's exact input (resized pixels and token ids), its fingerprint, and its
    output on a fixed pair. So a change to decoding, the weights or the computation misses the
    cache, and an upgrade that changes none of them does not.
    """

    def __init__(self, plain: Runner, cache: DiskCache) -> None:
        medical = plain.medical and DiskCachedRunner(plain.medical, cache)
        super().__init__(plain.name, plain.encoder, plain.queue, medical)
        self._plain = plain  # keeps the shared encoder loaded
        self._cache = cache
        self._namespace = f"{plain.encoder.fingerprint} {_output_hash(plain)}"

    def embed_texts(self, texts: Sequence[str]) -> Array:
        found = self._texts.fill({text: text for text in texts}, self._load_texts)
        return np.stack([found[text] for text in texts])

    def embed_pairs(self, pairs: Sequence[Pair]) -> list[PairEmbedding]:
        hashes = _pixel_hashes(self.encoder.preprocess, [image for image, _ in pairs])
        keys = [f"{hashes[image.key]} {self.encoder.token_ids(text)}" for image, text in pairs]
        compute = super().embed_pairs
        found = self._cache.fill(
            f"pair {self._namespace}",
            dict(zip(keys, pairs, strict=True)),
            lambda new: [save(vars(pair)) for pair in compute(new)],
        )
        return [PairEmbedding(**load(found[key])) for key in keys]

    def _load_texts(self, texts: list[str]) -> list[Array]:
        keys = [str(self.encoder.token_ids(text)) for text in texts]
        found = self._cache.fill(
            f"text {self._namespace}",
            dict(zip(keys, texts, strict=True)),
            lambda new: [vector.tobytes() for vector in self.queue.map(self._run_texts, new)],
        )
        return [np.frombuffer(found[key], np.float32) for key in keys]


class DiskCachedVlmRunner(VlmRunner):
    """The same for the second look. It keeps each image's tokens too, for later questions."""

    def __init__(self, plain: VlmRunner, cache: DiskCache) -> None:
        super().__init__(plain.fingerprint, plain.model, plain.runtime, plain.queue)
        self._plain, self._cache = plain, cache
        # A fit has many texts an image, and rounding can't hurt it.
        self._texts_a_pass = PACKED_TEXTS

    @cached_property
    def _namespace(self) -> str:
        (states,) = self._plain.read_pairs([_fixed_pair()])
        return f"{self.fingerprint} {hashlib.sha256(states.tobytes()).hexdigest()}"

    def read_pairs(self, pairs: Sequence[Pair]) -> list[Array]:
        hashes = _pixel_hashes(self.model().preprocess, [image for image, _ in pairs])
        keys = [f"{hashes[image.key]} {text}" for image, text in pairs]
        return self._arrays("states", keys, pairs, super().read_pairs)

    def _embed_images(self, images: list[KeyedImage]) -> list[Array]:
        keys = list(_pixel_hashes(self.model().preprocess, images).values())
        return self._arrays("tokens", keys, images, super()._embed_images)

    def _arrays[Source](
        self,
        kind: str,
        keys: list[str],
        sources: Sequence[Source],
        compute: Callable[[list[Source]], list[Array]],
    ) -> list[Array]:
        found = self._cache.fill(
            f"{kind} {self._namespace}",
            dict(zip(keys, sources, strict=True)),
            lambda new: [save({kind: array}) for array in compute(new)],
        )
        return [load(found[key])[kind] for key in keys]


def _pixel_hashes(preprocess: Preprocess, images: Sequence[KeyedImage]) -> dict[Hashable, str]:
    return {
        key: hashlib.sha256(preprocess.square(image.pixels).tobytes()).hexdigest()
        for key, image in {image.key: image for image in images}.items()
    }


def _fixed_pair() -> Pair:
    noise = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    return SimpleNamespace(key="noise", pixels=Image.fromarray(noise)), "What is shown here?"


def _output_hash(runner: Runner) -> str:
    """A hash of what the encoder computes now for a fixed pair, past any cache in memory."""
    uncached = Runner(runner.name, runner.encoder, runner.queue)
    (pair,) = uncached.embed_pairs([_fixed_pair()])
    return hashlib.sha256(save(vars(pair))).hexdigest()


def with_disk_cache(detector: Detector, cache: DiskCache) -> Detector:
    """A detector like this one, whose embeddings are kept in `cache`."""
    if type(detector) is not Detector:
        return detector  # a fake has no encoder
    scorer = detector.scorer
    vlm = scorer.vlm and DiskCachedVlmRunner(scorer.vlm, cache)
    return detector.with_scorer(scorer.with_runner(DiskCachedRunner(scorer.runner, cache), vlm))
