from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from mirage_guard.errors import LimitError
from mirage_guard.images import ImageFile, ProviderLimits, UnusableImage, export_all, open_images
from tests.images.documents import INVOICE_TEXT, LOCK, RECIPE_TEXT, pdf
from tests.images.samples import distance, is_blank, picture, saved, scene, seen

WITH_PDF = ProviderLimits(ProviderLimits().media_types | {"application/pdf"})


def test_a_page_looks_like_its_scan():
    page = seen(pdf(scene((864, 576))))
    assert distance(page, scene((864, 576))) < 2


def test_text_is_drawn_and_read():
    document = picture(pdf(INVOICE_TEXT, "", scene()))
    texts = list(document.reader.texts(range(3)))
    assert "Total due" in texts[0].text
    assert texts[1:] == [("", True), ("", False)]
    assert not is_blank(pdf(INVOICE_TEXT))
    assert is_blank(pdf("", ""))


def test_junk_before_the_header_is_skipped_and_a_mention_in_an_image_is_not():
    assert picture(b"\r\n\xef\xbb\xbf" + pdf(INVOICE_TEXT)).reader.kind == "PDF"
    assert picture(saved(scene(), "JPEG", comment="%PDF-1.4")).reader.kind == "JPEG"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (pdf(INVOICE_TEXT, trailer=LOCK), "encrypted"),
        (pdf(INVOICE_TEXT)[:200], "damaged"),
        (pdf(), "no pages"),
    ],
    ids=["encrypted", "cut short", "empty"],
)
def test_a_file_that_cannot_be_opened_names_the_cause(data, words):
    with pytest.raises(UnusableImage, match=words) as caught:
        open_images(data)
    assert caught.value.cause == "undecodable"


def test_what_fails_to_draw_is_told_from_what_is_blank():
    def is_drawn(*pages, **options):
        return picture(pdf(*pages, **options)).reader.is_drawn_in_full(0)

    assert is_drawn(INVOICE_TEXT)
    assert is_drawn(INVOICE_TEXT, prefix=b"0 1 -1 0 842 0 cm ")  # Sideways, partly off the page.
    assert is_drawn(Image.new("RGB", (600, 800), "white"))
    assert not is_drawn(INVOICE_TEXT, prefix=b"3 Tr ")  # Text that leaves no ink.
    assert not is_drawn(scene(), codec=b"JPXDecode")


def test_a_thousand_pages_open_and_any_one_is_drawn_alone():
    document = picture(pdf(*[RECIPE_TEXT] * 699, INVOICE_TEXT, *[RECIPE_TEXT] * 300))
    assert document.frame_count == 1000
    assert distance(document.frame(699), seen(pdf(INVOICE_TEXT))) == 0


def test_a_poster_is_drawn_no_larger_than_a_page():
    poster = pdf(INVOICE_TEXT).replace(b"595 842", b"14000 14000")
    assert max(seen(poster).size) < 1000


def test_threads_take_turns():
    documents = [pdf(f"{INVOICE_TEXT}\n{number}") for number in range(24)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(seen, documents)) == list(map(seen, documents))


def test_the_file_is_sent_where_it_is_taken_and_its_pages_elsewhere():
    data = pdf(INVOICE_TEXT, RECIPE_TEXT)
    assert picture(data).export(WITH_PDF) == [ImageFile(data, "application/pdf")]
    pages = picture(data).export(ProviderLimits())
    assert [page.media_type for page in pages] == ["image/png"] * 2
    with pytest.raises(LimitError, match="2 images"):
        picture(data).export(ProviderLimits(max_images=1))


def test_files_that_are_too_large_together():
    data = pdf(INVOICE_TEXT)
    limits = ProviderLimits(WITH_PDF.media_types, max_request_bytes=len(data) + 100)
    with pytest.raises(LimitError, match="a request"):
        export_all(open_images([data, data]), limits)


def form(catalog):
    """An empty page with one filled field. PDFium mends the offsets that these edits shift."""
    field = b"/Subtype /Widget /FT /Tx /T (total) /V (42.00) /DA (/Helv 40 Tf 0 g) /F 4"
    annotations = b"/Annots [<< %s /Rect [50 700 450 760] >>] /MediaBox" % field
    return pdf("").replace(b"/MediaBox", annotations).replace(b"/Catalog", b"/Catalog " + catalog)


@pytest.mark.parametrize(
    "catalog",
    [b"/AcroForm << /Fields [] >>", b"/AcroForm << /Fields [] /XFA [] >>", b""],
    ids=["AcroForm", "static XFA", "merged into another file"],
)
def test_what_was_typed_into_a_form_is_drawn(catalog, caplog):
    assert not is_blank(form(catalog))
    assert not caplog.records


def test_a_dynamic_xfa_form_is_not_drawn_in_full():
    data = form(b"/AcroForm << /Fields [] /XFA [] >> /NeedsRendering true")
    assert not picture(data).reader.is_drawn_in_full(0)
