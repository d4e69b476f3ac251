"""A model in the transformers folder format, read one tensor at a time to keep memory low."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors import safe_open
from tokenizers import Tokenizer

from mirage_guard.encoders.fingerprint import fingerprint_of, legacy_fingerprint_of
from mirage_guard.encoders.pixels import Preprocess

_ROWS_AT_ONCE = 8192


class Checkpoint:
    def __init__(self, folder: Path, fingerprint: str | None = None) -> None:
        """A known `fingerprint` saves reading every weight to work it out."""
        self.folder, self._fingerprint = folder.resolve(), fingerprint
        self.config = self.settings("config.json")
        self._files = {
            name: file
            for file in self.folder.glob("model*.safetensors")
            for name in safe_open(file, "pt").keys()  # noqa: SIM118
        }
        self._pickled: dict[str, torch.Tensor] = {}
        if not self._files:
            self._pickled = torch.load(folder / "pytorch_model.bin", "cpu", weights_only=True)

    def settings(self, file: str) -> dict[str, Any]:
        return dict(json.loads((self.folder / file).read_bytes()))

    def __contains__(self, name: str) -> bool:
        return name in self._files or name in self._pickled

    def __getitem__(self, name: str) -> torch.Tensor:
        if self._pickled:
            return self._pickled[name].float()
        tensor: torch.Tensor = safe_open(self._files[name], "pt", backend="pread").get_tensor(name)
        return tensor.float()

    def layer(self, prefix: str) -> tuple[torch.Tensor, torch.Tensor]:
        return self[f"{prefix}.weight"], self[f"{prefix}.bias"]

    def rows(self, name: str, ids: torch.Tensor) -> torch.Tensor:
        """Rows of a table that stays on disk: SigLIP 2's vocabulary alone would take 790 MB."""
        if self._pickled:
            return self._pickled[name][ids]
        # Mapped anew each time, as a lasting map would keep every page that it ever touched.
        table: torch.Tensor = safe_open(self._files[name], "pt").get_tensor(name)
        return table[ids]

    def fingerprint(self) -> str:
        return self._fingerprint or fingerprint_of(self._all_weights())

    def legacy_fingerprint(self) -> str:
        norms = ("vision_model.post_layernorm", "text_model.final_layer_norm")
        return legacy_fingerprint_of(tensor for norm in norms for tensor in self.layer(norm))

    def _all_weights(self) -> Iterator[torch.Tensor]:
        yield from (self._pickled[name] for name in sorted(self._pickled))
        for name, file in sorted(self._files.items()):
            first = torch.atleast_1d(safe_open(file, "pt").get_tensor(name))
            yield first[:_ROWS_AT_ONCE]
            # Mapped anew for each block of rows, to keep the vocabulary out of memory.
            for start in range(_ROWS_AT_ONCE, len(first), _ROWS_AT_ONCE):
                yield safe_open(file, "pt").get_tensor(name)[start : start + _ROWS_AT_ONCE]

    def preprocess(self, size: int, crop: bool) -> Preprocess:
        settings = self.settings("preprocessor_config.json")
        resample = Image.Resampling(settings.get("resample", Image.Resampling.BICUBIC))
        return Preprocess(size, settings["image_mean"], settings["image_std"], resample, crop)


class Tokens:
    """A checkpoint's tokenizer, for a text tower that reads `length` tokens."""

    def __init__(self, checkpoint: Checkpoint, length: int) -> None:
        self.length = length
        self._tokenizer = Tokenizer.from_file(str(checkpoint.folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(length)
        self._tokenizer.encode_special_tokens = True  # "<eos>" in a question is just text

    def id_of(self, token: str) -> int:
        return self._tokenizer.token_to_id(token) or 0

    def fits(self, text: str) -> bool:
        return not self._tokenizer.encode(text.lower()).overflowing

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        # All three families were trained on lower case, but SigLIP 2's tokenizer keeps capitals.
        return [self._tokenizer.encode(text.lower()).ids for text in texts]
