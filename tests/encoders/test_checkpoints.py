"""Our towers against transformers' own, on small models saved by transformers."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch.nn.functional import normalize

from mirage_guard.detector.calibration_file import read_calibration
from mirage_guard.detector.prompt.examples import examples
from mirage_guard.encoders.checkpoint import Checkpoint
from mirage_guard.encoders.loading import start_runner
from mirage_guard.encoders.presets import DEFAULT, Preset, download, repair
from mirage_guard.encoders.runtime import Runtime
from mirage_guard.encoders.tokens import SentencePieceTokens, Tokens
from mirage_guard.errors import EncoderError

FORMAT_1 = Path(__file__).parents[1] / "detector/format_1/calibration.safetensors"
WORDS = ["<pad>", "<unk>", "what", "is", "the", "total", "<eos>"]
TOWER = {"hidden_size": 48, "intermediate_size": 64, "num_hidden_layers": 3}


def load_encoder(folder, onednn=False):
    return start_runner(Preset(str(folder)), Runtime(onednn=onednn)).encoder


def saved(family, folder, **saving):
    text = {"vocab_size": 7, "max_position_embeddings": 8, "num_attention_heads": 4, **TOWER}
    text |= {"bos_token_id": None, "pad_token_id": 0, "eos_token_id": 6}
    vision = {"image_size": 32, "patch_size": 8, **TOWER}
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(text_config=text, vision_config=vision)
    model = getattr(transformers, f"{family}Model")(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder, **saving)
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", None, [("<eos>", 6)])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"pad_token": "<pad>"}')
    scaling = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
    (folder / "preprocessor_config.json").write_text(json.dumps(scaling))
    return model


def layer_outputs(model):
    """A list that the next forward pass fills with each vision layer's output."""
    outputs = []
    for layer in model.vision_model.encoder.layers:
        layer.register_forward_hook(lambda module, inputs, output: outputs.append(output))
    return outputs


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("family", ["Siglip", "CLIP"])
def test_embeddings_and_patches_match_transformers(family, onednn, tmp_path, drawings):
    if onednn and not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    model = saved(family, tmp_path, max_shard_size="100KB")
    encoder = load_encoder(tmp_path, onednn=onednn)
    images = [drawings["receipt"], drawings["slide"]]
    ids = torch.tensor([[2, 3, 4, 5, 6, 0, 0, 0], [5, 6, 0, 0, 0, 0, 0, 0]])
    pixels = encoder.preprocess(images, Runtime())
    outputs = layer_outputs(model)
    expected = model(input_ids=ids, pixel_values=pixels)
    layers = torch.stack(outputs, 1)
    tokens = model.vision_model.post_layernorm(layers)
    if family == "CLIP":
        patches = model.visual_projection(tokens[:, :, 1:])
    else:
        patches = model.vision_model.head(tokens.reshape(-1, 1, 48)).view(2, 3, 16, 48)

    codes = encoder.embed_images(images)

    texts = encoder.embed_texts(["What is the total", "total"])
    assert np.allclose(texts, expected.text_embeds, atol=1e-4)
    assert np.allclose([c.embedding for c in codes], expected.image_embeds, atol=1e-4)
    assert torch.allclose(
        torch.stack([c.patches for c in codes]), normalize(patches, dim=-1), atol=1e-4
    )
    assert encoder.fits("total " * 7)
    assert not encoder.fits("total " * 8)


def test_weights_in_the_older_format_load_too(tmp_path):
    model = saved("CLIP", tmp_path)
    before = load_encoder(tmp_path)
    expected = before.embed_texts(["total"])
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    after = load_encoder(tmp_path)
    assert after.fingerprint == before.fingerprint
    assert np.array_equal(after.embed_texts(["total"]), expected)


