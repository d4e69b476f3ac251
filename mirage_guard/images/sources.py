"""Whatever the caller calls an image, to `Picture`s."""

import base64
import inspect
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import unquote_to_bytes

import numpy as np
from PIL import Image

from mirage_guard.errors import ArgumentTypeError, LimitError, UsageError
from mirage_guard.images import limits
from mirage_guard.images.dicom import DicomReader, is_dicom
from mirage_guard.images.encoded import EncodedReader, image_format
from mirage_guard.images.memory import MemoryReader, array_images, is_array
from mirage_guard.images.pdf import PDF, PdfReader, is_pdf
from mirage_guard.images.picture import Picture
from mirage_guard.images.reader import Reader
from mirage_guard.images.unusable import UnusableImage, decoding
from mirage_guard.images.video import VideoReader, video_format

if TYPE_CHECKING:
    import torch

type ImageSource = (
    str
    | os.PathLike[str]
    | bytes
    | bytearray
    | memoryview
    | IO[bytes]
    | Image.Image
    | np.ndarray[Any, Any]
    | torch.Tensor
    | Picture
    | None
)
type ImageInput = ImageSource | Sequence[ImageSource]
type Loaded = Picture | UnusableImage

MEDIA_SUFFIX = (
    r"\.(?:jpe?g|jfif|png|webp|gif|avif|tiff?|bmp|jp2|ico|psd|p[bgp]m|qoi|pcx|hei[cf]|dcm|pdf"
    r"|mp4|m4v|mov|3gp|webm|mkv|avi|mpe?g|m2?ts|flv|wmv)"
)
"""A pattern that tells a file's name from other text. Files themselves are known by content."""
_URL = re.compile(r"\s*(?:data:|[a-z][a-z0-9+.-]+://)", re.IGNORECASE)


def open_images(image: ImageInput, *, allow_private_urls: bool = False) -> list[Picture]:
    """Read one image or a list of them and check the limits, without decoding any pixels."""
    pictures = []
    for loaded in load_images(image, allow_private_urls=allow_private_urls):
        if isinstance(loaded, UnusableImage):
            raise loaded
        pictures.append(loaded)
    return pictures


def load_images(image: ImageInput, *, allow_private_urls: bool = False) -> list[Loaded]:
    """As `open_images`, with the `UnusableImage` in the place of each source that gives none."""
    sources = as_sources(image)
    if not sources:
        return [UnusableImage("No image was given: the list is empty.", "missing")]
    limits.check_image_count(len(sources))
    images: list[Loaded] = []
    for number, source in enumerate(sources, start=1):
        try:
            images += _open(source, allow_private_urls)
        except (UnusableImage, ArgumentTypeError, UsageError, LimitError) as error:
            if len(sources) > 1:
                error.args = (f"Image {number} of {len(sources)}: {error}", *error.args[1:])
            if not isinstance(error, UnusableImage):
                raise
            images.append(error)
        limits.check_image_count(
            sum(i.reader.image_count for i in images if isinstance(i, Picture))
        )
    return images


def as_sources(image: ImageInput) -> Sequence[Any]:
    if isinstance(image, Sequence) and not isinstance(image, str | bytes | bytearray | memoryview):
        return image
    return [image]


