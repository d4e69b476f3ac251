"""Encoder names, and where their files come from. Loads no model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mirage_guard.concurrency.lazy import announce_download
from mirage_guard.concurrency.process import uninterrupted
from mirage_guard.encoders import checksums
from mirage_guard.errors import EncoderError

WEIGHTS = "model.safetensors"
QUICK_TOKENIZER = "tokenizer.model"
"""Fetched with the other files, but never needed: `tokenizer.json` gives the same ids."""
_OTHER_FILES = ("config.json", "preprocessor_config.json", "tokenizer*.json")


@dataclass(frozen=True)
class Preset:
    """`medical` names a second encoder, which gives the final cosine of medical images.

    `fingerprint` is that of the weights at `revision`, and `files` holds each file's SHA-256.
    """

    source: str
    revision: str | None = None
    fingerprint: str | None = None
    medical: str | None = None
    files: Mapping[str, str] = field(default_factory=dict, compare=False)


DEFAULT = Preset(
    "google/siglip2-base-patch16-224",
    "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    fingerprint="9d05d4a414ac1b36",
    files=checksums.parse("""
        fe8b5fe6d5734360678fd71c11c21e1ea3364bd8598d34295d9206335973ffd7  config.json
        9b36b57ebaf20f09bf4c22100ccc21877ea6bfe5aead0c00c59f8af8ccefacfc  preprocessor_config.json
        14afe629fe4959b9e0d51e1852b8d9f7ad074f90a1a7125a4fcdd17f06e78fc8  tokenizer_config.json
        cb9140fae3ac5122c972d37adf83e1248471a38147ad76f8215c8872c6fd8322  tokenizer.json
        61a7b147390c64585d6c3543dd6fc636906c9af3865a5548f27f31aee1d4c8e2  tokenizer.model
        612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b  model.safetensors
    """),
)
SECOND_LOOK = Preset(
    "HuggingFaceTB/SmolVLM-500M-Instruct",
    "753c1752602b5e739af7a7fa6947a635051897a3",
    fingerprint="c26b7593f1511239",
    files=checksums.parse("""
        daacbbca6af3c34e50466c72aed2df4553a08084f6a0551d4ae420a241cb66c6  config.json
        5ece781dc8d2b2f3e2f289ca0ae50b17cfc27dd27bfe7971bb8241e0b964331a  tokenizer.json
        d05b567eeaf534e83d375551f068ed57b5f52d37c657197f644af5ef9db091a2  model.safetensors
    """),
)
SECOND_LOOK_FOLDER = "second_look"
"""Where an encoder's folder keeps the second look's model."""
INTENT = Preset(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    files=checksums.parse("""
        6300193cb75e01cf80c96decef7187dfb33094d97cc1490b7ead6ff134476e4e  config.json
        cfc8146abe2a0488e9e2a0c56de7952f7c11ab059eca145a0a727afce0db2865  sentencepiece.bpe.model
        eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b  model.safetensors
    """),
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


def download(preset: Preset) -> Path:
    """The model's folder in the Hugging Face cache. A pinned preset's files are verified."""
    if not preset.revision:
        with uninterrupted():
            from huggingface_hub import snapshot_download

        cap_hub_timeout()
        for weights in ("model*.safetensors", "pytorch_model.bin"):
            patterns = [*_OTHER_FILES, weights]
            folder = Path(snapshot_download(preset.source, allow_patterns=patterns))
            if any(folder.glob(weights)):
                break
        return folder
    found = {name: _cached(preset, name) for name in preset.files}
    if not all(file for name, file in found.items() if name != QUICK_TOKENIZER):
        announce_download()
        found = {name: file or _fetch(preset, name) for name, file in found.items()}
    files = {name: file for name, file in found.items() if file}
    for name, file in files.items():
        if not checksums.is_intact(file, preset.files[name]):
            raise EncoderError(
                f'The file {name} of "{preset.source}" is damaged. '
                "Run `mirage-guard download` to repair it."
            )
    return files[WEIGHTS].parent


def repair(preset: Preset, folder: Path | None = None) -> Path:
    """Hash every file in `folder`, or in the cache, and fetch those that are missing or damaged."""
    for name, sha256 in preset.files.items():
        file = folder / name if folder else _cached(preset, name)
        if not (file and file.is_file()):
            file = _fetch(preset, name, folder)
        if not checksums.is_intact(file, sha256, trust_stamp=False):
            file = _fetch(preset, name, folder, force=True)
            if not checksums.is_intact(file, sha256):
                raise EncoderError(f'The file {name} of "{preset.source}" arrived damaged.')
    if folder:
        checksums.write_listing(folder, preset.files)
    return folder or download(preset)


def verify_folder(folder: Path) -> str | None:
    """Check the files that a folder lists. Returns the weights' fingerprint, if they are ours."""
    listed = checksums.read_listing(folder)
    for name, sha256 in listed.items():
        if not ((folder / name).is_file() and checksums.is_intact(folder / name, sha256)):
            raise EncoderError(
                f"{folder / name} is missing or damaged. Run `mirage-guard download --to` again "
                f"to repair it or, if you changed it on purpose, delete {checksums.LISTING}."
            )
    known = {preset.files[WEIGHTS]: preset.fingerprint for preset in (DEFAULT, SECOND_LOOK)}
    return known.get(listed.get(WEIGHTS, ""))


def cap_hub_timeout() -> None:
    """Call before a download. A time-out of years, set to mean none, overflows in httpcore2."""
    with uninterrupted():
        from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)


def _cached(preset: Preset, name: str) -> Path | None:
    """By the cache's documented layout. The hub's own lookups are slow to import, or go online."""
    with uninterrupted():
        from huggingface_hub.constants import HF_HUB_CACHE

    model = f"models--{preset.source.replace('/', '--')}"
    file = Path(HF_HUB_CACHE, model, "snapshots", str(preset.revision), name)
    return file if file.is_file() else None


def _fetch(preset: Preset, name: str, folder: Path | None = None, force: bool = False) -> Path:
    with uninterrupted():
        from huggingface_hub import hf_hub_download

    cap_hub_timeout()
    found = hf_hub_download(
        preset.source, name, revision=preset.revision, local_dir=folder, force_download=force
    )
    return Path(found)
