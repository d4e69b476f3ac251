"""DICOM files, shown as a viewer first shows them."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mirage_guard.errors import require
from mirage_guard.images import limits
from mirage_guard.images.export import ProviderLimits
from mirage_guard.images.reader import spread
from mirage_guard.images.render import render, stretch
from mirage_guard.images.unusable import UnusableImage, decoding


def is_dicom(data: bytes) -> bool:
    return data[128:132] == b"DICM"


class DicomReader:
    kind = "DICOM"
    is_lossy = False

    def __init__(self, data: bytes) -> None:
        self._data = data
        with decoding(self.kind):
            header = self._read(stop_before_pixels=True)
            if "Rows" not in header:
                raise UnusableImage("The DICOM file holds no image.", "undecodable")
            count = int(header.get("NumberOfFrames") or 1)
            limits.check_size(header.Columns, header.Rows)
            self.positions = spread(count)

    def content(self) -> Iterator[bytes]:
        yield self._data

    def render(self, positions: Sequence[int], side: int | None) -> Iterator[Image.Image]:
        dataset = self._read(stop_before_pixels=False)
        pixels = require("pydicom.pixels", "dicom")
        for position in positions:
            samples = pixels.pixel_array(dataset, index=position)
            yield render(Image.fromarray(_displayed(samples, dataset)), side)

    def original(self, limits: ProviderLimits) -> None:
        return None

    def _read(self, *, stop_before_pixels: bool) -> Any:
        pydicom = require("pydicom", "dicom")
        return pydicom.dcmread(io.BytesIO(self._data), stop_before_pixels=stop_before_pixels)


def _displayed(samples: NDArray[Any], dataset: Any) -> NDArray[np.uint8]:
    pixels = require("pydicom.pixels", "dicom")
    if samples.ndim == 3:
        return stretch(samples, 0, 2**dataset.BitsStored - 1)
    values = pixels.apply_voi_lut(pixels.apply_modality_lut(samples, dataset), dataset)
    grey = stretch(values, float(values.min()), float(values.max()))
    return 255 - grey if dataset.PhotometricInterpretation == "MONOCHROME1" else grey
