"""What a file in a request is, whichever API carries it and however little it declares."""

import mimetypes
import re
from contextlib import suppress

from mirage_guard.gate.messages import Attachment, ImagePart
from mirage_guard.images.pdf import PDF
from mirage_guard.images.sources import decode_base64, media_type_of
from mirage_guard.providers.wire import Json

_BASE64 = re.compile(r"[\w+/=\s-]{24,}", re.ASCII)
_DATA_URL = re.compile(r"\s*data:([^;,]*)[^,]{0,200},", re.IGNORECASE)
_TEXT = re.compile(r"text/|application/(json|xml|x-yaml|yaml)")
_UNDECLARED = ("", "application/octet-stream")
_MAX_TEXT = 12_000  # Characters of base64.


def read_file(
    part: Json, source: str | None, media_type: str = "", name: str = "", *, default: str = ""
) -> ImagePart | Attachment:
    """`source` is a URL or base64, or None for a file that only the provider can read.

    `default` is the media type that the part's own type implies.
    """
    header = _DATA_URL.match(source or "")
    is_bare = bool(source and _BASE64.fullmatch(source[:200]))
    start = _decoded(source, header.end() if header else 0) if header or is_bare else b""
    declared = (
        header[1] if header else "",
        media_type,
        default,
        mimetypes.guess_type(name or (source or "")[:2000])[0] or "",
    )
    kind = next((t.lower() for t in declared if t.lower() not in _UNDECLARED), "")
    kind = kind or media_type_of(start)
    url, data = (None, source) if is_bare else (source, None)
    if kind.startswith("image/") or kind == "application/dicom":
        return ImagePart(part, url, data)
    # Only inline video in a format that we read is judged. One behind a URL is often hours long.
    is_video = kind.startswith("video/") and bool(header or is_bare)
    is_video = is_video and (not start or media_type_of(start).startswith("video/"))
    if is_video or (kind == PDF and source is not None):
        return ImagePart(part, url, data, is_document=True)
    if _TEXT.match(kind):
        return Attachment("text", start.decode(errors="replace"))
    return Attachment("sound" if kind.startswith("audio/") else "file")


def _decoded(source: str | None, offset: int) -> bytes:
    with suppress(ValueError):
        start = "".join((source or "")[offset : offset + _MAX_TEXT].split())
        return decode_base64(start[: len(start) // 4 * 4].encode("ascii"))
    return b""
