"""Finds a time in a video's stream of packets."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mirage_guard.errors import require

UNINDEXED = ("mpeg", "mpegts")

_STEPS_BACK = (0, 1, 4, 16, 64)  # Seconds.
_LATEST = 1e7  # Seconds: past the end of any video.
_NEAR = 4096  # Bytes.
_CLOCK_READINGS = 64
_REORDERING = 1.0  # Seconds by which a frame may be stored out of order.


def span(file: Any, stream: Any) -> tuple[float, float]:
    """When the stream starts, and how long it is, in seconds.

    A header may state no length, as in a browser's recording; or that of a longer sound track; or
    more than is left of a recording that broke off. So the last packets are read too.
    """
    start = float((stream.start_time or 0) * stream.time_base)
    stated_end = start + float(stream.duration * stream.time_base) if stream.duration else _LATEST
    for time in (stated_end, start):  # In some formats, a seek past the end finds nothing.
        packets = (packet for packet in packets_from(file, stream, time) if packet.size)
        ends = (time_of(p) + float((p.duration or 0) * stream.time_base) for p in packets)
        if end := max(ends, default=0):
            break
    return start, max(0, min(end, stated_end) - start)


def joined_length(file: Any, stream: Any) -> float:
    """Roughly the seconds of MPEG recordings that were joined end to end. 0 for one recording.

    Their clock restarts at each join, so a time does not name one place in the file.
    """
    if file.format.name not in UNINDEXED:
        return 0
    offsets = (file.size * step // _CLOCK_READINGS for step in range(_CLOCK_READINGS))
    times = itertools.takewhile(math.isfinite, (_time_at(file, stream, at) for at in offsets))
    steps = [after - before for before, after in itertools.pairwise(times)]
    if min(steps, default=0) > -_REORDERING:
        return 0
    return max(_REORDERING, sum(step for step in steps if step > -_REORDERING))


def from_key_frame(file: Any, stream: Any, time: float) -> Iterator[Any]:
    """MPEG has no index, so a seek may land between key frames. Then we step back to find one."""
    for seconds_back in _STEPS_BACK:
        packets = packets_from(file, stream, time - seconds_back)
        for packet in packets:
            if packet.is_keyframe and not (seconds_back and time_of(packet) > time):
                return itertools.chain([packet], packets)
            if time_of(packet) > time:
                break
    return packets_from(file, stream, time)


def packets_from(file: Any, stream: Any, time: float) -> Iterator[Any]:
    """From where a seek lands: before that time if it can, or else after it."""
    if file.format.name in UNINDEXED:
        return from_byte(file, stream, _byte_before(file, stream, time))
    errors = require("av", "video").FFmpegError
    offset = max(int(time / stream.time_base), stream.start_time or 0)
    try:
        file.seek(offset, stream=stream)
    except errors:
        file.seek(offset, stream=stream, backward=False)
    packets: Iterator[Any] = file.demux(stream)
    return packets


def _byte_before(file: Any, stream: Any, time: float) -> int:
    """By bisection. FFmpeg's own search gives up at damage, and may pass the first key frame."""
    low, high = 0, file.size
    while high - low > _NEAR:
        middle = (low + high) // 2
        if _time_at(file, stream, middle) < time:
            low = middle
        else:
            high = middle
    return low


def _time_at(file: Any, stream: Any, byte: int) -> float:
    """The first time stamp after that byte. Infinite if there is none."""
    stamped = (p for p in from_byte(file, stream, byte) if p.pts is not None)
    return next(map(time_of, stamped), math.inf)


def from_byte(file: Any, stream: Any, byte: int) -> Iterator[Any]:
    file.seek(byte, stream=stream, unsupported_byte_offset=True)
    return _demuxed(file, stream)


def _demuxed(file: Any, stream: Any) -> Iterator[Any]:
    while True:
        with suppress(BlockingIOError):  # FFmpeg says "try again" after each 64 KB of damage.
            yield from file.demux(stream)
            return


def decoded(packets: Iterator[Any]) -> Iterator[Any]:
    """Like a player, this skips what is damaged."""
    for packet in packets:
        with suppress(require("av", "video").InvalidDataError):
            yield from packet.decode()


def time_of(packet: Any) -> float:
    return float((packet.pts or packet.dts or 0) * packet.stream.time_base)
