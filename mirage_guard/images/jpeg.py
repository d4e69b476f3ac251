"""JPEG files: their segments, and a way to open those of 200-megapixel phones."""

import io
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from PIL.JpegImagePlugin import JpegImageFile

END_OF_IMAGE = 0xD9

_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # Not those that occur among the pixels.
_START_OF_FRAME = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_START_OF_SCAN = 0xDA


class Segment(NamedTuple):
    marker: int
    start: int
    end: int


def segments(data: bytes) -> Iterator[Segment]:
    """Those of the first picture in the file. Its compressed pixels lie between them."""
    position = 2
    while found := _MARKER.search(data, position):
        marker = found[0][1]
        if marker == END_OF_IMAGE:
            yield Segment(marker, *found.span())
            return
        position = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        yield Segment(marker, found.start(), position)


class LargeJpeg(JpegImageFile):
    """Opens at any size. Pillow's own limit is lower than ours, and process-wide."""

    def __init__(self, data: bytes) -> None:
        self._encoded = data
        # The decoder reads ahead, so a file that lacks only its end marker needs a few more bytes.
        super().__init__(io.BytesIO(data if data.endswith(b"\xff\xd9") else data + bytes(16)))

    def _open(self) -> None:
        # Pillow parses a copy of the header that claims one pixel. The decoder gets the real file.
        parts = segments(self._encoded)
        size_at = next(part.start for part in parts if part.marker in _START_OF_FRAME) + 5
        end = next(part.end for part in parts if part.marker == _START_OF_SCAN)
        header = bytearray(self._encoded[:end])
        height, width = struct.unpack_from(">HH", header, size_at)
        struct.pack_into(">HH", header, size_at, 1, 1)
        file, self.fp = self.fp, io.BytesIO(header)
        super()._open()
        self.fp, self._size = file, (width, height)
        if self.tile[0].extents:  # Newer Pillows leave them out.
            self.tile = [self.tile[0]._replace(extents=(0, 0, width, height))]

    def load_read(self, read_bytes: int) -> bytes:
        """Unlike Pillow's, never makes up the end of a file that is cut short."""
        assert self.fp is not None
        return self.fp.read(read_bytes)
