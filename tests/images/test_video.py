import io
import itertools
import struct
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from mirage_guard.errors import LimitError
from mirage_guard.images import ImageFile, ProviderLimits, UnusableImage, limits, open_images
from mirage_guard.images.gaps import WithoutGaps
from mirage_guard.images.packets import UNINDEXED
from mirage_guard.images.video import VIDEO_TYPES
from tests.images.documents import black, fading_in, video
from tests.images.samples import distance, picture, scene

# Each frame's grey level tells which it is.
COUNTING = [Image.new("RGB", (64, 48), (level,) * 3) for level in range(0, 240, 3)]
MIDDLES = np.arange(15, 240, 30)


def levels(source):
    return np.array([np.mean(frame) for frame in picture(source).frames()])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"container": "mov"},
        {"movflags": "frag_keyframe+empty_moov"},
        {"container": "matroska"},
        {"container": "webm", "codec": "libvpx"},
        {"container": "webm", "codec": "libvpx", "live": "1"},
        {"container": "avi", "codec": "mpeg4"},
        {"container": "flv"},
        {"container": "mpeg2video", "codec": "mpeg2video", "rate": 25},
        {"container": "asf", "codec": "wmv2"},
    ],
    ids=str,
)
@pytest.mark.parametrize("keys", [4, 250])
def test_frames_are_evenly_spread(options, keys):
    assert np.abs(levels(video(COUNTING, keys=keys, **options)) - MIDDLES).max() <= 20


def mpeg(container="mpeg", codec="mpeg2video", **options):
    # With grain, since MPEG stamps the time only once in 2 KB, which would hold 20 flat frames.
    grain = np.random.default_rng(0).integers(16, size=(80, 120, 160, 3), dtype=np.uint8)
    frames = [Image.fromarray(3 * n + own) for n, own in enumerate(grain)]
    return video(frames, container=container, codec=codec, rate=25, **options)


@pytest.mark.parametrize("keys", [4, 15, 250])
def test_mpeg_which_has_no_index_is_read_from_key_frames(keys):
    assert np.abs(levels(mpeg(keys=keys)) - MIDDLES).max() <= 20


