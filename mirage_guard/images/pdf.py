"""PDF files: their pages as pictures, and their text layer."""

import itertools
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import pypdfium2 as pdfium
from PIL import Image

from mirage_guard.concurrency.process import uninterrupted
from mirage_guard.images.export import ImageFile, ProviderLimits
from mirage_guard.images.reader import Reader, spread
from mirage_guard.images.render import ANALYSIS_SIDE, MAX_REDUCED_PIXELS, Page
from mirage_guard.images.unusable import UnusableImage, decoding

PDF = "application/pdf"

_EXPORT_SIDE = 1240  # The short side: 150 dpi on A4.
_MAX_EXPORT_PIXELS = 16_000_000
_PAGES_AN_OPENING = 100  # PDFium keeps whatever it parses until the document is closed.
_SAMPLED_LINES = 24
_ENCRYPTED = (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)

# PDFium is not thread-safe, even across documents. Its objects are closed under this lock too.
_lock = threading.Lock()


class PageText(NamedTuple):
    text: str
    is_empty: bool
    """The page has nothing to draw. A scan has no text, but is not empty."""


class _Document(pdfium.PdfDocument):  # type: ignore[misc]
    def get_formtype(self) -> Any:
        """So that `init_forms` also serves a static XFA form, and pages merged out of a form."""
        return pdfium.raw.FORMTYPE_ACRO_FORM


def is_pdf(data: bytes) -> bool:
    return data.startswith(b"%PDF") or b"%PDF-" in data[:1024]


class PdfReader(Reader):
    kind = "PDF"
    image_count = 1

    def __init__(self, data: bytes) -> None:
        self._data = data
        with self._opened() as document:
            self.positions = range(len(document))

    def content(self) -> Iterator[bytes]:
        yield self._data

    def render(self, positions: Sequence[int], side: int | None) -> Iterator[Page]:
        for position in positions:
            with self._page(position) as page, closing(_drawn(page, side)) as bitmap:
                image = bitmap.to_pil().convert("RGB")  # A copy, which outlives the bitmap.
            yield Page(image, is_as_stored=True)

    def original(self, limits: ProviderLimits) -> ImageFile | None:
        fits = PDF in limits.media_types and len(self._data) <= limits.max_request_bytes
        return ImageFile(self._data, PDF) if fits else None

    def texts(self, positions: Sequence[int]) -> Iterator[PageText]:
        """Each page's text layer. Nothing is drawn."""
        for start in range(0, len(positions), _PAGES_AN_OPENING):
            with self._opened() as document:
                texts = [_text(document, n) for n in positions[start : start + _PAGES_AN_OPENING]]
            yield from texts

    def is_drawn_in_full(self, position: int) -> bool:
        """False if we lack a font or a codec for the page, so that a provider may see more."""
        with self._page(position) as page:
            # Such a form holds only a notice that the viewer can't show it.
            is_xfa = pdfium.raw.FPDF_GetFormType(page.pdf) == pdfium.raw.FORMTYPE_XFA_FULL
            return not is_xfa and _shows_its_text(page) and _decodes_its_images(page)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with uninterrupted(), _lock, decoding(self.kind):
            try:
                document = _Document(self._data)
            except pdfium.PdfiumError as error:
                if error.err_code in _ENCRYPTED:
                    message = "The PDF is encrypted, and can't be opened without its password."
                else:
                    message = "The PDF is damaged or cut short, or has no pages."
                raise UnusableImage(message, "undecodable") from None
            with closing(document):
                yield document

    @contextmanager
    def _page(self, position: int) -> Iterator[Any]:
        with self._opened() as document:
            document.init_forms()  # Or what was typed into the fields is not drawn.
            with closing(document[position]) as page:
                yield page


def _drawn(page: Any, side: int | None) -> Any:
    width, height = page.get_size()
    # Small print needs more pixels than a photo does.
    short, most = (1.5 * side, MAX_REDUCED_PIXELS) if side else (_EXPORT_SIDE, _MAX_EXPORT_PIXELS)
    return page.render(min(short / min(width, height), math.sqrt(most / (width * height))))


def _text(document: Any, position: int) -> PageText:
    with closing(document[position]) as page, closing(page.get_textpage()) as layer:
        marks = pdfium.raw.FPDFPage_CountObjects(page) + pdfium.raw.FPDFPage_GetAnnotCount(page)
        return PageText(layer.get_text_range().strip(), is_empty=not marks)


def _shows_its_text(page: Any) -> bool:
    """Whether there is ink where most of the text layer's lines are."""
    with closing(page.get_textpage()) as layer, closing(_drawn(page, ANALYSIS_SIDE)) as bitmap:
        if not layer.get_text_range().strip():
            return True
        if not (count := layer.count_rects()):  # Glyphs that are missing have no extent.
            return False
        grey, to_pixels = bitmap.to_pil().convert("L"), bitmap.get_posconv(page).to_bitmap
        lines = [layer.get_rect(number) for number in spread(count, _SAMPLED_LINES)]
        inked = [_has_ink(grey, to_pixels(*line[:2]), to_pixels(*line[2:])) for line in lines]
    return 2 * sum(inked) > len(inked)


def _has_ink(grey: Image.Image, corner: tuple[int, int], opposite: tuple[int, int]) -> bool:
    (left, right), (top, bottom) = (
        sorted(min(max(0, value), length - 1) for value in values)
        for values, length in zip(zip(corner, opposite, strict=True), grey.size, strict=True)
    )
    return grey.crop((left, top, right + 1, bottom + 1)).getcolors(1) is None


def _decodes_its_images(page: Any) -> bool:
    for image in itertools.islice(page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]), 16):
        if not (bitmap := pdfium.raw.FPDFImageObj_GetBitmap(image)):
            return False
        pdfium.raw.FPDFBitmap_Destroy(bitmap)
    return True
