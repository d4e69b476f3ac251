import pickle
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from mirage_guard import Detector
from mirage_guard.detector import calibration_file
from mirage_guard.detector.calibration_file import read_calibration, write_calibration
from mirage_guard.errors import CalibrationError

SHIPPED = [calibration_file.DEFAULT, calibration_file.PORTABLE]


@pytest.mark.parametrize("shipped", SHIPPED)
def test_a_calibration_is_small_and_survives_saving_whole(shipped, tmp_path):
    assert shipped.stat().st_size < 15_000_000
    write_calibration(read_calibration(shipped), tmp_path / "copy")
    assert read_calibration(tmp_path / "copy").id == read_calibration(shipped).id
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-1],
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data: data.replace(b'unrelated\\": -3', b'unrelated\\": -4'),
        lambda data: pickle.dumps({"weights": 1}),
    ],
)
def test_a_damaged_file_is_an_error_until_it_is_restored(damage, tmp_path, detector, drawings):
    path, data = tmp_path / "mine.safetensors", calibration_file.DEFAULT.read_bytes()
    path.write_bytes(damage(data))
    mine, pair = Detector("fast", calibration=path), (drawings["form"], "Who signed the form?")
    with pytest.raises(CalibrationError, match="damaged"):
        mine.check(*pair)
    path.write_bytes(data)
    assert mine.check(*pair) == detector.check(*pair)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    header = safe_open(calibration_file.PORTABLE, "np").metadata() | {"format": "99"}
    save_file(load_file(calibration_file.PORTABLE), tmp_path / "new", header)
    with pytest.raises(CalibrationError, match="newer mirage-guard"):
        read_calibration(tmp_path / "new")


def test_a_calibration_is_rejected_by_another_encoder(tiny_open_clip):
    with pytest.raises(CalibrationError, match="siglip2"):
        Detector(tiny_open_clip, calibration=calibration_file.DEFAULT).load()


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    path, portable = tmp_path / "mine", read_calibration(calibration_file.PORTABLE)
    write_calibration(portable, path)

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(CalibrationError, match="No space"):
        write_calibration(replace(portable, related_scores=np.zeros(1001)), path)
    assert (read_calibration(path).id, list(tmp_path.iterdir())) == (portable.id, [path])


def test_a_backend_whose_votes_weigh_nothing_is_never_probed():
    deaf = replace(read_calibration(SHIPPED[1]), vote_weights={"related": 0, "unrelated": 0})
    rule = deaf.rule(0.05)
    assert rule.low == rule.release == rule.high
