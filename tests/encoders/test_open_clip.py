import json

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image

from mirage_guard import Detector
from mirage_guard.detector.alignment import alignment_score
from mirage_guard.detector.features.paper import gather_evidence
from mirage_guard.detector.routing import ROUTING_PROMPTS
from mirage_guard.detector.screening import Screen
from mirage_guard.encoders.loading import start_runner
from mirage_guard.encoders.open_clip import OpenClipEncoder
from mirage_guard.encoders.presets import PRESETS, Preset
from mirage_guard.encoders.runtime import Runtime
from mirage_guard.errors import EncoderError
from mirage_guard.images import open_images
from tests.paper import tc_lia


def frame_of(image):
    return Screen().frames(open_images(image))[0]


@pytest.mark.parametrize("question", ["What is the total?", "Is the heart enlarged? " * 9, "x"])
def test_float32_matches_the_plain_transcription(tiny_open_clip, drawings, question):
    name = f"local-dir:{tiny_open_clip}"
    model, preprocess = open_clip.create_model_from_pretrained(name)
    tokenizer, image = open_clip.get_tokenizer(name), drawings["invoice"].resize((200, 200))
    with torch.no_grad():
        routing = model.eval().encode_text(tokenizer(list(ROUTING_PROMPTS)), normalize=True)
    expected = tc_lia(model, preprocess, tokenizer, image, question, routing)

    runner = start_runner(Preset(str(tiny_open_clip)), Runtime())
    (found,) = gather_evidence(
        [(frame_of(image), question)], runner, runner.embed_texts(ROUTING_PROMPTS)
    )

    assert {name: found.paper[name] for name in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("size", [(333, 200), (201, 450)])
def test_oblong_images_are_cropped_as_open_clip_does(tiny_open_clip, drawings, size):
    _, preprocess = open_clip.create_model_from_pretrained(f"local-dir:{tiny_open_clip}")
    encoder = start_runner(Preset(str(tiny_open_clip)), Runtime()).encoder
    image = drawings["invoice"].resize(size)
    assert torch.allclose(encoder.preprocess([image], Runtime())[0], preprocess(image), atol=1e-4)


def test_the_published_check_value():
    score = alignment_score(
        0.14177778363227844, 0.12022798601537943, 0.02796157542616129, 0.0017503922493838863
    )
    assert score == pytest.approx(0.10531516385884666, abs=1e-12)


def test_a_medical_image_takes_its_cosine_from_the_second_encoder(tiny_open_clip, detector):
    preset = Preset(str(tiny_open_clip), medical="google/siglip2-base-patch16-224")
    runner = start_runner(Preset(preset.source), Runtime())
    runner.medical = detector.scorer.runner
    pair = frame_of(Image.radial_gradient("L")), "Is there a fracture?"
    own = runner.embed_pairs([pair])[0].image
    second = runner.medical.embed_pairs([pair])[0].image @ runner.medical.embed_texts([pair[1]])[0]
    medical = np.stack([own] * 16 + [-own] * 13)

    routed, unrouted = (
        gather_evidence([pair], runner, prompts)[0].paper for prompts in (medical, -medical)
    )

    assert (routed["domain"], unrouted["domain"]) == (2, 0)
    assert routed["final_cos"] == pytest.approx(second, abs=1e-5)
    assert unrouted["final_cos"] == pytest.approx(own @ runner.embed_texts([pair[1]])[0], abs=1e-5)


def test_the_paper_preset_asks_for_the_published_weights(tiny_open_clip, monkeypatch):
    asked, real = [], open_clip.create_model_from_pretrained
    tokenizer = open_clip.get_tokenizer(f"local-dir:{tiny_open_clip}")

    def from_folder(name, tag, **settings):
        asked.append((name, tag))
        return real(f"local-dir:{tiny_open_clip}", **settings)

    monkeypatch.setattr(open_clip, "create_model_from_pretrained", from_folder)
    monkeypatch.setattr(open_clip, "get_tokenizer", lambda name: tokenizer)

    assert start_runner(PRESETS["paper"], Runtime()).medical is not None
    assert asked == [
        ("ViT-H-14", "laion2b_s32b_b79k"),
        ("hf-hub:microsoft/BiomedCLIP-PubMedBERT_256-vit_base_patch16_224", None),
    ]
    assert open_clip.get_pretrained_cfg(*asked[0])


@pytest.mark.parametrize(("tag", "quick"), [("openai", True), ("laion2b_s34b_b79k", False)])
def test_a_tag_runs_with_the_activation_that_it_was_trained_with(
    tiny_open_clip, monkeypatch, tag, quick
):
    real, built = open_clip.create_model_from_pretrained, []

    def from_folder(name, tag, **settings):
        built.append(real(f"local-dir:{tiny_open_clip}", **settings))
        return built[0]

    monkeypatch.setattr(open_clip, "create_model_from_pretrained", from_folder)
    start_runner(Preset(f"ViT-B-32:{tag}"), Runtime())
    assert ("QuickGELU" in str(built[0].visual), "QuickGELU" in str(built[0].text)) == (
        quick,
        quick,
    )


@pytest.mark.parametrize(
    ("name", "pool", "layers"),
    [("test_vit", "", 6), ("test_vit", "avg", 6), ("test_vit3", "map", 9)],
)
def test_timm_towers_are_read_out_through_their_own_head(name, pool, layers, drawings):
    vision = {"timm_model_name": name, "timm_pool": pool, "image_size": 160}
    model = open_clip.CustomTextCLIP(32, vision, {"width": 32, "heads": 2, "layers": 1}).eval()
    settings = {"mean": [0.5] * 3, "std": [0.5] * 3, "interpolation": "bicubic"}
    model.visual.preprocess_cfg = {"size": 160, "resize_mode": "squash", **settings}
    encoder = OpenClipEncoder(model, open_clip.get_tokenizer("ViT-B-32"), Runtime())

    (code,) = encoder.embed_images([drawings["form"]])

    whole = model.encode_image(encoder.preprocess([drawings["form"]], Runtime()), normalize=True)
    assert np.allclose(code.embedding, whole[0], atol=1e-5)
    assert code.patches.shape == (layers, 100, 32)
    assert torch.allclose(code.patches.norm(dim=-1), torch.tensor(1.0), atol=1e-5)


def test_text_that_would_be_cut_off_is_known(tiny_open_clip):
    encoder = start_runner(Preset(str(tiny_open_clip)), Runtime()).encoder
    assert encoder.fits("a cat " * 30)
    assert not encoder.fits("a cat " * 40)


def test_a_folder_without_weights_is_an_error_and_not_a_random_model(tiny_open_clip, tmp_path):
    config = json.loads((tiny_open_clip / "open_clip_config.json").read_text())
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    with pytest.raises(EncoderError, match="Could not load"):
        Detector(tmp_path).load()


@pytest.mark.parametrize("name", ["ViT-B-32", "ViT-B-32:no_such_tag", "./no/such/folder"])
def test_a_name_without_weights_is_an_error(name):
    with pytest.raises(EncoderError, match="ViT-B-32"):
        Detector(name).load()


def test_any_encoder_runs_on_the_portable_calibration(tiny_open_clip, drawings):
    state = torch.random.get_rng_state()
    detector = Detector(tiny_open_clip)
    verdict = detector.check(drawings["receipt"], "", expect="a receipt")
    assert 0 < verdict.p_related < 1
    assert detector.scorer.calibration.fingerprint is None
    assert not {"final_cos", "ias", "images_z"} & set(detector.scorer.calibration.fusion.names)
    assert torch.equal(state, torch.random.get_rng_state())
