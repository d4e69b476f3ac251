import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from mirage_guard.detector.blank import measure_blankness
from mirage_guard.errors import LimitError, UsageError
from mirage_guard.images import ProviderLimits, UnusableImage, limits, open_images
from tests.images.samples import dicom, heic, saved, saved_all, scene, tagged
from tests.strict import NO_WARNINGS

SMALL = scene((48, 32))
FILES = {
    **{kind: saved(SMALL, kind, exif=tagged(6)) for kind in ("JPEG", "PNG", "WEBP", "AVIF")},
    **{kind: saved(SMALL, kind) for kind in ("BMP", "ICO", "JPEG2000", "PPM", "PCX", "QOI")},
    **{f"{k} frames": saved_all([SMALL, SMALL.rotate(9)], k) for k in ("GIF", "PNG", "TIFF")},
    "HEIC": heic(SMALL),
    "DICOM": dicom(np.asarray(SMALL.convert("L")), WindowCenter=100, WindowWidth=200),
}
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


def outcome(source):
    """Run the whole layer, checking what it gives. Only our own errors may stop it."""
    try:
        for picture in open_images(source):
            frames = picture.frames()
            assert len(picture.export(ProviderLimits())) == len(frames) > 0
            assert picture.thumbnail().data.startswith(b"\xff\xd8")
            for frame in frames:
                assert frame.mode == "RGB"
                assert all(map(math.isfinite, dataclasses.astuple(measure_blankness(frame))))
    except (UnusableImage, LimitError, UsageError) as error:
        return str(error)
    return "read."


@pytest.mark.filterwarnings("ignore::UserWarning")  # The decoders' remarks on damaged tags.
@pytest.mark.parametrize("name", FILES)
@seeded
@given(data=st.data())
def test_damaged_files_raise_only_our_errors(name, data):
    file = bytearray(FILES[name])
    places = st.integers(0, len(file) - 1) | st.integers(0, min(len(file) - 1, 64))
    for place, value in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=6)):
        file[place] = value
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MAX_PIXELS", 500_000)  # Keeps a mutated size quick.
        assert outcome(file[: data.draw(st.none() | places)]).endswith(".")


@pytest.mark.filterwarnings(*NO_WARNINGS)
@settings(seeded, max_examples=200)
@given(
    arrays(
        st.sampled_from(["u1", "u2", ">u2", "i1", "i8", "f2", "f4", "f8", "?"]),
        array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=20),
    )
)
def test_any_array_is_read_or_explained(array):
    before = array.tobytes()
    assert "damaged" not in outcome(array)
    assert array.tobytes() == before


@pytest.mark.filterwarnings(*NO_WARNINGS)
@settings(seeded, max_examples=200)
@given(st.sampled_from(Image.MODES), st.integers(1, 70), st.integers(1, 900), st.integers(0, 9))
def test_every_mode_and_size_is_read(mode, width, height, seed):
    noise = np.random.default_rng(seed).bytes(4 * width * height)
    assert outcome(Image.frombytes(mode, (width, height), noise)) == "read."
