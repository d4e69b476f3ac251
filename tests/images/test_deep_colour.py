import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps, TiffImagePlugin

from mirage_guard.images import ProviderLimits
from tests.images.samples import (
    distance,
    is_blank,
    picture,
    png_chunk,
    scene,
    seen,
    tagged,
    written,
)

LEVELS = np.asarray(scene()).astype("u2")


def png(samples, extra=b""):
    height, width, bands = samples.shape
    header = struct.pack(">IIBB3x", width, height, 16, 2 if bands == 3 else 6)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = png_chunk(b"IHDR", header), extra, png_chunk(b"IDAT", zlib.compress(rows))
    return b"".join([b"\x89PNG\r\n\x1a\n", *chunks, png_chunk(b"IEND", b"")])


def tiff(samples, order="<", *, is_compressed=False, is_planar=False, orientation=1):
    planes = np.moveaxis(samples, 2, 0) if is_planar else [samples]
    strips = [plane.astype(order + "u2").tobytes() for plane in planes]
    strips = [zlib.compress(strip) if is_compressed else strip for strip in strips]
    sizes = [len(strip) for strip in strips]
    tags = TiffImagePlugin.ImageFileDirectory_v2(prefix=b"II" if order == "<" else b"MM")
    tags.update({256: samples.shape[1], 257: len(samples), 258: (16,) * 3, 262: 2, 277: 3})
    tags.update({259: 8 if is_compressed else 1, 274: orientation, 284: 2 if is_planar else 1})
    tags.update({273: tuple(sum(sizes[:n]) for n in range(len(sizes))), 279: tuple(sizes)})
    buffer = io.BytesIO()
    tags.save(buffer)
    return buffer.getvalue() + b"".join(strips)


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_a_cameras_values_in_a_png(bits):
    data = png(LEVELS << bits - 8)
    assert distance(seen(data), scene()) < 1
    assert not is_blank(data)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("is_planar", [False, True])
def test_a_cameras_values_in_a_tiff(order, is_compressed, is_planar):
    if is_planar and not is_compressed and Image.__version__ < "13":
        pytest.skip("Older Pillows read uncompressed planes as 8-bit.")
    layout = {"is_compressed": is_compressed, "is_planar": is_planar, "orientation": 6}
    assert distance(seen(tiff(np.rot90(LEVELS * 4), order, **layout)), scene()) < 1


def test_each_page_of_a_tiff_has_its_own_depth():
    buffer = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(buffer) as writer:
        for samples in (LEVELS * 256, LEVELS * 4, LEVELS[::-1] * 16):
            writer.write(tiff(samples))
            writer.newFrame()
    pairs = zip(picture(buffer).frames(), [scene(), scene(), ImageOps.flip(scene())], strict=True)
    assert max(distance(*pair) for pair in pairs) < 1


def test_a_pngs_orientation_is_kept():
    exif = png_chunk(b"eXIf", tagged(6).tobytes()[6:])
    assert distance(seen(png(np.rot90(LEVELS * 4), exif)), scene()) < 1


@pytest.mark.parametrize("opaque", [4095, 65535])
def test_alpha_has_either_scale(opaque):
    alpha = np.full(LEVELS.shape[:2], opaque)
    assert distance(seen(png(np.dstack([LEVELS * 16, alpha]))), scene()) < 1


def test_black_ink_on_a_clear_page_is_not_changed():
    alpha = (255 - np.asarray(written(), "u2")) * 257
    assert distance(seen(png(np.dstack([0 * alpha] * 3 + [alpha]))), written()) < 0.1


@pytest.mark.parametrize("samples", [LEVELS * 256 + 200, LEVELS * 100, LEVELS // 20 * 257])
def test_full_range_colour_keeps_its_high_bytes(samples):
    data = png(samples)
    assert np.array_equal(seen(data), samples >> 8)
    assert picture(data).export(ProviderLimits())[0].data == data


def test_the_provider_gets_the_scaled_picture():
    (file,) = picture(png(LEVELS * 4)).export(ProviderLimits())
    assert distance(Image.open(io.BytesIO(file.data)), scene()) < 1
