from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from mirage_guard.encoders.checkpoint import Checkpoint
from mirage_guard.encoders.loading import load_runner, load_vlm_runner, start_runner
from mirage_guard.encoders.modules import InChunks
from mirage_guard.encoders.presets import DEFAULT, SECOND_LOOK, Preset, download
from mirage_guard.encoders.runtime import Runtime, best_runtime
from mirage_guard.encoders.smolvlm import LAYERS, SmolVlm
from mirage_guard.errors import EncoderError

TEXTS = ["What is the total?", "左肺有积液吗？", "Is <image> a dog? " * 40]


@pytest.fixture(scope="module")
def small_vlm(tmp_path_factory):
    """SmolVLM's architecture and tokenizer, narrow and with random weights; and its folder."""
    from transformers import Idefics3Config, Idefics3ForConditionalGeneration

    real, folder = download(SECOND_LOOK), tmp_path_factory.mktemp("vlm")
    config = Idefics3Config.from_pretrained(real)
    narrow = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config.vision_config.update(narrow | {"num_hidden_layers": 2, "image_size": 128})
    config.text_config.update(narrow | {"num_hidden_layers": 22, "num_key_value_heads": 1})
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = Idefics3ForConditionalGeneration(config).float().eval()
    model.save_pretrained(folder)
    (folder / "tokenizer.json").write_bytes((real / "tokenizer.json").read_bytes())
    return model, folder


@pytest.mark.parametrize("tokens", [1, 256, 600])
def test_running_in_chunks_gives_every_token_its_own_result(tokens):
    states = torch.arange(2.0 * tokens * 3).view(2, tokens, 3)
    assert torch.equal(InChunks(lambda x: x.cumsum(dim=2))(states), states.cumsum(dim=2))


def test_the_states_are_those_of_the_whole_model_on_its_chat_template(small_vlm, drawings):
    from tokenizers import Tokenizer

    whole, folder = small_vlm
    ours, image = SmolVlm(Checkpoint(folder), Runtime()), drawings["receipt"]
    prompt = (
        f"<|im_start|>User:<fake_token_around_image><global-img>{'<image>' * 4}"
        "<fake_token_around_image> What is the total?<end_of_utterance>\nAssistant:"
    )
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(prompt).ids
    pixels = ours.preprocess([image], Runtime())[None]
    with torch.no_grad():
        hidden = whole(torch.tensor([ids]), pixel_values=pixels, output_hidden_states=True)
    layers = torch.cat([hidden.hidden_states[layer][0] for layer in LAYERS], dim=1)
    expected = torch.cat([layers[-10:-5], layers[-5:].mean(dim=0, keepdim=True)])

    (states,) = ours.read([(ours.embed_images([image])[0], TEXTS[:1])])
    np.testing.assert_allclose(states, expected, atol=2e-4, rtol=2e-3)


def test_a_text_reads_the_same_alone_as_packed_and_batched(small_vlm, drawings):
    model = SmolVlm(Checkpoint(small_vlm[1]), Runtime())
    one, other = model.embed_images([drawings["receipt"], drawings["slide"]])
    together = model.read([(one, TEXTS), (other, TEXTS[:1])])
    pairs = [*((one, text) for text in TEXTS), (other, TEXTS[0])]
    alone = [model.read([(image, [text])])[0] for image, text in pairs]
    np.testing.assert_allclose(
        np.concatenate(together), np.concatenate(alone), atol=2e-4, rtol=2e-3
    )
    assert not np.allclose(alone[0], alone[-1], atol=1e-3)


def test_texts_read_the_same_after_a_kept_prefix_however_often_it_is_used(small_vlm, drawings):
    model = SmolVlm(Checkpoint(small_vlm[1]), Runtime())
    (image,) = model.embed_images([drawings["receipt"]])
    prefix = model.prefix_of(image)
    for texts in (TEXTS, TEXTS[:1]):
        kept, whole = model.read_after(prefix, image, texts), model.read([(image, texts)])
        np.testing.assert_allclose(np.vstack(kept), np.vstack(whole), atol=2e-4, rtol=2e-3)


def test_attention_by_head_agrees_with_torchs(small_vlm, drawings):
    images = [drawings["receipt"], drawings["slide"]]
    exact, fast = (
        np.float32(SmolVlm(Checkpoint(small_vlm[1]), Runtime(dtype=dtype)).embed_images(images))
        for dtype in (torch.float32, torch.bfloat16)
    )
    assert np.linalg.norm(fast - exact) < 0.02 * np.linalg.norm(exact)


def test_the_real_model_in_int8_stays_close_to_float32(drawings):
    def states(runtime):
        runner = load_vlm_runner(SECOND_LOOK, start_runner(DEFAULT, runtime))
        image = SimpleNamespace(key="receipt", pixels=drawings["receipt"])
        found = runner.read_against_grey([(image, text) for text in TEXTS[:2]])
        return np.float32(np.vstack([part for own in found for part in (own.seen, own.unseen)]))

    fast, exact = states(best_runtime("cpu")), states(Runtime())
    assert np.linalg.norm(fast - exact) < 0.035 * np.linalg.norm(exact)


def test_the_runner_encodes_an_image_once_and_prints_nothing(
    small_vlm, drawings, monkeypatch, capfd
):
    capfd.readouterr()
    runner = load_vlm_runner(Preset(str(small_vlm[1])), load_runner("fast", "cpu"))
    model, encoded = runner.model(), []
    embed = model.embed_images
    monkeypatch.setattr(model, "embed_images", lambda new: encoded.extend(new) or embed(new))
    image = SimpleNamespace(key="receipt", pixels=drawings["receipt"])

    states = runner.read_pairs([(image, f"Is item {number} listed?") for number in range(30)])
    states += runner.read_pairs([(image, "Is item 29 listed?"), (image, "Who paid?")])
    assert len(encoded) == 1
    assert len({own.tobytes() for own in states}) == 31
    assert capfd.readouterr() == ("", "")


def test_each_text_is_also_read_once_after_a_grey_image(small_vlm, drawings, monkeypatch):
    runner = load_vlm_runner(Preset(str(small_vlm[1])), load_runner("fast", "cpu"))
    model, texts = runner.model(), []
    read = model.read_after
    monkeypatch.setattr(model, "read_after", lambda *given: texts.extend(given[2]) or read(*given))
    images = drawings["form"], drawings["slide"], Image.new("RGB", (90, 60), "grey")
    pairs = [(SimpleNamespace(key=n, pixels=i), "Who signed?") for n, i in enumerate(images)]

    form, slide, grey = runner.read_against_grey(pairs)
    assert texts == ["Who signed?"]
    assert form.unseen is slide.unseen
    assert not np.allclose(form.seen, form.unseen, atol=1e-3)
    assert np.linalg.norm(np.float32(grey.seen - grey.unseen)) < 0.01 * np.linalg.norm(grey.seen)


def test_a_damaged_folder_is_named(tmp_path):
    with pytest.raises(EncoderError, match=tmp_path.name):
        load_vlm_runner(Preset(str(tmp_path)), load_runner("fast", "cpu"))
