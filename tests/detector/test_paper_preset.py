"""`Detector("paper")`, with small random models in place of ViT-H/14 and BiomedCLIP."""

import shutil
from dataclasses import replace

import pytest
from safetensors.torch import load_file, save_file

from mirage_guard import Detector
from mirage_guard.detector.features import paper
from mirage_guard.detector.routing import Domain
from mirage_guard.encoders import presets


@pytest.fixture
def check(tiny_open_clip, drawings, monkeypatch):
    def check(medical, domain):
        preset = presets.Preset(str(tiny_open_clip), medical=str(medical))
        monkeypatch.setitem(presets.PRESETS, "paper", preset)
        monkeypatch.setattr(paper, "route", lambda *given: replace(route(*given), domain=domain))
        return Detector("paper").check(drawings["form"], "Any?", expect="a chest x-ray")

    route = paper.route
    return check


def test_the_medical_encoder_moves_the_score_of_medical_images_alone(
    check, tiny_open_clip, tmp_path
):
    other = shutil.copytree(tiny_open_clip, tmp_path / "other")
    weights = load_file(other / "open_clip_model.safetensors")
    weights["visual.proj"] = -weights["visual.proj"]
    save_file(weights, other / "open_clip_model.safetensors")

    one, two = (check(model, Domain.MEDICAL) for model in (tiny_open_clip, other))
    assert one.features["final_cos_z"] == pytest.approx(-two.features["final_cos_z"], abs=1e-3)
    assert one.p_related != two.p_related
    assert "second_look" not in one.features
    assert check(tiny_open_clip, Domain.NATURAL) == check(other, Domain.NATURAL)


def test_stages_2_and_3_count_for_any_encoder(tiny_open_clip, drawings):
    detector = Detector(tiny_open_clip)
    features = detector.check(drawings["form"], "Any?", expect="a chest x-ray").features
    contributions = detector.scorer.calibration.fusion.contributions(features)
    for name in ("medical_margin", "final_cos_z", "late_z", "gain_z", "slope_z", "ias_z"):
        assert contributions[name] != 0
