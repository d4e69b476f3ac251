"""Keeps embeddings and replies on disk, so that a run can be repeated or resumed cheaply."""

from __future__ import annotations

import hashlib
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

from platformdirs import user_cache_path

from mirage_guard.detector.detector import Detector
from mirage_guard.errors import UsageError

Source = TypeVar("Source")

_SAVE_EVERY = 64


class DiskCache:
    """Keys are stored as hashes: the file holds no question and no pixels."""

    def __init__(self, folder: str | Path | None = None) -> None:
        self.path = Path(folder or user_cache_path("mirage_guard")) / "cache.sqlite"
        self._release = version("mirage-guard")

    def fill(
        self,
        namespace: str,
        sources: Mapping[str, Source],
        compute: Callable[[list[Source]], Sequence[bytes]],
    ) -> dict[str, bytes]:
        """The value of every key, computing and saving those that are not held."""
        with closing(self._connect()) as database:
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
        name = f"{self._release}\0{namespace}\0{key}"
        return hashlib.sha256(name.encode(errors="surrogatepass")).digest()

    def _connect(self) -> sqlite3.Connection:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            database = sqlite3.connect(self.path, timeout=60)
            database.execute("CREATE TABLE IF NOT EXISTS cache (key BLOB PRIMARY KEY, value BLOB)")
        except (OSError, sqlite3.Error) as error:
            raise UsageError(
                f"The cache {self.path} can't be used ({error}). Delete it or name another folder."
            ) from error
        return database


def with_disk_cache(detector: Detector, cache: DiskCache) -> Detector:
    """A detector like this one, whose embeddings are kept in `cache`."""
    if type(detector) is not Detector:
        return detector  # a fake has no encoder
    from mirage_guard.evaluation.stored import StoredObserver

    scorer = detector.scorer
    return detector.with_scorer(scorer.with_observer(StoredObserver(scorer.observer, cache)))
