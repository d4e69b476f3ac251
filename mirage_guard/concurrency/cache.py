"""A bounded, thread-safe cache that fills its misses in one batch."""

from collections.abc import Callable, Hashable, Mapping, Sequence

from cachetools import LRUCache

from mirage_guard.concurrency.process import ProcessLock


class BatchCache[Value]:
    def __init__(self, capacity: int, size: Callable[[Value], int] | None = None) -> None:
        self._values: LRUCache[Hashable, Value] = LRUCache(capacity, size)
        self._lock = ProcessLock()

    def fill[Key: Hashable, Source](
        self, sources: Mapping[Key, Source], compute: Callable[[list[Source]], Sequence[Value]]
    ) -> dict[Key, Value]:
        """The value of every key, computing only those that are not held."""
        with self._lock:
            found = {key: self._values[key] for key in sources if key in self._values}
        missing = [key for key in sources if key not in found]
        if missing:
            fresh = dict(zip(missing, compute([sources[key] for key in missing]), strict=True))
            with self._lock:
                self._values.update(fresh.items())
            found |= fresh
        return found

    def clear(self) -> None:
        with self._lock:
            self._values.clear()
