"""A model in the transformers folder format, read one tensor at a time to keep memory low."""

import json
import mmap
import os
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors import safe_open

from mirage_guard.concurrency.process import uninterrupted
from mirage_guard.encoders.fingerprint import fingerprint_of, legacy_fingerprint_of
from mirage_guard.encoders.pixels import Preprocess
from mirage_guard.encoders.presets import verify_folder
from mirage_guard.errors import EncoderError

_ROWS_AT_ONCE = 8192
_DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
}
_NEVER_ALL_ZERO = 2**20
"""No trained tensor has this many zeros and nothing else."""


class Checkpoint:
    def __init__(self, folder: Path, fingerprint: str | None = None) -> None:
        """A known `fingerprint` saves reading every weight to work it out."""
        self.folder = folder.resolve()
        self._fingerprint = fingerprint or verify_folder(self.folder)
        self.config = self.settings("config.json")
        files = map(_WeightFile, self.folder.glob("model*.safetensors"))
        self._files = {name: file for file in files for name in file.names}
        self._pickled: dict[str, torch.Tensor] = {}
        if not self._files:
            self._pickled = torch.load(folder / "pytorch_model.bin", "cpu", weights_only=True)

    def settings(self, file: str) -> dict[str, Any]:
        return dict(json.loads((self.folder / file).read_bytes()))

    def __contains__(self, name: str) -> bool:
        return name in self._files or name in self._pickled

    def __getitem__(self, name: str) -> torch.Tensor:
        return self._stored(name).to(torch.float32, copy=True)

    def layer(self, prefix: str) -> tuple[torch.Tensor, torch.Tensor]:
        """A matrix is not copied out of the file, as the layer that is made from it copies it."""
        weight = self._stored(f"{prefix}.weight")
        return weight.to(torch.float32, copy=weight.ndim == 1), self[f"{prefix}.bias"]

    def rows(self, name: str, ids: torch.Tensor) -> torch.Tensor:
        """Rows of a table that stays on disk: SigLIP 2's vocabulary alone would take 790 MB."""
        return self._stored(name)[ids]

    def fingerprint(self) -> str:
        self._fingerprint = self._fingerprint or fingerprint_of(self._all_weights())
        return self._fingerprint

    def legacy_fingerprint(self) -> str:
        norms = ("vision_model.post_layernorm", "text_model.final_layer_norm")
        return legacy_fingerprint_of(tensor for norm in norms for tensor in self.layer(norm))

    def _stored(self, name: str) -> torch.Tensor:
        return self._pickled[name] if self._pickled else self._files[name].mapped(name)

    def _all_weights(self) -> Iterator[torch.Tensor]:
        for name in sorted(self._pickled or self._files):
            # Mapped anew for each block of rows, to keep the vocabulary out of memory.
            for start in range(0, len(torch.atleast_1d(self._stored(name))), _ROWS_AT_ONCE):
                block = torch.atleast_1d(self._stored(name))[start : start + _ROWS_AT_ONCE]
                if block.numel() >= _NEVER_ALL_ZERO and not (block[0].any() or block.any()):
                    raise EncoderError(
                        f"The weights in {self.folder} are damaged: {name} is zeroed."
                    )
                yield block

    def preprocess(self, size: int, crop: bool) -> Preprocess:
        settings = self.settings("preprocessor_config.json")
        resample = Image.Resampling(settings.get("resample", Image.Resampling.BICUBIC))
        return Preprocess(size, settings["image_mean"], settings["image_std"], resample, crop)


class _WeightFile:
    """A safetensors file that stays open, so that it may be deleted or replaced while in use."""

    def __init__(self, path: Path) -> None:
        with uninterrupted(), safe_open(path, "pt") as valid:
            self.names: list[str] = valid.keys()
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)
        self._state = self._size_and_time()
        length = int.from_bytes(self._file.read(8), "little")
        self._header, self._start = json.loads(self._file.read(length)), 8 + length

    def mapped(self, name: str) -> torch.Tensor:
        """Mapped anew each time, as a lasting map would keep every page that it ever touched."""
        if self._size_and_time() != self._state:
            raise EncoderError(f"{self._file.name} was overwritten while in use. Load it again.")
        entry = self._header[name]
        start, end = (self._start + offset for offset in entry["data_offsets"])
        pages = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_COPY)
        values = torch.frombuffer(memoryview(pages)[start:end], dtype=_DTYPES[entry["dtype"]])
        return values.view(entry["shape"])

    def _size_and_time(self) -> tuple[int, int]:
        found = os.fstat(self._file.fileno())
        return found.st_size, found.st_mtime_ns
