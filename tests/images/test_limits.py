import io
import struct
import subprocess
import sys
import weakref
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

from mirage_guard.errors import LimitError
from mirage_guard.images import limits, open_images
from tests.images.samples import distance, heic, picture, saved, saved_all, scene, seen
from tests.strict import NO_WARNINGS

DOT = Image.new("L", (8, 8))


def claiming(kind, width, height):
    """A tiny file whose header claims a size."""
    data = bytearray(saved(DOT, kind))
    if kind == "PNG":
        struct.pack_into(">II", data, 16, width, height)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    elif kind == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, height, width)
    elif kind == "TIFF":
        struct.pack_into("<I", data, 18, width)
        struct.pack_into("<I", data, 30, height)
    else:
        layout, offset = {"GIF": ("<HH", 6), "BMP": ("<II", 18), "WEBP": ("<HH", 26)}[kind]
        struct.pack_into(layout, data, offset, width, height)
    return bytes(data)


@pytest.fixture
def no_decoding(monkeypatch):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("decoded"))


@pytest.mark.usefixtures("no_decoding")
@pytest.mark.parametrize("kind", ["PNG", "JPEG", "TIFF", "GIF", "BMP", "WEBP"])
def test_a_bomb_is_rejected_from_its_header(kind):
    with pytest.raises(LimitError, match="pixels"):
        open_images(claiming(kind, 16000, 16000))


@pytest.mark.usefixtures("no_decoding")
def test_the_pixel_limit_is_exact():
    assert len(open_images(claiming("PNG", 20000, 10000))[0].key) == 32
    for source in (
        claiming("PNG", 20000, 10001),
        claiming("PNG", 1, 100_000_000),
        Image.new("1", (1, limits.MAX_SIDE + 1)),
        np.broadcast_to(0.5, (20000, 10001, 3)),
    ):
        with pytest.raises(LimitError):
            open_images(source)


def test_bytes_from_every_source(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IMAGE_BYTES", 1000)
    data = saved(scene(), "BMP")
    (tmp_path / "a.bmp").write_bytes(data)
    for source in (data, io.BytesIO(data), tmp_path / "a.bmp", "data:;base64," + "A" * 1400):
        with pytest.raises(LimitError, match="MB"):
            open_images(source)


def test_images_and_pages_count_together():
    pages = saved_all([DOT] * 128, "TIFF")
    assert sum(len(each.frames()) for each in open_images([pages, pages])) == limits.MAX_IMAGES
    for source in (
        [pages, pages, DOT],
        saved_all([DOT] * 257, "TIFF"),
        [None] * 257,
        np.zeros((257, 8, 8, 3), "u1"),
    ):
        with pytest.raises(LimitError, match="256"):
            open_images(source)


def test_a_long_animation_on_a_huge_canvas():
    data = bytearray(saved_all([Image.new("L", (8, 8), level) for level in range(40)], "GIF"))
    struct.pack_into("<HH", data, 6, 8000, 8000)
    with pytest.raises(LimitError, match="40 frames"):
        open_images(data)


def test_a_gif_whose_canvas_grows():
    data = bytearray(saved_all([Image.new("L", (8, 8), level) for level in range(40)], "GIF"))
    descriptor = b",\0\0\0\0\x08\0\x08\0"
    second_frame = data.index(descriptor, data.index(descriptor) + 1)
    struct.pack_into("<HH", data, second_frame + 1, 8000, 8000)
    with pytest.raises(LimitError, match="40 frames"):
        open_images(data)[0].frames()


def test_the_prompt_limit_counts_bytes():
    limits.check_prompt("a" * 999_999 + "\ud800")
    for text in ("a" * 1_000_001, "é" * 500_001):
        with pytest.raises(LimitError, match="1 MB"):
            limits.check_prompt(text)


@pytest.mark.filterwarnings(*NO_WARNINGS)
@pytest.mark.parametrize("kind", ["JPEG", "HEIC", "PNG"])
def test_a_phones_formats_are_not_held_to_pillows_limit(kind, monkeypatch):
    data = heic(scene()) if kind == "HEIC" else saved(scene(), kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert distance(seen(data), scene()) < 3
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(saved(scene())))


def test_elsewhere_pillows_limit_is_a_limit_error(monkeypatch):
    data = saved(scene(), "TIFF")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(LimitError, match="MAX_IMAGE_PIXELS"):
        seen(data)


PILLOW_UNCHANGED = """
from PIL import Image, ImageFile

def settings():
    return {**vars(Image), **vars(ImageFile)}

before = settings()
import mirage_guard.images
print([name for name, value in settings().items() if value is not before.get(name)])
"""


def test_importing_leaves_pillow_as_it_is():
    run = subprocess.run([sys.executable, "-c", PILLOW_UNCHANGED], capture_output=True, text=True)
    assert (run.stdout.strip(), run.stderr) == ("[]", "")


UNDER_A_CAP = """
import resource, sys
from mirage_guard.detector.blank import measure_blankness
from mirage_guard.errors import LimitError
from mirage_guard.images import open_images

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 600_000_000,) * 2)
for path in sys.argv[1:]:
    try:
        print(measure_blankness(open_images(path)[0].frames()[0]).is_blank)
    except LimitError:
        print("limit")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_under_a_memory_cap(tmp_path):
    largest = Image.new("L", (20000, 10000), 255)
    largest.paste(0, (5000, 5000, 9000, 5001))
    largest.save(tmp_path / "largest.jpg")
    largest.save(tmp_path / "largest.png", compress_level=1)
    (tmp_path / "bomb.png").write_bytes(claiming("PNG", 100_000, 100_000))
    with (tmp_path / "huge.png").open("wb") as sparse:
        sparse.truncate(2_000_000_000)
    names = ["largest.jpg", "largest.png", "bomb.png", "huge.png"]
    run = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP, *names], cwd=tmp_path, capture_output=True, text=True
    )
    assert (run.stdout.split(), run.stderr) == (["False", "False", "limit", "limit"], "")


def test_only_a_few_pages_stay_in_memory():
    pages = picture(saved_all([Image.new("1", (700, 4000))] * 12, "TIFF", compression="group4"))
    decoded = [weakref.ref(frame) for frame in pages.each_frame(range(12))]
    assert sum(frame() is not None for frame in decoded) == 2
    assert pages.frame(11).size == (700, 4000)
