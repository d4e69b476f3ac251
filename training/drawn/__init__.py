"""Drawn documents and screenshots, each with questions that it answers."""

from collections.abc import Iterator
from dataclasses import dataclass

from PIL import Image

from . import cards, paper, screens
from .capture import capture
from .words import Dice, ask

_PRINTED = (paper.receipt, paper.invoice, paper.form, paper.table, paper.letter, paper.menu)
_PRINTED_CARDS = (cards.ticket, cards.id_card)
_ON_SCREEN = (cards.slide, screens.app_screenshot, screens.chat_screenshot, screens.code_screenshot)
_PAINTERS = (*_PRINTED, *_PRINTED_CARDS, *_ON_SCREEN)


@dataclass(frozen=True)
class Drawn:
    topic: str
    image: Image.Image
    questions: tuple[str, ...]


def draw_samples(count: int, seed: int) -> Iterator[Drawn]:
    """Cycle over the topics. A sample depends only on the seed and its position."""
    for index in range(count):
        painter = _PAINTERS[index % len(_PAINTERS)]
        dice = Dice(f"{seed}:{index}", painter.__name__)
        image = painter(dice).image
        if painter not in _ON_SCREEN:
            image = capture(image, dice)
        longest = dice.randint(560, 890)  # 890 squared is under 0.8 megapixels
        image.thumbnail((longest, longest))
        yield Drawn(painter.__name__, image, ask(dice))