def open_url(url: str, *, allow_private_urls: bool = False) -> Picture:
    """Open a data: or http(s) URL. Never reads a local file, so the URL may be untrusted."""
    if not isinstance(url, str):
        raise ArgumentTypeError(f"An image URL must be a str, not {type(url).__name__}.")
    url = url.strip()
    if is_data_url(url):
        limits.check_bytes(len(url) * 7 // 10)  # Base64 in lines; spares decoding what can't fit.
        return Picture(_reader_for(data_url_bytes(url)))
    from mirage_guard.images.fetch import fetch  # The HTTP stack is slow to import.

    return Picture(_reader_for(fetch(url, allow_private=allow_private_urls)))


def media_type_of(start: bytes) -> str:
    """That of a file that we read, from its first kilobyte. Empty for any other."""
    if is_dicom(start):
        return "application/dicom"
    if name := image_format(start):
        return f"image/{name.lower()}"
    if container := video_format(start):
        return container[1]
    return PDF if is_pdf(start) else ""


def is_url(source: object) -> bool:
    return isinstance(source, str) and _URL.match(source) is not None


def is_data_url(source: object) -> bool:
    return isinstance(source, str) and source.lstrip()[:5].lower() == "data:"


def check_file_type(file: Any) -> None:
    if isinstance(file, io.TextIOBase):
        raise ArgumentTypeError('An image file must be opened in binary mode ("rb").')
    if inspect.iscoroutinefunction(file.read):
        raise ArgumentTypeError("An async file can't be read here: pass await file.read().")


def is_seekable(file: Any) -> bool:
    return bool(file.seekable() if hasattr(file, "seekable") else hasattr(file, "tell"))


def _open(source: Any, allow_private_urls: bool) -> list[Picture]:
    if source is None:
        raise UnusableImage("No image was given.", "missing")
    if isinstance(source, Picture):
        return [source]
    if isinstance(source, UnusableImage):
        raise source
    if is_url(source):
        return [open_url(source, allow_private_urls=allow_private_urls)]
    if isinstance(source, Image.Image):
        return [Picture(_file_behind(source) or MemoryReader(source))]
    if is_array(source):
        return [Picture(MemoryReader(image)) for image in array_images(source)]
    if isinstance(source, str | os.PathLike):
        return [Picture(_reader_for_path(os.fsdecode(source)))]
    return [Picture(_reader_for(_bytes_of(source)))]


def _reader_for(data: bytes) -> Reader:
    if not data:
        raise UnusableImage("The image is empty: it has no bytes.", "missing")
    limits.check_bytes(len(data))
    if is_dicom(data):
        return DicomReader(data)
    if container := _video_format(data):
        return VideoReader(data, *container)
    return PdfReader(data) if is_pdf(data) and not image_format(data) else EncodedReader(data)


def _video_format(start: bytes) -> tuple[str, str] | None:
    container = video_format(start)
    return None if not container or image_format(start) or is_dicom(start) else container


def _bytes_of(source: Any) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        limits.check_bytes(memoryview(source).nbytes)
        return bytes(source)
    if hasattr(source, "read"):
        return _read_file(source)
    raise ArgumentTypeError(
        "An image must be a path, URL, bytes, binary file, PIL image, array or tensor, "
        f"or one flat list of those, not {type(source).__name__}."
    )


def _reader_for_path(text: str) -> Reader:
    """No message quotes the path: a file's name may be a patient's."""
    if not text:
        raise UnusableImage("No image was given: the path is empty.", "missing")
    problem = "does not exist"
    # Unlike pathlib, os.path answers for a string of any length.
    path = os.path.expanduser(text) if "\0" not in text else ""  # noqa: PTH111
    if os.path.isfile(path):  # noqa: PTH113
        try:
            return _reader_for_file(Path(path))
        except OSError as error:
            problem = f"can't be read ({error.strerror})"
    elif os.path.exists(path):  # noqa: PTH110
        problem = "is a folder or a device, not a file"
    elif len(text) > 255:
        problem += "; pass base64 as a data: URL"
    raise UnusableImage(f"The image file {problem}.", "missing")


def _reader_for_file(path: Path) -> Reader:
    with path.open("rb") as file:
        if container := _video_format(file.read(1024)):
            return VideoReader(path.absolute(), *container)
    limits.check_bytes(path.stat().st_size)
    return _reader_for(path.read_bytes())


def _read_file(file: Any) -> bytes:
    """All of a file, wherever it stands, which is where it is left. A pipe can only be drained."""
    check_file_type(file)
    try:
        if not is_seekable(file):
            return _drain(file)
        position = file.tell()
        try:
            file.seek(0)
            return _drain(file)
        finally:
            file.seek(position)
    except LimitError:
        raise
    except OSError, ValueError:
        raise UnusableImage("The image file is closed or can't be read.", "missing") from None


def _drain(file: Any) -> bytes:
    data = bytearray()
    while chunk := _next_chunk(file):
        if not isinstance(chunk, bytes | bytearray):
            raise ArgumentTypeError(f"An image file must give bytes, not {type(chunk).__name__}.")
        data += chunk
        limits.check_bytes(len(data))
    return bytes(data)


def _next_chunk(file: Any) -> object:
    try:
        return file.read(1 << 20)
    except TypeError as error:  # The `read` of an HTTP response may take no size.
        name = type(file).__name__
        raise ArgumentTypeError(f"This {name} is not a binary file: pass its bytes.") from error


def data_url_bytes(url: str) -> bytes:
    header, _, payload = url.partition(",")
    try:
        data = unquote_to_bytes(payload)
        if header.lower().rstrip().endswith(";base64"):
            return decode_base64(data)
    except ValueError:
        raise UnusableImage("The data URL is not valid base64.", "undecodable") from None
    return data


def decode_base64(data: bytes) -> bytes:
    """Either alphabet, padded or not."""
    return base64.b64decode(data.translate(bytes.maketrans(b"-_", b"+/")) + b"==")


def _file_behind(image: Image.Image) -> Reader | None:
    """The file of an unedited PIL image: it has the other pages, and decodes faster."""
    file = getattr(image, "fp", None) or getattr(image, "_fp", None)
    is_unloaded = bool(getattr(image, "tile", None))
    try:
        with decoding("PIL"):
            has_pages = getattr(image, "is_animated", False)
            if file is None or image.tell() != 0 or not (is_unloaded or has_pages):
                return None
            reader = EncodedReader(_read_file(file))
            stored = reader.open()
            if is_unloaded:
                is_unedited = _header(stored) == _header(image)
            else:
                is_unedited = stored.tobytes() == image.tobytes()
    except UnusableImage:
        return None
    return reader if is_unedited else None


def _header(image: Image.Image) -> tuple[object, ...]:
    return image.size, image.mode, image.info.get("exif"), image.info.get("transparency")
