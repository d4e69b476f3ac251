"""Half-precision batches on each device that is present, against float32 on the CPU."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from benchmarks.random_models import save_random_models
from mirage_guard import Detector
from mirage_guard.detector import calibration_file
from mirage_guard.detector.scorer import Scorer
from mirage_guard.detector.screening import Screen
from mirage_guard.encoders.loading import load_vlm_runner, start_runner
from mirage_guard.encoders.presets import Preset, second_look_for
from mirage_guard.encoders.runtime import Runtime, best_runtime
from mirage_guard.errors import EncoderError
from mirage_guard.images import open_images

PRESENT = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}


@dataclass(frozen=True)
class LikeAGpu(Runtime):
    batch_size = 8


@pytest.fixture(scope="module", params=[*PRESENT, "cpu"])
def runtime(request):
    if request.param == "cpu":
        return LikeAGpu(dtype=torch.float16)
    if not PRESENT[request.param]:
        pytest.skip(f"there is no {request.param} device")
    return best_runtime(request.param)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    save_random_models(folder := tmp_path_factory.mktemp("random"), small=True)
    return str(folder)


@pytest.fixture
def pairs(drawings):
    frames = Screen().frames(open_images(list(drawings.values())))
    return [(frame, text) for text in ("total", "what is the total 7") for frame in frames]


def error(found, exact):
    found, exact = np.float32(found), np.float32(exact)
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


def test_the_first_look_agrees(folder, runtime, pairs):
    found, exact = (
        start_runner(Preset(folder), r).embed_pairs(pairs) for r in (runtime, Runtime())
    )
    for one, other in zip(found, exact, strict=True):
        assert error(one.image, other.image) < 0.02
        assert error(one.text, other.text) < 0.02
        assert np.allclose(one.curve, other.curve, atol=5e-3)


def test_the_second_look_agrees(folder, runtime, pairs):
    found, exact = (
        load_vlm_runner(second_look_for(folder), start_runner(Preset(folder), r)).read_pairs(pairs)
        for r in (runtime, Runtime())
    )
    assert max(map(error, found, exact, strict=True)) < 0.05


def test_threads_that_share_batches_get_their_own_results(folder, runtime, pairs):
    alone, shared = (start_runner(Preset(folder), runtime) for _ in range(2))
    with ThreadPoolExecutor(len(pairs)) as pool:
        found = list(pool.map(lambda pair: shared.embed_pairs([pair])[0], pairs))
    for one, pair in zip(found, pairs, strict=True):
        (other,) = alone.embed_pairs([pair])
        assert max(error(one.image, other.image), error(one.text, other.text)) < 0.01


def test_a_detector_gives_a_verdict_for_each_pair(folder, runtime, drawings):
    portable = calibration_file.read_calibration(calibration_file.PORTABLE)
    detector = Detector().with_scorer(Scorer(start_runner(Preset(folder), runtime), portable))
    assert 0 < detector.check(drawings["receipt"], "", expect="the total").p_related < 1
    verdicts = detector.check_many((image, "what is the total") for image in drawings.values())
    assert [verdict.checked for verdict in verdicts] == [True] * len(drawings)


@pytest.mark.skipif(not PRESENT["cuda"], reason="there is no cuda device")
def test_running_out_of_device_memory_is_an_error_and_passes(folder, pairs):
    runner = start_runner(Preset(folder), best_runtime("cuda"))
    embed = runner.encoder.embed_images
    runner.encoder.embed_images = lambda images: torch.empty(2**45, device="cuda")
    with pytest.raises(EncoderError, match="ran out of memory"):
        runner.embed_pairs(pairs)
    runner.encoder.embed_images = embed
    assert len(runner.embed_pairs(pairs)) == len(pairs)
