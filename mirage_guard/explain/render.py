"""What explanations and reports share: self-contained HTML, and charts drawn by matplotlib."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from PIL import Image

from mirage_guard.errors import require
from mirage_guard.images import ImageFile

if TYPE_CHECKING:
    from jinja2 import Environment
    from matplotlib.figure import Figure

INK, MUTED, RULE = "#1c2430", "#5d6877", "#dfe3e9"
GREEN, RED, AMBER = "#0f8a6a", "#cf4a2c", "#d99a1c"
SERIES = GREEN, AMBER, RED, "#2f66c8", INK, "#9350c4", MUTED

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 9,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": RULE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "svg.hashsalt": "mirage_guard",
}
_drawing = threading.RLock()


def require_extra() -> None:
    """Fail before the slow work, not after it."""
    for module in ("jinja2", "matplotlib"):
        require(module, "report")


@contextmanager
def canvas(width: float, height: float) -> Iterator[Figure]:
    """A figure that pyplot never hears of. The host's style neither shapes it nor is changed."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with _drawing, style.context(["default", _STYLE]):
        yield Figure((width, height), layout="constrained")


def svg_url(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None})
    return ImageFile(file.getvalue(), "image/svg+xml").data_url


def jpeg_url(image: Image.Image, side: int) -> str:
    small, file = image.copy(), io.BytesIO()
    small.thumbnail((side, side))
    small.save(file, "JPEG", quality=85, comment=b"")
    return ImageFile(file.getvalue(), "image/jpeg").data_url


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def encodable(text: str) -> str:
    """Without lone surrogates, which no file, font or tokenizer takes."""
    return text.encode(errors="replace").decode()


def html(template: str, **values: object) -> str:
    return encodable(_environment().get_template(template).render(values))


@cache
def _environment() -> Environment:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.PackageLoader("mirage_guard", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
