"""Our two models with random weights, which cost what the real ones do and need no download."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from mirage_guard.encoders.presets import SECOND_LOOK_FOLDER

_WORDS = ["<pad>", "<unk>", "<eos>", "what", "is", "the", "total", *map(str, range(1000))]
_NARROW = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}


def save_random_models(folder: Path, *, small: bool = False) -> None:
    """Fills a folder as `download --to` would. `small` models are for tests."""
    library: Any = transformers
    tokens = {"vocab_size": len(_WORDS), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    tower = _NARROW | {"num_hidden_layers": 2} if small else {}
    language = {"hidden_size": 960, "intermediate_size": 2560, "num_attention_heads": 15}
    language |= {"num_hidden_layers": 20, "num_key_value_heads": 5}
    language |= _NARROW | {"num_key_value_heads": 2} if small else {}
    vision = {"hidden_size": 768, "num_attention_heads": 12, "patch_size": 16}
    vision |= {"image_size": 128 if small else 512} | tower
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        encoder = library.SiglipConfig(text_config=tokens | tower, vision_config=tower)
        _save(library.SiglipModel(encoder), folder)
        vlm = library.Idefics3Config(
            text_config=tokens | language, vision_config=vision, scale_factor=4, pad_token_id=0
        )
        _save(library.Idefics3ForConditionalGeneration(vlm), folder / SECOND_LOOK_FOLDER)


def _save(model: Any, folder: Path) -> None:
    model.save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(_WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", None, [("<eos>", 2)])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"pad_token": "<pad>"}')
    scaling = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(scaling))
