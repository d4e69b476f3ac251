from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from mirage_guard.encoders.loading import start_runner
from mirage_guard.encoders.presets import Preset
from mirage_guard.encoders.runtime import Runtime
from mirage_guard.errors import UsageError
from mirage_guard.evaluation.cache import DiskCache, DiskCachedRunner


@pytest.fixture
def embed(tiny_open_clip, tmp_path, drawings):
    """Embeds one pair with a new runner, as a new process would. Says whether the disk had it."""

    def run(change=lambda encoder: None, image=drawings["receipt"]):
        plain, encoded = start_runner(Preset(str(tiny_open_clip)), Runtime()), []
        change(plain.encoder)
        runner = DiskCachedRunner(plain, DiskCache(tmp_path))
        embed_images = plain.encoder.embed_images
        plain.encoder.embed_images = lambda images: encoded.append(1) or embed_images(images)
        (pair,) = runner.embed_pairs([(SimpleNamespace(key="file", pixels=image), "The total?")])
        return pair, not encoded

    return run


def test_a_second_run_reads_the_disk(embed):
    (first, first_hit), (second, second_hit) = embed(), embed()
    assert (first_hit, second_hit) == (False, True)
    assert all(np.array_equal(vars(second)[name], value) for name, value in vars(first).items())


def test_the_same_file_decoded_to_other_pixels_is_encoded_again(embed, drawings):
    embed()
    assert not embed(image=drawings["receipt"].rotate(180))[1]


@pytest.mark.parametrize(
    "change",
    [
        lambda e: setattr(e, "fingerprint", "fine-tuned"),
        lambda e: setattr(e, "preprocess", replace(e.preprocess, mean=[0.1] * 3)),
        lambda e: setattr(e, "_project", lambda layers: -e._project_native(layers)),
    ],
    ids=["weights", "preprocessing", "computation"],
)
def test_a_changed_encoder_is_run_again(embed, change):
    embed()
    assert not embed(change)[1]


def test_a_failed_write_names_the_cache(tmp_path):
    cache = DiskCache(tmp_path)

    def compute_as_the_file_is_damaged(sources):
        cache.path.write_bytes(b"x" * 8192)
        return [b"value"]

    with pytest.raises(UsageError, match=r"cache\.sqlite can't be used"):
        cache.fill("space", {"key": 1}, compute_as_the_file_is_damaged)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert DiskCache("~/mine").path.parent == tmp_path / "mine"
