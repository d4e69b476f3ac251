"""Video files, as a few evenly spread frames that are reached by seeking."""

import io
import itertools
import math
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mirage_guard.errors import LimitError, require
from mirage_guard.images import limits
from mirage_guard.images.export import ImageFile, ProviderLimits
from mirage_guard.images.gaps import WithoutGaps
from mirage_guard.images.packets import (
    UNINDEXED,
    decoded,
    from_byte,
    from_key_frame,
    joined_length,
    packets_from,
    span,
    time_of,
)
from mirage_guard.images.reader import Reader
from mirage_guard.images.render import Page, reduction
from mirage_guard.images.unusable import UnusableImage, decoding

SAMPLED_FRAMES = 8

_MAX_FRAMES_AFTER_KEY = 600
_NO_FRAME = "The video is damaged: no frame decodes."
_AUDIBLE = 0.003  # Of full scale: -50 dB.
_SECONDS_HEARD = 8  # At each sampled frame.
# FFmpeg is told the format. Left to guess, it also follows playlists to other files and URLs.
_FORMATS = (
    (4, (b"ftypqt", b"moov", b"mdat", b"wide", b"free", b"skip"), "mov", "video/quicktime"),
    (4, (b"ftyp",), "mov", "video/mp4"),
    (0, (b"\x1a\x45\xdf\xa3",), "matroska", "video/webm"),
    (8, (b"AVI ",), "avi", "video/avi"),
    (0, (b"\x00\x00\x01\xba",), "mpeg", "video/mpeg"),
    (0, (b"\x00\x00\x01\xb3",), "mpegvideo", "video/mpeg"),
    (0, (b"FLV\x01",), "flv", "video/x-flv"),
    (0, (b"\x30\x26\xb2\x75",), "asf", "video/wmv"),
)
# A transport stream has no header, and may start inside a packet. So five packets in a row tell it:
# of 188 bytes, or of 192 from a camcorder, each with a sync byte and an unscrambled payload.
_TRANSPORT_STREAM = re.compile(
    rb".{0,191}?(?:(?:G..[\x10-\x3f].{184}){4}|(?:G..[\x10-\x3f].{188}){4})G", re.DOTALL
)
# Those that can be sent whole. Providers don't list transport streams.
VIDEO_TYPES = frozenset(media_type for *_, media_type in _FORMATS)


def video_format(start: bytes) -> tuple[str, str] | None:
    """FFmpeg's name for the container, and its media type, from a file's first kilobyte.

    HEIC and AVIF look like MP4 here.
    """
    if _TRANSPORT_STREAM.match(start):
        return "mpegts", "video/mp2t"
    matches = (row[2:] for row in _FORMATS if start.startswith(row[1], row[0]))
    return next(matches, None)


