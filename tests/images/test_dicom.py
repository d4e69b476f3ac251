import io
import sys

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import Dataset, uid

from mirage_guard.errors import LimitError
from mirage_guard.images import ProviderLimits, UnusableImage, limits, open_images
from tests.images.samples import dicom, distance, picture, scene, seen

GREY = scene().convert("L")
LEVELS = np.asarray(GREY).astype("u2")
RESCALE = {"RescaleSlope": 2, "RescaleIntercept": -1000}
# Shows stored values 400 to 655 as black to white.
WINDOW = {"WindowCenter": [56, 400], "WindowWidth": [512, 2000]}


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def with_bone(levels):
    """One value far outside the window, which would wash out a plain stretch."""
    stored = levels + 400
    stored[20, 195] = 4000
    return stored


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless]
)
def test_rescale_and_first_window(syntax):
    assert distance(seen(dicom(with_bone(LEVELS), syntax=syntax, **RESCALE, **WINDOW)), GREY) < 1


def test_monochrome1_is_inverted():
    data = dicom(with_bone(255 - LEVELS), "MONOCHROME1", **RESCALE, **WINDOW)
    assert distance(seen(data), GREY) < 1


def test_an_enhanced_file_keeps_its_window_in_functional_groups():
    shared = item(PixelValueTransformationSequence=[item(**RESCALE)])
    own = item(FrameVOILUTSequence=[item(**WINDOW)])
    data = dicom(
        with_bone(LEVELS),
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=[own],
    )
    assert distance(seen(data), GREY) < 1


def test_a_lookup_table_in_place_of_a_window():
    table = item(LUTDescriptor=[256, 400, 8])
    table.add_new("LUTData", "US", list(range(256)))
    assert distance(seen(dicom(with_bone(LEVELS), VOILUTSequence=[table])), GREY) < 0.1


@pytest.mark.parametrize("window", [{}, {"WindowCenter": 30000, "WindowWidth": 10}])
def test_without_a_useful_window_the_measured_range_is_shown(window):
    stored = LEVELS * 3 + 5000
    stored[0, 0] = 0
    assert distance(seen(dicom(stored, PixelPaddingValue=0, **window)), GREY) < 0.1


def test_colour_and_palette():
    assert distance(seen(dicom(np.asarray(scene()), "RGB")), scene()) == 0
    indexed = scene().quantize(8)
    table = np.reshape(indexed.getpalette(), (-1, 3)).astype("<u2") * 257
    tags = {}
    for name, column in zip(("Red", "Green", "Blue"), table.T, strict=True):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [len(table), 0, 16]
        tags[f"{name}PaletteColorLookupTableData"] = column.tobytes()
    assert distance(seen(dicom(np.asarray(indexed), "PALETTE COLOR", **tags)), indexed) == 0


def test_a_cine_loop_is_sampled():
    loop = np.stack([np.roll(LEVELS, 10 * step, axis=1) for step in range(9)]).astype("u1")
    frames = picture(dicom(loop)).frames()
    for frame, expected in zip(frames, loop[::2], strict=True):
        assert distance(frame, Image.fromarray(expected)) == 0


def test_a_file_without_a_preamble():
    dataset = pydicom.dcmread(io.BytesIO(dicom(LEVELS, SpecificCharacterSet="ISO_IR 100")))
    buffer = io.BytesIO()
    pydicom.dcmwrite(buffer, Dataset(dict(dataset.items())), implicit_vr=True)
    assert b"DICM" not in buffer.getvalue()
    assert distance(seen(buffer.getvalue()), GREY) == 0


def test_limits_come_from_the_header(monkeypatch):
    with pytest.raises(LimitError, match="megapixels"):
        open_images(dicom(LEVELS, Rows=60000, Columns=60000))
    deflated = dicom(LEVELS, syntax=uid.DeflatedExplicitVRLittleEndian)
    monkeypatch.setattr(limits, "MAX_IMAGE_BYTES", 2 * len(deflated))
    with pytest.raises(LimitError, match="MB"):
        open_images(deflated)


