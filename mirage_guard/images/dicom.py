"""DICOM files, shown as a viewer first shows them."""

import io
import itertools
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mirage_guard.errors import require
from mirage_guard.images import limits
from mirage_guard.images.reader import Reader, spread
from mirage_guard.images.render import Page, render, stretch, with_square_pixels
from mirage_guard.images.unusable import UnusableImage, decoding

_MAGIC = slice(128, 132)
_FIRST_TAGS = (b"\x02\x00\x00\x00", b"\x08\x00\x00\x00", b"\x08\x00\x05\x00", b"\x08\x00\x08\x00")
_DEFLATED = "1.2.840.10008.1.2.1.99"
_PIXEL_SHAPES = (
    "PixelSpacing",
    "ImagerPixelSpacing",
    "NominalScannedPixelSpacing",
    "PixelAspectRatio",
)
_MAX_STRETCH = 20  # Thick slices seen from the side come to about 10.


def is_dicom(data: bytes) -> bool:
    return data[_MAGIC] == b"DICM" or data.startswith(_FIRST_TAGS)  # Old files have no preamble.


class DicomReader(Reader):
    kind = "DICOM"

    def __init__(self, data: bytes) -> None:
        self._data = data
        with decoding(self.kind):
            self._pydicom = require("pydicom", "dicom")
            self._check_inflated_size()
            header = self._read(stop_before_pixels=True)
            if "Rows" not in header:
                raise UnusableImage("The DICOM file holds no image.", "undecodable")
            limits.check_size(header.Columns, header.Rows)
            self._frame_count = max(1, int(header.get("NumberOfFrames") or 1))
            self.positions = spread(self._frame_count)
            self._check_codec(header.file_meta.TransferSyntaxUID)

    @property
    def sent_positions(self) -> Sequence[int]:
        return range(self._frame_count)  # A finding may be in any one slice.

    def content(self) -> Iterator[bytes]:
        yield self._data

    def render(self, positions: Sequence[int], side: int | None) -> Iterator[Page]:
        dataset = self._read(stop_before_pixels=False)
        for position in positions:
            stored = Image.fromarray(self._displayed(dataset, position))
            yield render(with_square_pixels(stored, _tallness(dataset, position)), side)

    def _read(self, *, stop_before_pixels: bool) -> Any:
        stream = io.BytesIO(self._data)
        dataset = self._pydicom.dcmread(stream, stop_before_pixels=stop_before_pixels, force=True)
        if not dataset.file_meta.get("TransferSyntaxUID"):
            uid, is_implicit = self._pydicom.uid, dataset.original_encoding[0]
            dataset.file_meta.TransferSyntaxUID = (
                uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
            )
        return dataset

    def _check_inflated_size(self) -> None:
        """pydicom inflates a deflated file whole, even to read its header."""
        stream = io.BytesIO(self._data)
        reader = self._pydicom.filereader
        reader.read_preamble(stream, force=True)
        meta = reader.read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
        if meta.get("TransferSyntaxUID") == _DEFLATED:
            inflater = zlib.decompressobj(-zlib.MAX_WBITS)
            limits.check_bytes(len(inflater.decompress(stream.read(), limits.MAX_IMAGE_BYTES + 1)))

    def _check_codec(self, syntax: str) -> None:
        try:
            decoder = self._pydicom.pixels.get_decoder(syntax)
        except NotImplementedError:
            message = "The DICOM file is a video, or compressed in a way that we don't read."
            raise UnusableImage(message, "unsupported") from None
        if not decoder.is_available:
            for module in ("pylibjpeg", "libjpeg", "openjpeg"):
                require(module, "dicom")

    def _displayed(self, dataset: Any, position: int) -> NDArray[np.uint8]:
        pixels = self._pydicom.pixels
        samples = pixels.pixel_array(dataset, index=position)
        if samples.ndim == 3:
            return stretch(samples, 0, 2**dataset.BitsStored - 1)
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            colours = pixels.apply_color_lut(samples, dataset)[..., :3]
            return stretch(colours, 0, 255 if colours.max() < 256 else 65535)
        scale = _settings(dataset, position, "PixelValueTransformationSequence")
        values = samples
        if scale.get("ModalityLUTSequence"):
            values = pixels.apply_modality_lut(samples, scale)
        elif slope := _number(scale, "RescaleSlope"):  # Empty or 0 means that there is no rescale.
            values = samples * slope + _number(scale, "RescaleIntercept")
        view = _settings(dataset, position, "FrameVOILUTSequence")
        grey = _windowed(values, view)
        if grey is None and view.get("VOILUTSequence"):
            depth = view.VOILUTSequence[0].LUTDescriptor[2]
            grey = stretch(pixels.apply_voi(values.astype(np.int32), view), 0, 2**depth - 1)
        if grey is None:
            grey = _full_range(values, samples != dataset.get("PixelPaddingValue"))
        return 255 - grey if dataset.PhotometricInterpretation == "MONOCHROME1" else grey


def _settings(dataset: Any, position: int, name: str) -> Any:
    """An enhanced file keeps display settings for each frame, or for all, below the top level."""
    own = dataset.get("PerFrameFunctionalGroupsSequence", [])[position : position + 1]
    groups = [*own, *dataset.get("SharedFunctionalGroupsSequence", [])]
    return next((group.get(name)[0] for group in groups if group.get(name)), dataset)


def _numbers(settings: Any, name: str) -> Iterator[float]:
    """The values, or 0 if there is none. Some systems write their locale's decimal comma."""
    return (float(str(value).replace(",", ".")) for value in np.ravel(settings.get(name) or 0))


def _number(settings: Any, name: str) -> float:
    return next(_numbers(settings, name))


def _tallness(dataset: Any, position: int) -> float:
    """A pixel's height over its width, from the first tag that gives a plausible one."""
    measures = _settings(dataset, position, "PixelMeasuresSequence")
    for settings, name in itertools.product((measures, dataset), _PIXEL_SHAPES):
        with suppress(ValueError, ZeroDivisionError):  # Such a tag is no reason to refuse.
            height, width = _numbers(settings, name)
            if 1 / _MAX_STRETCH <= height / width <= _MAX_STRETCH:
                return height / width
    return 1


def _windowed(values: NDArray[Any], view: Any) -> NDArray[np.uint8] | None:
    """Apply the first stored window, if it shows anything. pydicom's has no fixed output range."""
    centre, width = _number(view, "WindowCenter"), _number(view, "WindowWidth")
    low, high = centre - width / 2, centre + width / 2
    if width <= 0 or values.max() <= low or values.min() >= high:
        return None
    if view.get("VOILUTFunction") == "SIGMOID":
        return stretch(np.tanh(2 * (values - centre) / width), -1, 1)
    return stretch(values, low, high - 1 if width > 2 else high)


def _full_range(values: NDArray[Any], is_measured: NDArray[np.bool_]) -> NDArray[np.uint8]:
    if values.dtype == np.uint8 and values.max() > 31:  # Already for display, and not a label map.
        return values
    measured = values[is_measured] if is_measured.any() else values
    return stretch(values, float(np.nanmin(measured)), float(np.nanmax(measured)))
