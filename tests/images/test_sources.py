import base64
import io
import os
import pickle
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote_from_bytes

import httpx2
import numpy as np
import pytest
from PIL import Image, ImageDraw

from mirage_guard import GuardedVLM
from mirage_guard.errors import ArgumentTypeError, UsageError
from mirage_guard.images import ProviderLimits, UnusableImage, open_images, open_url
from mirage_guard.testing import FakeDetector, FakeVLM
from tests.images.samples import distance, picture, saved, saved_all, scene, seen, tagged, written

PNG = saved(scene())
RGB = np.asarray(scene())


@pytest.mark.parametrize(
    "source",
    [
        PNG,
        bytearray(PNG),
        memoryview(PNG),
        scene(),
        "data:image/png;base64," + base64.b64encode(PNG).decode(),
        " DATA:image/jpeg;BASE64," + base64.encodebytes(PNG).decode(),
        "data:;base64," + base64.urlsafe_b64encode(PNG).decode().rstrip("="),
        "data:image/png," + quote_from_bytes(PNG),
        RGB,
        RGB.transpose(2, 0, 1),
        RGB[None],
        RGB / 255,
        RGB.astype("f4"),
        RGB.astype(int),
        RGB.astype("u2") * 257,
        np.asarray(scene().convert("RGBA")),
    ],
    ids=lambda source: type(source).__name__,
)
def test_sources_give_the_same_pixels(source):
    assert distance(seen(source), scene()) == 0


def test_paths(tmp_path, monkeypatch):
    (tmp_path / "a.png").write_bytes(PNG)
    monkeypatch.setenv("HOME", str(tmp_path))
    for source in (tmp_path / "a.png", str(tmp_path / "a.png"), "~/a.png"):
        assert distance(seen(source), scene()) == 0


def test_masks_and_single_channels():
    mask = np.asarray(written()) > 127
    for source in (mask, mask.astype(int), mask[None], mask[..., None].astype("f4")):
        assert distance(seen(source), Image.fromarray(mask)) == 0


def test_tensors():
    import torch

    levels = torch.tensor(RGB).permute(2, 0, 1)
    for tensor in (levels, (levels / 255).requires_grad_(), (levels / 255).bfloat16()):
        assert distance(seen(tensor), scene()) < 0.6
    assert len(open_images(torch.stack([levels, levels]))) == 2


@pytest.mark.parametrize("shape", [(3, 50, 3), (50, 60, 7), (50,), (), (1, 1, 3, 50, 60)])
def test_ambiguous_layout(shape):
    with pytest.raises(UsageError, match=r"layout .* ambiguous"):
        open_images(np.zeros(shape, "u1"))


@pytest.mark.parametrize(
    "array", [RGB / 127.5 - 1, RGB / 70, RGB * 9.5, RGB * np.nan, RGB.astype(int) - 100]
)
def test_ambiguous_range(array):
    with pytest.raises(UsageError, match=r"range .* ambiguous"):
        open_images(array)


@pytest.mark.parametrize(
    "source", [3, {"url": "a"}, [[PNG]], io.StringIO("a"), np.full((9, 9), "a"), iter([PNG])]
)
def test_wrong_types(source):
    with pytest.raises(ArgumentTypeError):
        open_images(source)


@pytest.mark.parametrize(
    "source",
    [None, [], b"", "", "a\0b", ".", io.BytesIO(), np.zeros((0, 9)), Image.new("L", (0, 0))],
)
def test_missing(source):
    with pytest.raises(UnusableImage) as caught:
        open_images(source)
    assert caught.value.cause == "missing"


def test_the_message_says_which_image_and_survives_pickling():
    with pytest.raises(UnusableImage) as caught:
        open_images([PNG, "private/folder/gone.png", PNG])
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error) == "Image 2 of 3: The image file does not exist."
    assert error.cause == "missing"


@pytest.mark.parametrize("text", [base64.b64encode(PNG * 9).decode(), "Is my rash infectious?"])
def test_a_string_that_is_no_path_is_not_quoted(text):
    with pytest.raises(UnusableImage) as caught:
        open_images(text)
    assert str(caught.value).startswith("The image file does not exist")
    assert len(str(caught.value)) < 70