def test_without_the_extra_the_message_names_it(monkeypatch):
    data = dicom(LEVELS)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(UnusableImage, match=r'pip install "mirage-guard\[dicom\]"') as caught:
        seen(data)
    assert caught.value.cause == "needs_extra"


def test_every_frame_is_sent():
    loop = np.stack([np.roll(LEVELS, 5 * step, axis=1) for step in range(30)]).astype("u1")
    files = picture(dicom(loop)).export(ProviderLimits())
    assert np.array_equal([np.asarray(Image.open(io.BytesIO(file.data))) for file in files], loop)
    with pytest.raises(LimitError, match="30 images, and the provider takes 20"):
        picture(dicom(loop)).export(ProviderLimits(max_images=20))


def test_high_throughput_jpeg_2000():
    # One decoder reads both kinds of code stream, so the older kind stands in.
    dataset = pydicom.dcmread(io.BytesIO(dicom(LEVELS, syntax=uid.JPEG2000Lossless)))
    dataset.file_meta.TransferSyntaxUID = uid.HTJ2KLossless
    buffer = io.BytesIO()
    dataset.save_as(buffer)
    assert distance(seen(buffer.getvalue()), seen(dicom(LEVELS))) == 0


@pytest.mark.parametrize("value", [None, 0])
def test_a_rescale_that_is_empty_or_zero_is_none(value):
    data = dicom(LEVELS, RescaleSlope=value, RescaleIntercept=value)
    assert distance(seen(data), GREY) == 0


def test_numbers_with_a_decimal_comma():
    tags = RESCALE | {"RescaleSlope": "2.000", "WindowCenter": ["56.00", "400"], "WindowWidth": 512}
    data = dicom(with_bone(LEVELS), **tags)
    data = data.replace(b"2.000", b"2,000").replace(b"56.00", b"56,00")
    assert distance(seen(data), GREY) < 1


def test_a_video_in_dicom_is_unsupported_and_not_damaged():
    dataset = pydicom.dcmread(io.BytesIO(dicom(LEVELS, syntax=uid.RLELossless)))
    dataset.file_meta.TransferSyntaxUID = uid.MPEG4HP41
    buffer = io.BytesIO()
    dataset.save_as(buffer)
    with pytest.raises(UnusableImage, match="is a video") as caught:
        open_images(buffer)
    assert caught.value.cause == "unsupported"


@pytest.mark.parametrize(
    ("size", "tags"),
    [
        ((240, 80), {"PixelAspectRatio": [2, 1]}),
        ((180, 160), {"PixelAspectRatio": [3, 4]}),
        ((240, 80), {"PixelSpacing": [0.5, 0.25], "PixelAspectRatio": [1, 1]}),
        ((120, 160), {"ImagerPixelSpacing": [0.1, 0.2]}),
        (
            (240, 80),
            {
                "SharedFunctionalGroupsSequence": [
                    item(PixelMeasuresSequence=[item(PixelSpacing=[2, 1])])
                ]
            },
        ),
    ],
)
def test_pixels_are_made_square(size, tags):
    data = dicom(np.asarray(GREY.resize(size)), **tags)
    (sent,) = picture(data).export(ProviderLimits())
    assert distance(seen(data), GREY) < 2
    assert distance(Image.open(io.BytesIO(sent.data)), GREY) < 2


@pytest.mark.parametrize("spacing", [None, 0.5, [0, 0], [0, 1], [1, 5000], [0.5, 0.5001]])
def test_a_spacing_that_is_unusable_or_square_changes_nothing(spacing):
    assert distance(seen(dicom(LEVELS, PixelSpacing=spacing)), GREY) == 0


@pytest.mark.parametrize(("written", "height"), [(b"0,50", 320), (b"n/a ", 160)])
def test_a_spacing_that_is_not_a_plain_number(written, height):
    data = dicom(LEVELS, PixelSpacing=["0.50", "0.25"]).replace(b"0.50", written)
    assert seen(data).size == (240, height)
