"""Video files, as a few evenly spread frames that are reached by seeking."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mirage_guard.errors import LimitError, require
from mirage_guard.images import limits
from mirage_guard.images.export import ImageFile, ProviderLimits
from mirage_guard.images.reader import Reader
from mirage_guard.images.render import Page, reduction
from mirage_guard.images.unusable import UnusableImage, decoding

SAMPLED_FRAMES = 8

_MAX_FRAMES_AFTER_KEY = 600
_AUDIBLE = 0.003  # Of full scale: -50 dB.
_SECONDS_HEARD = 8  # At each sampled frame.
# FFmpeg is told the format. Left to guess, it also follows playlists to other files and URLs.
_FORMATS = (
    (4, (b"ftypqt", b"moov", b"mdat", b"wide"), "mov", "video/quicktime"),
    (4, (b"ftyp",), "mov", "video/mp4"),
    (0, (b"\x1a\x45\xdf\xa3",), "matroska", "video/webm"),
    (8, (b"AVI ",), "avi", "video/avi"),
    (
        0,
        (b"\x00\x00\x01\xba", b"\x00\x00\x01\xb3"),
        "",
        "video/mpeg",
    ),  # No index to seek by.
    (0, (b"FLV\x01",), "flv", "video/x-flv"),
    (0, (b"\x30\x26\xb2\x75",), "asf", "video/wmv"),
)
VIDEO_TYPES = frozenset(media_type for *_, media_type in _FORMATS)


def video_format(start: bytes) -> tuple[str, str] | None:
    """FFmpeg's name for the container, and its media type. HEIC and AVIF look like MP4 here."""
    matches = (row[2:] for row in _FORMATS if start.startswith(row[1], row[0]))
    return next(matches, None)


class VideoReader(Reader):
    """A file stays on disk, so it may have any size."""

    kind = "video"
    is_lossy = True
    image_count = 1

    def __init__(self, source: bytes | Path, container: str, media_type: str) -> None:
        self._source, self._container, self._media_type = source, container, media_type
        if not container:
            raise UnusableImage("The video is in a format that we don't read.", "unsupported")
        with self._opened() as file:
            stream = _picture_stream(file)
            if stream is None and not file.streams.audio:
                raise UnusableImage("The video is damaged: it has no track.", "undecodable")
            if stream is not None:
                limits.check_size(stream.codec_context.width, stream.codec_context.height)
            self._start, self.seconds = _span(file, stream or file.streams.audio[0])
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
            times = [self._time(position) for position in positions]
            for frame in _frames_at(file, stream, times, self.seconds / SAMPLED_FRAMES / 3):
                limits.check_size(frame.width, frame.height)
                factor = reduction((frame.width, frame.height), side)
                size = {"width": frame.width // factor, "height": frame.height // factor}
                image = frame.to_image(**size, interpolation="AREA")
                yield Page(image.rotate(frame.rotation, expand=True), is_as_stored=True)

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

    def has_sound(self) -> bool:
        """Whether anything is audible after one of the sampled frames. Many tracks are silent."""
        with self._opened() as file:
            return any(
                stream.codec_context is None or self._is_audible(file, stream)
                for stream in file.streams.audio
            )

    def _is_audible(self, file: Any, stream: Any) -> bool:
        for step in range(SAMPLED_FRAMES):
            start = self._start + self.seconds * step / SAMPLED_FRAMES
            as_floats = require("av", "video").AudioResampler("flt")
            file.seek(int(start / stream.time_base), stream=stream)
            for frame in file.decode(stream):
                if (frame.time or 0) > start + _SECONDS_HEARD:
                    break
                if any(np.ptp(f.to_ndarray()) > 2 * _AUDIBLE for f in as_floats.resample(frame)):
                    return True
        return False

    def _time(self, position: int) -> float:
        """The middle of one of the video's equal parts: its very ends are often black."""
        return self._start + self.seconds * (position + 0.5) / SAMPLED_FRAMES

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        source = self._source
        with (
            decoding(self.kind),
            io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as stream,
            require("av", "video").open(stream, "r", self._container) as file,
        ):
            yield file


def _picture_stream(file: Any) -> Any:
    """None for sound alone, which may come with a cover."""
    cover = require("av", "video").stream.Disposition.attached_pic
    stream = next((s for s in file.streams.video if not s.disposition & cover), None)
    if stream is not None and stream.codec_context is None:
        raise UnusableImage("The video is compressed in a way that we don't read.", "unsupported")
    return stream


def _span(file: Any, stream: Any) -> tuple[float, float]:
    """When the stream starts, and how long it is, in seconds."""
    start = float((stream.start_time or 0) * stream.time_base)
    if stream.duration:
        return start, float(stream.duration * stream.time_base)
    if file.duration:
        return start, file.duration / 1e6
    # A browser's recording states no length.
    end = max((packet.pts or 0 for packet in file.demux(stream)), default=0)
    return start, float(end * stream.time_base) - start


def _frames_at(file: Any, stream: Any, times: list[float], tolerance: float) -> Iterator[Any]:
    """For each time, a key frame within `tolerance` before it, else the frame at that time."""
    keys = [_key_frame_before(file, stream, time) for time in times]
    for key, group in itertools.groupby(zip(keys, times, strict=True), lambda pair: pair[0]):
        wanted = [time for _, time in group]
        file.seek(int(wanted[0] / stream.time_base), stream=stream)
        frames = itertools.islice(file.decode(stream), _MAX_FRAMES_AFTER_KEY)
        frame = next(frames)
        for time in wanted:
            while time - key > tolerance and (frame.time or 0) < time:
                if (following := next(frames, None)) is None:
                    break
                frame = following
            yield frame


def _key_frame_before(file: Any, stream: Any, time: float) -> float:
    file.seek(int(time / stream.time_base), stream=stream)
    packet = next(file.demux(stream))
    return float((packet.pts or packet.dts or 0) * stream.time_base)
