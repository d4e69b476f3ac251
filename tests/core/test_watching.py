"""With `enforce=False`, `ask` sends what it was given."""

import base64
import io

import pytest

from mirage_guard import GuardedVLM, Reason
from mirage_guard.errors import LimitError
from mirage_guard.images import ProviderLimits, limits
from mirage_guard.testing import FakeDetector, FakeVLM
from tests.fake_provider import FakeProvider
from tests.images.samples import saved, scene

PHOTO = saved(scene(), "JPEG")
QUESTION = "What colour is the house?"


class Pipe(io.BytesIO):
    def seekable(self):
        return False


class Failing(FakeDetector):
    def _score(self, jobs):
        raise RuntimeError


@pytest.fixture(params=["bytes", "pipe", "file", "path", "data URL"])
def given(request, tmp_path):
    def given(data):
        (tmp_path / "upload").write_bytes(data)
        return {
            "bytes": data,
            "pipe": Pipe(data),
            "file": io.BytesIO(data),
            "path": tmp_path / "upload",
            "data URL": f"data:;base64,{base64.b64encode(data).decode()}",
        }[request.param]

    return given


def watched(image, question=QUESTION, detector=None, backend=None, enforce=False):
    backend = backend or FakeVLM()
    vlm = GuardedVLM(backend, detector=detector or FakeDetector(), enforce=enforce)
    answer = vlm.ask(image, question)
    assert (answer, backend.calls[-1].prompt) == (backend.answer, question)
    return answer.verdict.reason, [file.data for file in backend.calls[-1].images]


def test_after_a_failure_of_the_guard(given):
    assert watched(given(PHOTO), detector=Failing()) == (Reason.GUARD_FAILED, [PHOTO])


@pytest.mark.parametrize("enforce", [False, {"blank_image"}])
def test_a_file_that_we_cannot_read(enforce, given):
    cut, unknown = PHOTO[:-900], b"An unknown format"
    assert watched([PHOTO, given(cut)], enforce=enforce) == (Reason.UNREADABLE_IMAGE, [PHOTO, cut])
    assert watched(given(unknown), enforce=enforce) == (Reason.UNREADABLE_IMAGE, [unknown])


@pytest.mark.parametrize("limit", ["MAX_IMAGE_BYTES", "MAX_PIXELS", "MAX_PROMPT_BYTES"])
def test_past_a_limit(limit, given, monkeypatch):
    monkeypatch.setattr(limits, limit, 10)
    assert watched(given(PHOTO)) == (Reason.GUARD_FAILED, [PHOTO])
    with pytest.raises(LimitError):
        watched(given(PHOTO), enforce=True)


def test_pixels_in_memory_past_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_PIXELS", 10)
    assert len(watched(scene())[1]) == 1


def test_more_images_than_we_or_the_provider_take():
    assert watched([PHOTO] * 257) == (Reason.GUARD_FAILED, [PHOTO] * 257)
    backend = FakeVLM()
    backend.limits = ProviderLimits(max_images=1)
    assert watched([PHOTO] * 2, backend=backend) == (Reason.LOCAL_MATCH, [PHOTO] * 2)


def test_a_url_is_fetched_once_and_a_private_one_never():
    detector = Failing()
    with FakeProvider() as server:
        server.files["/a"] = PHOTO
        assert watched(f"{server.url}/a") == (Reason.UNREADABLE_IMAGE, [])
        detector.allow_private_urls = True
        assert watched(f"{server.url}/a", detector=detector)[1] == [PHOTO]
        assert len(server.requests) == 1
