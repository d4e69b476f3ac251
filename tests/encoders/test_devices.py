from dataclasses import dataclass

import numpy as np
import pytest
import torch

from mirage_guard.detector.screening import Screen
from mirage_guard.encoders.loading import start_runner
from mirage_guard.encoders.presets import Preset
from mirage_guard.encoders.runner import Runner
from mirage_guard.encoders.runtime import Runtime, best_runtime
from mirage_guard.encoders.work_queue import WorkQueue
from mirage_guard.errors import EncoderError
from mirage_guard.images import open_images


@dataclass(frozen=True)
class BatchingRuntime(Runtime):
    """A CPU that takes batches as a GPU does."""

    batch_size = 8


@pytest.fixture
def pairs(drawings):
    frames = Screen().frames(open_images(list(drawings.values())))
    return [(frame, text) for text in ("a receipt", "what is the total due") for frame in frames]


@pytest.mark.parametrize(
    ("cuda", "mps", "device"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_the_best_device_present_is_chosen(monkeypatch, cuda, mps, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    runtime = best_runtime()
    assert runtime.device.type == device
    assert (runtime.dtype == torch.float16) == (runtime.batch_size > 1) == (device != "cpu")


@pytest.mark.parametrize("device", ["cuda:0", "gpu"])
def test_a_device_that_is_not_there_is_named(monkeypatch, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(EncoderError, match=device):
        best_runtime(device)


def test_a_cpu_without_native_bfloat16_stays_in_float32(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    assert best_runtime("cpu").dtype == torch.float32


def test_half_precision_batches_agree_with_float32(tiny_open_clip, pairs):
    exact = start_runner(Preset(str(tiny_open_clip)), Runtime()).embed_pairs(pairs)
    fast = start_runner(Preset(str(tiny_open_clip)), BatchingRuntime(dtype=torch.float16))
    for one, other in zip(exact, fast.embed_pairs(pairs), strict=True):
        assert np.allclose(one.curve, other.curve, atol=5e-3)
        assert np.allclose(one.image, other.image, atol=5e-3)


def test_batches_shrink_when_memory_runs_out_and_the_guard_recovers(tiny_open_clip, pairs):
    encoder = start_runner(Preset(str(tiny_open_clip)), BatchingRuntime()).encoder
    embed, room, sizes = encoder.embed_images, [0], []

    def embed_within_room(images):
        sizes.append(len(images))
        if len(images) > room[0]:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return embed(images)

    encoder.embed_images = embed_within_room
    runner = Runner("tiny", encoder, WorkQueue(8))
    with pytest.raises(EncoderError, match="ran out of memory"):
        runner.embed_pairs(pairs)
    room[0], sizes[:] = 5, []

    assert len(runner.embed_pairs(pairs)) == len(pairs)
    assert sizes == [8, 4, 4, 4]
