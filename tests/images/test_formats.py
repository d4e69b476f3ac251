import io
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageDraw, ImageOps, TiffImagePlugin

from mirage_guard.images import UnusableImage, open_images
from tests.images.samples import (
    distance,
    heic,
    is_blank,
    picture,
    png_chunk,
    saved,
    saved_all,
    scene,
    seen,
    tagged,
    written,
)

T = Image.Transpose
STORED = {
    2: T.FLIP_LEFT_RIGHT,
    3: T.ROTATE_180,
    4: T.FLIP_TOP_BOTTOM,
    5: T.TRANSPOSE,
    6: T.ROTATE_90,
    7: T.TRANSVERSE,
    8: T.ROTATE_270,
}
GREY = scene().convert("L")
LEVELS = np.asarray(GREY)


@pytest.mark.parametrize(
    "kind", ["PNG", "JPEG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "JPEG2000", "PPM", "QOI", "PCX"]
)
def test_formats_are_read_by_content(kind, tmp_path):
    path = tmp_path / "Фото café (1).png"
    path.write_bytes(saved(scene(), kind))
    assert seen(path).mode == "RGB"
    assert distance(seen(path), scene()) < 3
    assert not is_blank(path)


def test_icon_gives_its_largest_size():
    assert distance(seen(saved(scene((64, 64)), "ICO")), scene((64, 64))) == 0


def test_heic_is_upright():
    sideways = heic(scene().transpose(STORED[6]), exif=tagged(6).tobytes())
    assert distance(seen(heic(scene())), scene()) < 3
    assert distance(seen(sideways), scene()) < 3


def test_heic_without_the_extra_names_it(monkeypatch):
    data = heic(scene())
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(UnusableImage, match=r'pip install "mirage-guard\[heic\]"') as caught:
        seen(data)
    assert caught.value.cause == "needs_extra"


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_orientation(kind, orientation):
    data = saved(scene().transpose(STORED[orientation]), kind, exif=tagged(orientation))
    loaded = Image.open(io.BytesIO(data))
    loaded.load()
    for source in (data, Image.open(io.BytesIO(data)), loaded, ImageOps.exif_transpose(loaded)):
        assert distance(seen(source), scene()) < 3


def test_damaged_exif_is_ignored():
    assert distance(seen(saved(scene(), exif=b"Exif\0\0not a directory")), scene()) == 0


@pytest.mark.parametrize(
    ("mode", "kind"), [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("YCbCr", "TIFF"), ("LAB", "TIFF")]
)
def test_colour_models(mode, kind):
    if mode == "YCbCr" and Image.__version__ < "13":
        pytest.skip("Older Pillows can't read an uncompressed YCbCr TIFF.")
    assert distance(seen(saved(scene().convert(mode), kind)), scene()) < 3


def test_cmyk_with_a_profile_that_does_not_fit():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert distance(seen(saved(scene().convert("CMYK"), "JPEG", icc_profile=profile)), scene()) < 3


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (LEVELS.astype("u2") * 257, "PNG"),
        (LEVELS.astype("u2") * 256, "TIFF"),
        (LEVELS.astype("u2") * 16, "PNG"),
        (LEVELS.astype("u2") * 4, "PNG"),
        (LEVELS.astype("u2"), "PNG"),
        ((LEVELS.astype("u2") * 16).astype(">u2"), "TIFF"),
        (LEVELS.astype("u2") * 8 + 31744, "PNG"),
        (LEVELS.astype("i4") * 8 - 1024, "TIFF"),
        (LEVELS.astype("f4") / 255, "TIFF"),
        (LEVELS.astype("f4"), "TIFF"),
        (np.where(LEVELS == 0, np.nan, LEVELS / 255).astype("f4"), "TIFF"),
    ],
)
def test_deep_samples(values, kind):
    assert distance(seen(saved(Image.fromarray(values), kind)), GREY) < 1


def test_a_dark_picture_widened_to_16_bits_stays_dark():
    dark = LEVELS // 20
    wide = Image.fromarray(dark.astype("u2") * 257)
    assert distance(seen(saved(wide)), Image.fromarray(dark)) == 0


def test_16_bit_tiff_where_white_is_zero():
    negative = Image.fromarray((255 - LEVELS).astype("u2") * 257)
    assert distance(seen(saved(negative, "TIFF", tiffinfo={262: 0})), GREY) == 0


def on_clear(ink, mode="RGBA"):
    image = Image.new(mode, written().size, ink)
    image.putalpha(ImageOps.invert(written()))
    return image


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_ink_on_a_clear_page_stays_legible(mode):
    assert distance(seen(saved(on_clear("black", mode))), written()) < 0.1
    assert distance(seen(saved(on_clear("white", mode))), written(paper=0, ink=255)) < 0.1


def test_light_and_dark_ink_on_one_clear_page_both_show():
    image = on_clear("black")
    ImageDraw.Draw(image).rectangle((20, 90, 280, 110), fill="white")
    frame = seen(saved(image)).convert("L")
    assert frame.getextrema() == (0, 255)
    assert 100 < frame.getpixel((0, 0)) < 160


def test_palette_whose_clear_entry_is_black():
    text = written().point(lambda level: 255 * (level > 127))
    image = Image.frombytes("P", text.size, text.point(lambda level: level == 0).tobytes())
    image.putpalette([0, 0, 0, 0, 0, 0])
    assert distance(seen(saved(image, transparency=0)), text) == 0


