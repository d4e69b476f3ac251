"""Encoder names, and where their files come from. Loads no model."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache

_SETTINGS_FILES = ("config.json", "preprocessor_config.json", "tokenizer_config.json")
_FILES = (*_SETTINGS_FILES, "tokenizer.json", "model.safetensors")


@dataclass(frozen=True)
class Preset:
    """`medical` names a second encoder, which gives the final cosine of medical images.

    `fingerprint` is that of the weights at `revision`.
    """

    source: str
    revision: str | None = None
    fingerprint: str | None = None
    medical: str | None = None
    files: tuple[str, ...] = _FILES


DEFAULT = Preset(
    "google/siglip2-base-patch16-224",
    "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    fingerprint="9d05d4a414ac1b36",
)
SECOND_LOOK = Preset(
    "HuggingFaceTB/SmolVLM-500M-Instruct",
    "753c1752602b5e739af7a7fa6947a635051897a3",
    fingerprint="c26b7593f1511239",
)
SECOND_LOOK_FOLDER = "second_look"
"""Where an encoder's folder keeps the second look's model."""
INTENT = Preset(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    files=("config.json", "tokenizer.json", "model.safetensors"),
)
PRESETS = {
    "default": DEFAULT,
    "fast": DEFAULT,
    DEFAULT.source: DEFAULT,
    "paper": Preset(
        "ViT-H-14:laion2b_s32b_b79k",
        medical="hf-hub:microsoft/BiomedCLIP-PubMedBERT_256-vit_base_patch16_224",
    ),
}


def preset_for(name: str) -> Preset:
    return PRESETS.get(name) or Preset(name)


def second_look_for(name: str) -> Preset | None:
    """A folder brings its own model or goes without, so that it never needs the network."""
    if name in ("fast", "paper"):
        return None
    folder = Path(name.removeprefix("local-dir:"))
    if name in PRESETS or not folder.is_dir():
        return SECOND_LOOK
    own = folder / SECOND_LOOK_FOLDER
    return Preset(str(own)) if own.is_dir() else None


def download(preset: Preset, folder: Path | None = None) -> Path:
    """The folder of a transformers checkpoint: `folder` if given, else the Hugging Face cache's."""
    if preset.revision:
        paths = [_pinned_file(preset, file, folder) for file in preset.files]
        return paths[0].parent
    for weights in ("model*.safetensors", "pytorch_model.bin"):
        found = Path(snapshot_download(preset.source, allow_patterns=[*_FILES, weights]))
        if any(found.glob(weights)):
            break
    return found


def _pinned_file(preset: Preset, file: str, folder: Path | None) -> Path:
    # The hub's own download makes a telemetry request even for a file that it has.
    cached = try_to_load_from_cache(preset.source, file, revision=preset.revision)
    if isinstance(cached, str) and folder is None:
        return Path(cached)
    return Path(hf_hub_download(preset.source, file, revision=preset.revision, local_dir=folder))
