"""The app's refusal path, tested with no key, model or network."""

import io
from decimal import Decimal

from PIL import Image

from examples.receipt_app import NO_TOTAL, Expenses
from mirage_guard.testing import FakeVLM, blank_image, force_verdict, noise_image


def upload(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def test_a_receipt_is_booked() -> None:
    app = Expenses(FakeVLM("42.50"))
    with force_verdict("related"):
        assert app.submit(upload(blank_image())) == "Booked 42.50."
    assert app.booked == [Decimal("42.50")]


def test_a_photo_of_something_else_books_nothing() -> None:
    model = FakeVLM("100.00")
    app = Expenses(model)
    with force_verdict("unrelated"):
        assert "something else" in app.submit(upload(blank_image()))
    assert not app.booked
    assert not model.calls


def test_an_empty_or_broken_upload_books_nothing() -> None:
    app = Expenses(FakeVLM("100.00"))
    # The real detector refuses these before it would load a model.
    assert "is blank" in app.submit(upload(blank_image()))
    assert "is blank" in app.submit(upload(noise_image()))
    assert "No image" in app.submit(b"")
    assert "can't be opened" in app.submit(b"not an image")
    assert not app.booked


def test_a_released_answer_is_still_validated() -> None:
    app = Expenses(FakeVLM("The total is smudged."))
    with force_verdict("related"):
        assert app.submit(upload(blank_image())) == NO_TOTAL
    assert not app.booked
