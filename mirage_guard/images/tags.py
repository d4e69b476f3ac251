"""Removes the tags of an image file, such as where a photo was taken, without re-encoding it."""

import struct
from collections.abc import Iterator

from mirage_guard.images import jpeg

_JPEG_TAGS = {*range(0xE0, 0xF0), 0xFE}  # Application segments, and comments.
_JPEG_COLOURS = (b"JFIF\0", b"ICC_PROFILE\0", b"Adobe")
_PNG_PICTURE = b"IHDR PLTE IDAT IEND tRNS gAMA cHRM sRGB iCCP cICP sBIT pHYs".split()
_PNG_PIXELS = b"IHDR PLTE IDAT IEND tRNS acTL fcTL fdAT eXIf".split()
_PNG_ORIENTATION = (b"exif\0", b"Raw profile type exif\0", b"XML:com.adobe.xmp\0\0")
_WEBP_PICTURE = (b"VP8 ", b"VP8L", b"VP8X", b"ALPH", b"ICCP", b"ANIM", b"ANMF")
_WEBP_TAG_FLAGS = 0b1100


def without_tags(kind: str, data: bytes) -> bytes | None:
    """None if the file may hold tags that only re-encoding removes."""
    match kind:
        case "JPEG":
            return _jpeg(data)
        case "PNG":
            return _png(data)
        case "WEBP":
            return _webp(data)
        case "GIF" if b"XMP DataXMP" not in data and b"\x21\xfe" not in data[:2048]:
            return data
    return data if kind == "BMP" else None


def _jpeg(data: bytes) -> bytes:
    """What follows the picture goes too: phones append other pictures, and video."""
    kept, position = [], 0
    for marker, start, end in jpeg.segments(data):
        if marker in _JPEG_TAGS and not data.startswith(_JPEG_COLOURS, start + 4):
            kept.append(data[position:start])
            position = end
        elif marker == jpeg.END_OF_IMAGE:
            return b"".join([*kept, data[position:end]])
    return b"".join([*kept, data[position:], bytes([0xFF, jpeg.END_OF_IMAGE])])


def png_to_decode(data: bytes) -> bytes:
    """Without the tags that we don't use. Pillow rejects a file if one is large or damaged."""
    kept = (
        chunk
        for name, chunk in _png_chunks(data)
        if name in _PNG_PIXELS or bytes(chunk[8:32]).startswith(_PNG_ORIENTATION)
    )
    return b"".join([data[:8], *kept])


def _png(data: bytes) -> bytes:
    return data[:8] + b"".join(chunk for name, chunk in _png_chunks(data) if name in _PNG_PICTURE)


def _png_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    position, name = 8, b""
    while name != b"IEND" and position + 8 <= len(data):
        length, name = struct.unpack_from(">I4s", data, position)
        if not name.isalpha():  # Such as the zeros that fill an unfinished download.
            return
        yield name, memoryview(data)[position : position + length + 12]
        position += length + 12


def _webp(data: bytes) -> bytes:
    body, position = bytearray(b"WEBP"), 12
    while position + 8 <= len(data):
        name, length = struct.unpack_from("<4sI", data, position)
        end = position + 8 + length + length % 2
        if name in _WEBP_PICTURE:
            body += data[position:end]
        position = end
    if body[4:8] == b"VP8X":
        body[12] &= ~_WEBP_TAG_FLAGS
    return b"RIFF" + struct.pack("<I", len(body)) + bytes(body)