class VideoReader(Reader):
    """A file stays on disk, so it may have any size."""

    kind = "video"
    is_lossy = True
    image_count = 1

    def __init__(self, source: bytes | Path, container: str, media_type: str) -> None:
        self._source, self._container, self._media_type = source, container, media_type
        with self._opened() as file:
            stream = _picture_stream(file)
            if stream is None and not file.streams.audio:
                raise UnusableImage("The video is damaged: it has no track.", "undecodable")
            if stream is not None:
                limits.check_size(stream.codec_context.width, stream.codec_context.height)
            self._start, self.seconds = span(file, stream or file.streams.audio[0])
            self._joined_seconds = joined_length(file, stream) if stream is not None else 0
            self.seconds = self._joined_seconds or self.seconds
            self.positions = range(SAMPLED_FRAMES if stream is not None else 1)

    def content(self) -> Iterator[bytes]:
        if isinstance(self._source, bytes):
            yield self._source
        else:  # Hashing gigabytes would cost more than the check.
            status = self._source.stat()
            yield repr((self._source, status.st_size, status.st_ctime_ns)).encode()

    def render(self, positions: Sequence[int], side: int | None) -> Iterator[Page]:
        with self._opened() as file:
            if (stream := _picture_stream(file)) is None:  # A player shows sound alone as black.
                yield Page(Image.new("RGB", (640, 360)), is_as_stored=True)
                return
            if stream.codec_context.pix_fmt == "pal8":  # Only the first packet has the palette.
                next(decoded(file.demux(stream)), None)
            frames = (
                (_frame_by_bytes(file, stream, position) for position in positions)
                if self._joined_seconds
                else self._frames_at(file, stream, [*map(self._time, positions)])
            )
            for frame in frames:
                yield Page(_shown(frame, stream, side), is_as_stored=True)

    def original(self, limits: ProviderLimits) -> ImageFile | None:
        if self._media_type not in limits.media_types:
            return None
        source = self._source
        size = len(source) if isinstance(source, bytes) else source.stat().st_size
        if size > limits.max_request_bytes:
            raise LimitError(
                f"The video is larger than the {limits.max_request_bytes / 1e6:.0f} MB that the "
                "provider takes in a request. Upload it, and ask through guard(client)."
            )
        data = source if isinstance(source, bytes) else source.read_bytes()
        return ImageFile(data, self._media_type)

    def is_decoded_in_full(self) -> bool:
        """False if key frames are so rare that an earlier frame stood in for a sampled one."""
        with self._opened() as file:
            if (stream := _picture_stream(file)) is None or self._joined_seconds:
                return True
            for time in map(self._time, self.positions):
                packets = itertools.islice(
                    from_key_frame(file, stream, time), _MAX_FRAMES_AFTER_KEY, None
                )
                if (first_unread := next(packets, None)) and time_of(first_unread) < time:
                    return False
        return True

    def has_sound(self) -> bool:
        """Whether anything is audible after one of the sampled frames. Many tracks are silent."""
        with self._opened() as file:
            return any(  # A track that we can't decode, or can't find at the start, may be audible.
                not getattr(stream.codec_context, "rate", 0) or self._is_audible(file, stream)
                for stream in file.streams.audio
            )

    def _is_audible(self, file: Any, stream: Any) -> bool:
        for step in range(SAMPLED_FRAMES):
            start = self._start + self.seconds * step / SAMPLED_FRAMES
            as_floats = require("av", "video").AudioResampler("flt")
            for frame in decoded(packets_from(file, stream, start)):
                if (frame.time or 0) > start + _SECONDS_HEARD:
                    break
                if any(np.ptp(f.to_ndarray()) > 2 * _AUDIBLE for f in as_floats.resample(frame)):
                    return True
        return False

    def _frames_at(self, file: Any, stream: Any, times: list[float]) -> Iterator[Any]:
        """For each time, a key frame shortly before it, else the frame that is showing then."""
        tolerance = self.seconds / SAMPLED_FRAMES / 3
        keys = [time_of(next(from_key_frame(file, stream, time))) for time in times]
        for key, group in itertools.groupby(zip(keys, times, strict=True), lambda pair: pair[0]):
            wanted = [time for _, time in group]
            # Some streams need a run of frames before the first is whole, which their end lacks.
            for start in (wanted[0], wanted[0] - self.seconds / 2):
                packets = from_key_frame(file, stream, start)
                frames = decoded(itertools.islice(packets, _MAX_FRAMES_AFTER_KEY))
                if frame := next(frames, None):
                    break
            else:
                raise UnusableImage(_NO_FRAME, "undecodable")
            following = frame
            for time in wanted:
                while time - key > tolerance and following and (following.time or 0) <= time:
                    frame, following = following, next(frames, None)
                yield frame

    def _time(self, position: int) -> float:
        """The middle of one of the video's equal parts: its very ends are often black."""
        return self._start + self.seconds * (position + 0.5) / SAMPLED_FRAMES

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        source = self._source
        with (
            decoding(self.kind),
            io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as stream,
        ):
            readable = WithoutGaps(stream) if self._container in UNINDEXED else stream
            with require("av", "video").open(readable, "r", self._container) as file:
                yield file


def _picture_stream(file: Any) -> Any:
    """The default track, else the first. None for sound alone, which may come with a cover."""
    flags = require("av", "video").stream.Disposition

    def rank(track: Any) -> tuple[bool, bool]:
        # A broadcast may list tracks that were not recorded.
        is_absent = track.codec_context is not None and not track.codec_context.width
        return not is_absent, bool(track.disposition & flags.default)

    tracks = (track for track in file.streams.video if not track.disposition & flags.attached_pic)
    stream = max(tracks, key=rank, default=None)
    if stream is not None and stream.codec_context is None:
        raise UnusableImage("The video is compressed in a way that we don't read.", "unsupported")
    return stream


def _frame_by_bytes(file: Any, stream: Any, position: int) -> Any:
    """The key frame after the middle of one of the file's equal parts, or of an earlier part."""
    for part in range(position, -2, -1):
        packets = from_byte(file, stream, max(0, int(file.size * (part + 0.5) / SAMPLED_FRAMES)))
        if frame := next(decoded(itertools.dropwhile(lambda p: not p.is_keyframe, packets)), None):
            return frame
    raise UnusableImage(_NO_FRAME, "undecodable")


def _shown(frame: Any, stream: Any, side: int | None) -> Image.Image:
    """As a player shows it: with square pixels, and turned and mirrored as its matrix says."""
    width = math.ceil(frame.width * float(stream.sample_aspect_ratio or 1))
    limits.check_size(max(width, frame.width), frame.height)
    factor = reduction((width, frame.height), side)
    image: Image.Image = frame.to_image(
        width=width // factor, height=frame.height // factor, interpolation="AREA"
    )
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
        if a * d < b * c:
            image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    return image.rotate(frame.rotation, expand=True)