def test_pixels_hidden_by_transparency_do_not_count():
    hidden = scene()
    hidden.putalpha(0)
    assert is_blank(saved(hidden))


def test_every_page_of_a_tiff():
    pages = [Image.new("L", (50, 70), 255), written().convert("1"), scene()]
    frames = picture(saved_all(pages, "TIFF", compression="tiff_lzw")).frames()
    assert [distance(*pair) for pair in zip(frames, pages, strict=True)] == [0, 0, 0]


def test_tiff_pages_have_their_own_orientation_and_previews_are_skipped():
    buffer = io.BytesIO()
    pages = [(scene().transpose(STORED[6]), {274: 6}), (scene((24, 16)), {254: 1}), (scene(), {})]
    with TiffImagePlugin.AppendingTiffWriter(buffer) as writer:
        for page, tags in pages:
            page.save(writer, "TIFF", tiffinfo=tags)
            writer.newFrame()
    assert [distance(frame, scene()) for frame in picture(buffer.getvalue()).frames()] == [0, 0]


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "AVIF"])
def test_an_animation_is_sampled_from_first_frame_to_last(kind):
    fade = [Image.blend(Image.new("RGB", (240, 160)), scene(), step / 8) for step in range(9)]
    data = saved_all(fade, kind, duration=50)
    frames = picture(data).frames()
    assert max(distance(*pair) for pair in zip(frames, fade[::2], strict=True)) < 4
    assert not is_blank(data)


def test_the_gain_map_of_a_phone_photo_is_not_a_page():
    assert distance(seen(saved_all([scene(), GREY], "MPO")), scene()) < 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_large_images_reduce_alike(kind):
    frame = seen(saved(scene((2400, 1600)), kind))
    assert distance(frame, scene((600, 400))) < 2


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"<!DOCTYPE html><html>404</html>", "web page"),
        (b"%PDF-1.7 ...", "PDF"),
        (b'<?xml version="1.0"?><svg></svg>', "SVG"),
        (saved(scene(), "EPS"), "not an image, PDF or video"),
        (saved(scene(), "JPEG")[:650], "JPEG image is damaged"),
        (saved(scene())[:300], "PNG image is damaged"),
    ],
    ids=["html", "pdf", "svg", "eps", "cut jpeg", "cut png"],
)
def test_what_is_not_an_image_is_named(data, words):
    with pytest.raises(UnusableImage, match=words) as caught:
        open_images(data)[0].frames()
    assert caught.value.cause == "undecodable"


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "HEIC"])
def test_the_hosts_tolerance_of_cut_files_changes_nothing(kind, monkeypatch):
    data = heic(scene()) if kind == "HEIC" else saved(scene(), kind)
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", True)
    assert distance(seen(data), scene()) < 3
    with pytest.raises(UnusableImage, match="damaged"):
        seen(data[: len(data) * 3 // 4])


def test_a_jpeg_that_lacks_only_its_end_marker_is_whole():
    data = saved(scene(), "JPEG")
    assert distance(seen(data[:-2]), seen(data)) == 0


@pytest.mark.parametrize(
    "chunk",
    [
        png_chunk(b"zTXt", b"Raw profile type xmp\0\0" + zlib.compress(b"history" * 300_000)),
        png_chunk(b"iCCP", b"printer\0\0" + zlib.compress(bytes(2_000_000))),
        png_chunk(b"tEXt", b"Title\0old").replace(b"old", b"new"),
    ],
    ids=["long editing history", "large profile", "stale checksum"],
)
@pytest.mark.parametrize("at", [33, -12], ids=["before the pixels", "after them"])
def test_a_pngs_tags_do_not_make_it_damaged(chunk, at):
    data = saved(scene())
    assert distance(seen(data[:at] + chunk + data[at:]), scene()) == 0


def test_a_pngs_orientation_may_be_in_a_text_chunk():
    exif = tagged(3).tobytes()
    profile = b"Raw profile type exif\0\0" + zlib.compress(b"\nexif\n1\n" + exif.hex().encode())
    xmp = b'XML:com.adobe.xmp\0\0\0\0\0<a tiff:Orientation="3"/>'
    data = saved(scene().rotate(180))
    for chunk in (png_chunk(b"zTXt", profile), png_chunk(b"iTXt", xmp)):
        assert distance(seen(data[:33] + chunk + data[33:]), scene()) == 0


@pytest.mark.parametrize(("rows", "dpi"), [(60, (204, 98)), (120, (204, 196))])
def test_a_fax_has_its_true_shape(rows, dpi):
    lines = written().resize((300, rows)).convert("1", dither=Image.Dither.NONE)
    assert distance(seen(saved(lines, "TIFF", compression="group3", dpi=dpi)), written()) < 5


def test_a_tiff_that_pillow_lacks_a_mode_for_is_not_just_called_damaged():
    data = saved(Image.fromarray(LEVELS.astype("f4")), "TIFF")
    bits, half = (struct.pack("<HHII", 258, 3, 1, count) for count in (32, 16))
    with pytest.raises(UnusableImage, match="a kind that we don't read"):
        seen(data.replace(bits, half))
