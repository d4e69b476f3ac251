import base64
import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from mirage_guard.errors import LimitError
from mirage_guard.images import ImageFile, ProviderLimits, UnusableImage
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
