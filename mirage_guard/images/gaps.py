"""Hides the long runs of zeros that an unfinished download or a failing card leaves in a file."""

import bisect
import io
import itertools
from typing import IO, Any

_SAMPLES = 64
_RUN = 8192  # Bytes. An intact MPEG stream has a header in every such stretch.


class WithoutGaps(io.RawIOBase):
    """The rest of an MPEG file, joined up. FFmpeg would read through a gap again at each seek."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._position = file, 0
        self._parts = _parts(file)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, sum(map(len, self._parts)))[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        offset = self._position
        for part in self._parts:
            if offset < len(part):
                self._file.seek(part[offset])
                data = self._file.read(min(len(buffer), len(part) - offset))
                buffer[: len(data)] = data
                self._position += len(data)
                return len(data)
            offset -= len(part)
        return 0


def _parts(file: IO[bytes]) -> list[range]:
    """The bytes between the gaps, found without reading the whole file. It starts with data."""

    def is_gap(offset: int) -> bool:
        file.seek(offset)
        return file.read(_RUN) == bytes(_RUN)

    def is_data(offset: int) -> bool:
        return not is_gap(offset)

    size = file.seek(0, io.SEEK_END)
    offsets = [max(0, size - _RUN) * step // _SAMPLES for step in range(_SAMPLES + 1)]
    edges, has_changed = [0], is_gap
    for before, offset in itertools.pairwise(offsets):
        if has_changed(offset):
            edges.append(bisect.bisect_left(range(offset), True, before, key=has_changed))
            has_changed = is_data if has_changed is is_gap else is_gap
    return [range(*pair) for pair in zip(edges[::2], [*edges[1::2], size], strict=False)]
