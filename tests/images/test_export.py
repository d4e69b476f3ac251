import base64
import io
import itertools

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from mirage_guard.errors import LimitError
from mirage_guard.images import ImageFile, ProviderLimits, UnusableImage, export_all
from tests.images.samples import (
    dicom,
    distance,
    from_levels,
    heic,
    picture,
    saved,
    saved_all,
    scene,
    tagged,
    written,
)

WITH_GIF = ProviderLimits(ProviderLimits().media_types | {"image/gif"})
LEVELS = np.asarray(scene().convert("L")).astype("u2")
NOISE = from_levels(np.random.default_rng(0).integers(0, 256, (400, 600, 3)))


def opened(file):
    image = Image.open(io.BytesIO(file.data))
    assert image.get_format_mimetype() == file.media_type
    return image


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("RGB", "JPEG"), ("L", "PNG"), ("RGBA", "PNG"), ("RGB", "WEBP"), ("P", "GIF")],
)
def test_the_original_is_sent_when_it_shows_the_same(mode, kind):
    data = saved(scene().convert(mode), kind)
    assert picture(data).export(WITH_GIF) == [ImageFile(data, f"image/{kind.lower()}")]


def ink_on_clear():
    image = Image.new("RGBA", written().size)
    image.putalpha(ImageOps.invert(written()))
    return saved(image, exif=tagged(1))


CONVERTED = {
    "turned": lambda: saved(scene(), "JPEG", exif=tagged(6), comment="Private"),
    "cmyk": lambda: saved(scene().convert("CMYK"), "JPEG", exif=tagged(1)),
    "16-bit": lambda: saved(Image.fromarray(LEVELS * 16), exif=tagged(1)),
    "clear": ink_on_clear,
    "heic": lambda: heic(scene()),
    "dicom": lambda: dicom(LEVELS),
    "pages": lambda: saved_all([written(), scene()], "TIFF", description="Private"),
    "black start": lambda: saved_all([Image.new("RGB", (240, 160)), scene()], "GIF"),
    "array": lambda: LEVELS,
}


@pytest.mark.parametrize("name", CONVERTED)
def test_a_naive_viewer_sees_what_the_guard_saw_and_no_tags(name):
    subject = picture(CONVERTED[name]())
    frames = subject.frames()
    for files in (subject.export(WITH_GIF), [subject.thumbnail(n) for n in range(len(frames))]):
        for file, frame in zip(files, frames, strict=True):
            assert opened(file).mode in ("L", "RGB")
            assert distance(opened(file), frame) < 3
            assert not opened(file).getexif()
            assert b"Private" not in file.data


def test_conversion_keeps_every_pixel():
    large = scene((1800, 1200))
    assert distance(opened(picture(saved(large, "BMP")).export(ProviderLimits())[0]), large) == 0


@pytest.mark.parametrize("source", [saved(scene()), saved(scene(), "JPEG")], ids=["png", "jpeg"])
@pytest.mark.parametrize("media_type", ["image/png", "image/jpeg", "image/webp"])
def test_the_providers_types_and_side(source, media_type):
    (file,) = picture(source).export(ProviderLimits(frozenset({media_type}), max_side=120))
    assert file.media_type == media_type
    assert distance(opened(file), scene((120, 80))) < 4


def test_bytes_are_saved_by_compression_before_size():
    (roomy,) = picture(saved(NOISE)).export(ProviderLimits(max_bytes=300_000))
    (tight,) = picture(saved(NOISE)).export(ProviderLimits(max_bytes=20_000))
    assert len(roomy.data) <= 300_000
    assert opened(roomy).size == NOISE.size
    assert 8_000 < len(tight.data) <= 20_000
    with pytest.raises(LimitError):
        picture(NOISE).export(ProviderLimits(max_bytes=10))


def test_damaged_bytes_are_never_sent():
    with pytest.raises(UnusableImage):
        picture(saved(NOISE, "JPEG")[:5000]).export(ProviderLimits())


@pytest.mark.parametrize(
    ("size", "expected"),
    [((3000, 2000), (768, 512)), ((720, 4320), (256, 1536)), ((9000, 1), (2048, 1))],
)
def test_thumbnail_sizes(size, expected):
    assert opened(picture(saved(scene(size), "JPEG")).thumbnail()).size == expected


def test_image_file_shows_no_pixels():
    file = ImageFile(b"pixels", "image/png")
    assert file.data_url == "data:image/png;base64," + base64.b64encode(b"pixels").decode()
    assert repr(file) == "ImageFile(image/png, 6 bytes)"


def located():
    exif = tagged(1)
    exif.get_ifd(0x8825)[0x1B] = b"Private place"  # The GPS directory.
    return exif


def with_text():
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", "Private Person")
    return text


TAGGED = {
    "JPEG": {"exif": located(), "comment": "Private", "xmp": b"Private", "progressive": True},
    "PNG": {"exif": located(), "pnginfo": with_text()},
    "WEBP": {"exif": located(), "xmp": b"Private"},
}


@pytest.mark.parametrize("kind", TAGGED)
def test_tags_are_removed_without_encoding_again(kind):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    data = saved(scene(), kind, icc_profile=profile, **TAGGED[kind])
    (file,) = picture(data).export(ProviderLimits())
    assert b"Private" in data
    bare = saved(scene(), kind, icc_profile=profile, progressive=True)
    assert file == ImageFile(bare, f"image/{kind.lower()}")


def test_what_a_phone_appends_to_a_jpeg_is_removed_and_a_lost_end_is_added():
    bare = saved(scene(), "JPEG")
    for data in (bare + saved(scene(), "JPEG", exif=located()), bare[:-2]):
        assert picture(data).export(ProviderLimits())[0].data == bare


def test_a_gif_with_a_comment_is_converted():
    (file,) = picture(saved(scene(), "GIF", comment="Private")).export(WITH_GIF)
    assert b"Private" not in file.data


@pytest.mark.parametrize("turn", [0, 90])
def test_a_long_screenshot_is_cut_and_keeps_every_pixel(turn):
    rows = np.arange(9000)[:, None].repeat(300, axis=1)
    strip = from_levels(np.dstack([rows // 256, rows % 256, rows % 2])).rotate(turn, expand=True)
    parts = [np.asarray(opened(file), int) for file in picture(strip).export(ProviderLimits())]
    assert {min(part.shape[:2]) for part in parts} == {300}
    assert max(max(part.shape) for part in parts) <= 2000
    shown = [set((part[..., 0] * 256 + part[..., 1]).flat) for part in parts]
    assert set.union(*shown) == set(range(9000))
    assert all(len(first & second) == 64 for first, second in itertools.pairwise(shown))


def test_a_limit_on_pixels():
    (file,) = picture(saved(scene((1500, 1000)), "JPEG")).export(ProviderLimits(max_pixels=375_000))
    assert opened(file).size == (750, 500)


@pytest.mark.parametrize(("count", "width"), [(2, 240), (3, 120)])
def test_many_images_get_the_smaller_side(count, width):
    files = export_all([picture(scene())] * count, ProviderLimits(many_images=(2, 120)))
    assert [opened(file).width for file in files] == [width] * count


def test_only_the_large_images_shrink_to_fit_a_request():
    small, large = saved(scene()), saved(NOISE)
    pictures = [picture(large), picture(small), picture(large)]
    files = export_all(pictures, ProviderLimits(max_request_bytes=400_000))
    assert 200_000 < sum(len(file.data) for file in files) <= 400_000
    assert files[1].data == small
    with pytest.raises(LimitError, match="3 images"):
        export_all(pictures, ProviderLimits(max_images=2))