@pytest.mark.parametrize("container", UNINDEXED)
def test_an_mpeg_with_a_zeroed_middle_is_judged_on_the_rest(container):
    data = mpeg(container, keys=4)
    found = levels(data[: len(data) * 2 // 5] + bytes(500_000) + data[len(data) * 3 // 5 :])
    assert np.abs(found - MIDDLES)[[0, 1, 2, 5, 6, 7]].max() <= 20


@pytest.mark.parametrize("container", UNINDEXED)
def test_an_mpeg_with_other_bytes_in_its_middle_is_too(container):
    data = mpeg(container, keys=4)
    found = levels(data[: len(data) // 2] + b"\xff" * 200_000 + data[len(data) // 2 :])
    assert np.abs(found - MIDDLES).max() <= 20


def test_the_zeros_of_an_unfinished_download_are_not_read(tmp_path):
    data, path = mpeg(keys=4), tmp_path / "clip"
    with path.open("w+b") as file:
        file.write(data)
        file.truncate(50_000_000)
        assert WithoutGaps(file).read() == data.rstrip(b"\0")
    assert np.abs(levels(path) - MIDDLES).max() <= 20


@pytest.mark.parametrize("codec", ["mpeg2video", "libx264"])
@pytest.mark.parametrize("keys", [4, 250])
@pytest.mark.parametrize("is_camcorders", "01")
def test_a_transport_stream(codec, keys, is_camcorders, tmp_path):
    path = tmp_path / "clip"
    path.write_bytes(mpeg("mpegts", codec, keys=keys, mpegts_m2ts_mode=is_camcorders))
    assert np.abs(levels(path) - MIDDLES).max() <= 20


def test_a_transport_stream_may_start_inside_a_packet():
    assert np.abs(levels(mpeg("mpegts", keys=4)[1000:]) - MIDDLES).max() <= 20


@pytest.mark.parametrize("container", UNINDEXED)
def test_joined_recordings_are_sampled_from_both(container):
    joined = picture(mpeg(container, keys=4) * 2)
    assert np.abs(levels(joined) - [30, 90, 150, 210] * 2).max() <= 40
    assert 5.5 < joined.reader.seconds < 7.5


def test_a_transport_stream_is_sent_as_frames():
    files = picture(mpeg("mpegts")).export(ProviderLimits(VIDEO_TYPES | {"image/jpeg"}))
    assert [file.media_type for file in files] == ["image/jpeg"] * 8


@pytest.mark.parametrize("data", [b"G" * 2000, b"#EXTM3U\n" + b"#EXTINF:2,\nG01.ts\n" * 100])
def test_text_and_playlists_are_no_transport_stream(data):
    with pytest.raises(UnusableImage, match="not an image, PDF or video"):
        open_images(data)


def test_a_recording_that_broke_off_is_sampled_over_what_is_left():
    data = video(COUNTING, container="matroska", keys=4)
    found = levels(data[: len(data) * 2 // 3])
    assert (np.diff(found) > 0).all() and found[-1] < MIDDLES[-2]


def test_a_frame_shows_the_picture():
    frames = picture(video(fading_in(scene()))).frames()
    assert np.max(frames[0]) < 3
    assert distance(frames[-1], scene()) < 5


def test_a_clip_of_one_frame():
    assert distance(picture(video([scene()])).frames()[-1], scene()) < 5


def matrix(a, b, c, d):
    return struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30)


@pytest.mark.parametrize(
    ("turn", "entries"),
    [
        ("ROTATE_270", (0, 1, -1, 0)),
        ("FLIP_LEFT_RIGHT", (-1, 0, 0, 1)),
        ("FLIP_TOP_BOTTOM", (1, 0, 0, -1)),
        ("TRANSPOSE", (0, 1, 1, 0)),
        ("TRANSVERSE", (0, -1, -1, 0)),
    ],
)
def test_a_phones_rotation_and_mirroring_are_applied(turn, entries):
    before, _, after = video([scene()] * 2).rpartition(matrix(1, 0, 0, 1))  # The track's is last.
    frame = picture(before + matrix(*entries) + after).frame(0)
    assert distance(frame, scene().transpose(Image.Transpose[turn])) < 5


def test_wide_pixels_are_made_square():
    buffer = io.BytesIO()
    with av.open(buffer, "w", "mp4") as file:
        stream = file.add_stream("libx264", 8, width=120, height=160)
        stream.codec_context.sample_aspect_ratio = Fraction(2)
        file.mux([*stream.encode(av.VideoFrame.from_image(scene((120, 160)))), *stream.encode()])
    assert distance(picture(buffer).frame(0), scene()) < 5


def two_tracks(container, default=None):
    buffer = io.BytesIO()
    with av.open(buffer, "w", container) as file:
        tracks = [file.add_stream("libx264", 8, width=240, height=160) for _ in range(2)]
        if default is not None:
            tracks[default].disposition = av.stream.Disposition.default.value
        for track, image in zip(tracks, [black()[0], scene()], strict=True):
            file.mux([*track.encode(av.VideoFrame.from_image(image)), *track.encode()])
    return buffer.getvalue()


@pytest.mark.parametrize("container", ["mp4", "matroska"])
@pytest.mark.parametrize("default", [None, 0, 1])
def test_the_default_track_is_judged(container, default):
    frame = picture(two_tracks(container, default)).frame(0)
    assert distance(frame, scene() if default else black()[0]) < 5


def without_track(transport_stream, number):
    packets = map(bytes, itertools.batched(transport_stream, 188, strict=True))
    return b"".join(p for p in packets if int.from_bytes(p[1:3]) & 0x1FFF != 0x100 + number)


def test_a_track_that_is_only_listed_is_passed_over():
    assert distance(picture(without_track(two_tracks("mpegts"), 0)).frame(0), scene()) < 5


def test_a_sound_track_that_is_only_listed_is_not_searched_for():
    assert picture(without_track(mpeg("mpegts", loudness=0.0), 1)).reader.has_sound()


def test_an_avi_with_a_palette_is_not_black():
    indexed = scene().quantize(256)
    palette = np.full((256, 4), 255, np.uint8)
    colours = np.reshape(indexed.getpalette(), (-1, 3))
    palette[: len(colours), 1:] = colours
    buffer = io.BytesIO()
    with av.open(buffer, "w", "avi") as file:
        stream = file.add_stream("rawvideo", 8, width=240, height=160, pix_fmt="pal8")
        for _ in range(16):
            frame = av.VideoFrame.from_ndarray((np.asarray(indexed), palette), "pal8")
            file.mux(stream.encode(frame))
    assert all(distance(frame, scene()) < 5 for frame in picture(buffer).frames())


def test_a_file_on_disk_may_pass_the_limit_on_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IMAGE_BYTES", 100)
    path = tmp_path / "clip"
    path.write_bytes(video(COUNTING))
    assert np.abs(levels(path) - MIDDLES).max() < 5
    key = picture(path).key
    path.write_bytes(video(black()))
    assert picture(path).key != key


@pytest.mark.parametrize(("loudness", "expected"), [(None, False), (0.0, False), (0.1, True)])
def test_a_silent_track_is_no_sound(loudness, expected):
    assert picture(video(black(), loudness=loudness)).reader.has_sound() is expected


def test_sound_alone_is_one_black_frame():
    recording = picture(video([], container="webm", loudness=0.1))
    assert [np.max(frame) for frame in recording.frames()] == [0]
    assert recording.reader.has_sound()


def test_what_cannot_be_read_names_the_cause(monkeypatch):
    data = video(COUNTING)
    with pytest.raises(UnusableImage, match="video is damaged"):
        open_images(data[: len(data) // 2])
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(UnusableImage, match=r"mirage-guard\[video\]") as caught:
        open_images(data)
    assert caught.value.cause == "needs_extra"


def test_the_file_is_sent_where_it_is_taken_and_its_frames_elsewhere():
    data, types = video(COUNTING), ProviderLimits().media_types | {"video/mp4"}
    assert picture(data).export(ProviderLimits(types)) == [ImageFile(data, "video/mp4")]
    assert [f.media_type for f in picture(data).export(ProviderLimits())] == ["image/jpeg"] * 8
    with pytest.raises(LimitError, match="Upload it"):
        picture(data).export(ProviderLimits(types, max_request_bytes=100))