def test_a_change_to_any_one_weight_changes_the_fingerprint(tmp_path):
    saved("Siglip", tmp_path)
    weights = {name: w.clone() for name, w in load_file(tmp_path / "model.safetensors").items()}
    fingerprints = {Checkpoint(tmp_path).fingerprint()}
    for tensor in weights.values():
        tensor.view(-1)[tensor.numel() // 3] += 1e-4
        save_file(weights, tmp_path / "model.safetensors")
        fingerprints.add(Checkpoint(tmp_path).fingerprint())
    assert len(fingerprints) == len(weights) + 1


def test_the_default_presets_fingerprint_is_that_of_its_files():
    assert Checkpoint(download(DEFAULT)).fingerprint() == DEFAULT.fingerprint


def test_a_fine_tuned_copy_gets_no_calibration_of_the_original(tmp_path):
    model = saved("Siglip", tmp_path / "original")
    saved("Siglip", tmp_path / "tuned")
    model.vision_model.encoder.layers[1].mlp.fc1.weight += 0.01
    model.save_pretrained(tmp_path / "tuned")
    original, tuned = (load_encoder(tmp_path / name) for name in ("original", "tuned"))
    shipped = read_calibration(FORMAT_1)
    mine = replace(shipped, encoder="original", fingerprint=original.fingerprint)

    assert (mine.accepts(original), mine.accepts(tuned)) == (True, False)
    assert replace(mine, fingerprint=original.legacy_fingerprint).accepts(original)
    tuned.legacy_fingerprint = shipped.fingerprint  # as for a copy of the default encoder
    assert not shipped.accepts(tuned)


def test_a_cut_download_is_an_error(tmp_path):
    saved("Siglip", tmp_path)
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(EncoderError, match="Could not load"):
        load_encoder(tmp_path)


def test_zeroed_weights_are_an_error_even_without_a_listing(tmp_path):
    saved("Siglip", tmp_path)
    weights = {name: w.clone() for name, w in load_file(tmp_path / "model.safetensors").items()}
    weights["text_model.embeddings.token_embedding.weight"] = torch.ones(9000, 256)
    weights["text_model.embeddings.token_embedding.weight"][:8500] = 0
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(EncoderError, match="damaged"):
        load_encoder(tmp_path)


@pytest.mark.skipif(os.name == "nt", reason="Windows does not delete an open file")
def test_weights_may_be_deleted_while_in_use_but_not_overwritten(tmp_path):
    for name in ("deleted", "cut"):
        saved("Siglip", tmp_path / name)
    deleted, cut = (load_encoder(tmp_path / n) for n in ("deleted", "cut"))
    expected = deleted.embed_texts(["total"])
    shutil.rmtree(tmp_path / "deleted")
    (tmp_path / "cut/model.safetensors").write_bytes(b"0" * 100)

    assert np.array_equal(deleted.embed_texts(["total"]), expected)
    with pytest.raises(EncoderError, match="overwritten"):
        cut.embed_texts(["total"])


def test_the_quick_tokenizer_gives_the_same_ids():
    folder = repair(DEFAULT)
    quick = SentencePieceTokens(folder / "tokenizer.model", 64)
    plain = Tokens(folder / "tokenizer.json", 64)
    odd = ["", " a  b\n", "<eos><pad> <table>", "😀\0▁\u200b", *("a " * n for n in range(60, 66))]
    texts = [*(example.text for example in examples()), *odd]
    assert quick.ids(texts) == plain.ids(texts)
    assert list(map(quick.fits, odd)) == list(map(plain.fits, odd))
    assert quick.id_of("<pad>") == plain.id_of("<pad>")


def test_the_default_fast_path_is_close_to_transformers(detector, drawings):
    folder = download(DEFAULT)
    model = transformers.AutoModel.from_pretrained(folder).requires_grad_(False)
    image, text = drawings["receipt"].resize((300, 420)), "How much was the Tip? 小费是多少"
    inputs = transformers.AutoProcessor.from_pretrained(folder)(
        images=image, text=text.lower(), padding="max_length", max_length=64, return_tensors="pt"
    )
    outputs = layer_outputs(model)
    expected = model(**inputs)
    tokens = model.vision_model.post_layernorm(outputs[5])
    patches = normalize(model.vision_model.head(tokens.view(196, 1, -1)))
    runner = detector.scorer.runner

    (code,) = runner.queue.call(lambda: runner.encoder.embed_images([image]))

    assert code.embedding @ expected.image_embeds[0].numpy() > 0.995
    assert runner.embed_texts([text])[0] @ expected.text_embeds[0].numpy() > 0.999
    assert (code.patches[5].float().cpu() * patches).sum(dim=1).mean() > 0.99