def test_open_url_never_reads_a_file(tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(PNG)
    for url in (str(path), path.as_uri()):
        with pytest.raises(UnusableImage, match="not a data:, http or https URL"):
            open_url(url, allow_private_urls=True)


@pytest.mark.parametrize("opener", [io.BytesIO, tempfile.SpooledTemporaryFile])
def test_a_file_is_read_whole_and_left_as_it_was(opener):
    with opener() as file:
        scene().save(file, "PNG")
        for position in (file.tell(), 7):
            file.seek(position)
            assert distance(seen(file), scene()) == 0
            assert file.tell() == position
    with pytest.raises(UnusableImage, match="closed"):
        open_images(file)


@pytest.mark.parametrize("enforce", [True, False])
def test_an_async_upload_says_how_to_pass_it(enforce):
    class Upload:
        async def read(self, size=-1):
            return PNG

    with pytest.raises(ArgumentTypeError, match=r"pass await file\.read\(\)"):
        GuardedVLM(FakeVLM(), detector=FakeDetector(), enforce=enforce).ask(Upload(), "Why?")


def test_an_http_response_says_how_to_pass_it():
    with pytest.raises(ArgumentTypeError, match="Response is not a binary file: pass its bytes"):
        open_images(httpx2.Response(200, content=PNG))


@pytest.mark.parametrize("suffix", ["png", "jpg", "gif", "tif"])
@pytest.mark.parametrize("enforce", [True, False])
def test_a_closed_pil_image_is_missing_not_damaged(tmp_path, suffix, enforce):
    scene().save(path := tmp_path / f"a.{suffix}")
    with Image.open(path) as left_its_block, path.open("rb") as file:
        lost_its_file = Image.open(file)
    loaded = Image.open(path)
    loaded.load()
    loaded.close()
    vlm = GuardedVLM(FakeVLM(), detector=FakeDetector(), enforce=enforce)
    for image in (left_its_block, lost_its_file, loaded):
        answer = vlm.ask(image, "Why?")
        assert (answer.refused, answer.verdict.reason) == (enforce, "no_image")
        assert answer.verdict.explanation.startswith("The PIL image is closed")


def test_a_pipe():
    reading, writing = os.pipe()
    os.write(writing, PNG)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        assert distance(seen(pipe), scene()) == 0


def test_later_edits_by_the_caller_change_nothing():
    array, image, data = np.array(written()), written(), bytearray(saved(written()))
    pictures = open_images([array, image, data])
    array[:] = 0
    image.close()
    data.clear()
    assert [distance(each.frames()[0], written()) for each in pictures] == [0, 0, 0]


def test_an_opened_pil_image_is_left_usable(tmp_path):
    scene((1600, 1000)).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as image:
        assert seen(image).size == (800, 500)
        assert distance(image, scene((1600, 1000))) < 2
    with Image.open(tmp_path / "a.jpg") as unread:
        pass
    with pytest.raises(UnusableImage):
        open_images(unread)


def test_a_pil_image_with_pages_means_all_unless_turned_to_one():
    image = Image.open(io.BytesIO(saved_all([written(), scene()], "TIFF")))
    assert len(picture(image).frames()) == 2
    image.load()
    assert len(picture(image).frames()) == 2
    assert image.tell() == 0
    image.seek(1)
    assert distance(seen(image), scene()) == 0
    assert image.tell() == 1


@pytest.mark.parametrize("data", [saved(written()), saved_all([written(), scene()], "TIFF")])
def test_a_redacted_pil_image_is_not_swapped_for_its_file(data):
    image = Image.open(io.BytesIO(data))
    ImageDraw.Draw(image).rectangle((0, 0, 200, 120), fill=0)
    (file,) = picture(image).export(ProviderLimits())
    assert distance(Image.open(io.BytesIO(file.data)), image) == 0


def test_exif_that_the_caller_removed_is_not_sent():
    image = Image.open(io.BytesIO(saved(scene(), "JPEG", exif=tagged(1))))
    del image.info["exif"]
    assert b"Private" not in picture(image).export(ProviderLimits())[0].data


def test_keys_follow_what_is_seen():
    indexed, recoloured, turned = scene().quantize(8), scene().quantize(8), scene()
    recoloured.putpalette(indexed.getpalette()[::-1])
    turned.info["exif"] = tagged(3).tobytes()
    flat = [Image.new("L", size) for size in ((20, 30), (30, 20))]
    sources = [PNG, saved(written()), scene(), turned, indexed, recoloured, *flat]
    keys = [each.key for each in open_images(sources)]
    assert len(set(keys)) == len(sources)
    assert keys == [each.key for each in open_images(sources)]


def test_a_picture_passes_through_and_can_be_shared_by_threads():
    shared = picture(saved_all([scene(), written()], "TIFF"))
    assert picture(shared) is shared
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda _: shared.export(ProviderLimits()), range(16)))
    assert results == [results[0]] * 16
    assert shared.frame(1) is shared.frames()[1]


def test_importing_loads_no_heavy_library():
    heavy = "{'torch', 'pydicom', 'pillow_heif', 'httpx2'}"
    code = f"import sys, mirage_guard.images; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
