"""JPEG files: their header's segments, and a way to open those of 200-megapixel phones."""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from PIL.JpegImagePlugin import JpegImageFile

_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")  # Those that a length follows.
_START_OF_FRAME = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_START_OF_SCAN = 0xDA


class Segment(NamedTuple):
    marker: int
    start: int
    end: int


def header_segments(data: bytes) -> Iterator[Segment]:
    """The segments up to the compressed pixels; the last is the start of the scan."""
    position = 2
    while found := _MARKER.search(data, position):
        (length,) = struct.unpack_from(">H", data, found.end())
        position = found.end() + length
        yield Segment(found[0][1], found.start(), position)
        if found[0][1] == _START_OF_SCAN:
            return


class LargeJpeg(JpegImageFile):
    """Opens at any size. Pillow's own limit is lower than ours, and process-wide."""

    def __init__(self, data: bytes) -> None:
        self._encoded = data
        super().__init__(io.BytesIO(data))

    def _open(self) -> None:
        # Pillow parses a copy of the header that claims one pixel. The decoder gets the real file.
        segments = list(header_segments(self._encoded))
        size_at = next(s.start for s in segments if s.marker in _START_OF_FRAME) + 5
        header = bytearray(self._encoded[: segments[-1].end])
        height, width = struct.unpack_from(">HH", header, size_at)
        struct.pack_into(">HH", header, size_at, 1, 1)
        file, self.fp = self.fp, io.BytesIO(header)
        super()._open()
        self.fp, self._size = file, (width, height)
        if self.tile[0].extents:  # Newer Pillows leave them out.
            self.tile = [self.tile[0]._replace(extents=(0, 0, width, height))]
