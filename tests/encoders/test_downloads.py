"""Verifying and repairing a model's files, with a stand-in for the hub."""

import hashlib

import pytest
from huggingface_hub import constants

from mirage_guard.encoders import checksums, presets
from mirage_guard.errors import EncoderError

FILES = {"config.json": b"{}", "tokenizer.model": b"ids", "model.safetensors": b"w" * 6_000_000}
MODEL = presets.Preset(
    "some/model", "0" * 40, files={n: hashlib.sha256(data).hexdigest() for n, data in FILES.items()}
)
DAMAGES = {
    "zeroed": lambda data: data[:1000] + bytes(64) + data[1064:],
    "cut": lambda data: data[:-1],
}


@pytest.fixture(autouse=True)
def fetched(tmp_path, monkeypatch):
    """The names of the files that the hub was asked for."""
    cache, names = tmp_path / "hub/models--some--model/snapshots" / MODEL.revision, []

    def fetch(source, name, *, revision, local_dir, force_download):
        file = (local_dir or cache) / name
        if force_download or not file.exists():
            names.append(name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(FILES[name])
        return file

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fetch)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(checksums, "user_cache_path", lambda name: tmp_path / "ours")
    return names


@pytest.fixture
def hashed(monkeypatch):
    names, digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda f, h: names.append(f.name) or digest(f, h))
    return names


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("own_folder", [False, True])
def test_damage_is_an_error_and_download_repairs_it(tmp_path, fetched, damage, own_folder):
    to = tmp_path / "weights" if own_folder else None
    load = (lambda: presets.verify_folder(to)) if to else (lambda: presets.download(MODEL))
    weights = presets.repair(MODEL, to) / "model.safetensors"
    load()
    weights.write_bytes(DAMAGES[damage](weights.read_bytes()))
    fetched.clear()

    with pytest.raises(EncoderError, match=r"model\.safetensors.* damaged.*mirage-guard download"):
        load()
    presets.repair(MODEL, to)
    load()
    assert fetched == ["model.safetensors"]
    assert weights.read_bytes() == FILES["model.safetensors"]


def test_a_large_file_is_hashed_at_the_first_start_only(hashed):
    for _ in range(3):
        weights = presets.download(MODEL) / "model.safetensors"
    assert hashed.count(str(weights)) == 1


def test_download_hashes_even_a_file_that_looks_unchanged(hashed):
    weights = presets.download(MODEL) / "model.safetensors"
    presets.repair(MODEL)
    assert hashed.count(str(weights)) == 2


def test_it_loads_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "ours").write_text("not a folder")
    assert presets.download(MODEL).name == MODEL.revision


def test_a_cache_without_the_quick_tokenizer_needs_no_network(fetched):
    (presets.download(MODEL) / "tokenizer.model").unlink()
    fetched.clear()
    presets.download(MODEL)
    assert fetched == []


def test_a_file_that_arrives_damaged_is_an_error(monkeypatch):
    monkeypatch.setitem(FILES, "config.json", b"<html>Sign in to the proxy</html>")
    with pytest.raises(EncoderError, match="arrived damaged"):
        presets.repair(MODEL)


@pytest.mark.parametrize(("given", "used"), [(10, 10), (1_500_000_000, 86_400)])
def test_a_timeout_of_years_is_cut_to_one_that_a_socket_can_wait(monkeypatch, given, used):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", given)
    presets.download(MODEL)
    assert used == constants.HF_HUB_ETAG_TIMEOUT
