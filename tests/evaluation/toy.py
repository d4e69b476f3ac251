"""A world small enough to know every answer: coloured cards, and questions that name a colour."""

import json

from PIL import Image, ImageColor, ImageDraw

from mirage_guard.testing import FakeDetector

COLOURS = {"red": "warm", "orange": "warm", "blue": "cold", "teal": "cold"}


def card(colour, size=(96, 64)):
    image = Image.new("RGB", size, colour)
    ImageDraw.Draw(image).text((10, 10), colour, "white", font_size=28)
    return image


def write_cards(folder):
    (folder / "img").mkdir()
    for colour in COLOURS:
        card(colour).save(folder / "img" / f"{colour}.png")


def row(colour, asked=None, **more):
    question = f"What is on the {asked or colour} card?"
    return {"image": f"img/{colour}.png", "question": question, **more}


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_samples(folder):
    return write(folder / "samples.jsonl", [row(c, domain=d) for c, d in COLOURS.items()])


class ColourDetector(FakeDetector):
    """Related if the question names the card's colour, and unsure if it says "maybe"."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def _score(self, jobs):
        return [self._one(frames, question) for frames, question in jobs]

    def _one(self, frames, question):
        pixel = frames[0].pixels.getpixel((0, 0))
        colour = next(name for name in COLOURS if ImageColor.getrgb(name) == pixel)
        self.seen.append(colour)
        label = "related" if colour in question.text else "unrelated"
        fake = FakeDetector(label, unsure="maybe" in question.text)
        return fake._score([(frames, question)])[0]
