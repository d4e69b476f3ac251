"""Wide formats: tickets, identity cards and slides."""

from PIL import Image

from .canvas import MONO, PLAIN, SANS, Canvas, colour
from .words import Dice


def _fields(page: Canvas, labels: list[str], columns: int) -> None:
    step = (page.right - page.left) / columns
    for start in range(0, len(labels), columns):
        for column, label in enumerate(labels[start : start + columns]):
            page.put(label.upper(), page.left + column * step, 0.65, "#777")
            page.skip(0.65)
            page.put(page.dice.value(label), page.left + column * step, 1.05)
            page.skip(-0.65)
        page.skip(2)


def ticket(dice: Dice) -> Canvas:
    wide = dice.chance(0.65)
    page = Canvas(dice, 860 if wide else 430, 1000, dice.randint(17, 20), dice.choice([SANS, MONO]))
    page.banner(f"{dice.business()} · {dice.one('title')}", page.accent)
    top, page.right = page.y, 0.7 if wide else 0.93
    page.write(dice.one("headline").format(*dice.sample(dice.all("town"), 2)), 1.5)
    page.skip(0.4)
    _fields(page, ["date", "start time", "seat", "price", *dice.items(2, 3)], 3 if wide else 2)
    squares = Image.frombytes("1", (24, 24), dice.randbytes(72)).resize((144, 144))
    if wide:
        for y in range(0, page.image.height, 14):
            page.pen.line((630, y, 630, y + 7), "#888", 2)
        page.image.paste(squares, (675, int(top)))
    elif dice.chance(0.6):
        page.image.paste(squares, (143, int(page.y)))
        page.y += 144
    if wide == dice.chance(0.5):
        page.skip(0.4)
        page.barcode(page.left, page.right - 0.03, 1.5)
    return page.trim()


def id_card(dice: Dice) -> Canvas:
    page = Canvas(dice, 720, 454, dice.randint(18, 20), dice.choice([SANS, PLAIN, MONO]))
    wash, spacing = colour(dice.random(), 0.16, 0.95), dice.randint(6, 16)
    for radius in range(10, 800, spacing) if dice.chance(0.7) else ():
        page.pen.circle((520, 300), radius, outline=wash, width=3)
    fill, ink = dice.choice([(page.accent, "#fff"), (page.panel, page.accent)])
    page.banner(f"{dice.one('town')} {dice.one('title')}".upper(), fill, ink, dice.choice("lm"))
    x, page.left, page.right = dice.choice([(40, 0.36, 0.97), (500, 0.06, 0.67)])
    y, figure = page.y, colour(dice.random(), 0.25, dice.uniform(0.25, 0.55))
    page.pen.rectangle((x, y, x + 180, y + 225), colour(0.58, dice.uniform(0, 0.3), 0.85))
    page.pen.ellipse((x + 48, y + 32, x + 132, y + 140), figure)
    page.pen.pieslice((x + 10, y + 140, x + 170, y + 310), 180, 360, figure)
    _fields(page, ["name", "card number", "date of birth", "expiry date", *dice.items(2, 3)], 2)
    page.y, page.face = 385, MONO
    if dice.chance(0.5):
        page.barcode(page.left, page.right - 0.1, 1.4)
    else:
        page.put(dice.code("ID<@@@########<<<<<<#####@<<<<<<<<<<##@<<<<#"), 0.5, 1, align="m")
    return page


def slide(dice: Dice) -> Canvas:
    height, size = dice.choice([495, 495, 660]), dice.randint(19, 23)
    page = Canvas(dice, 880, height, size, dark=dice.chance(0.35))
    if dice.chance(0.5):
        page.banner(dice.one("title"), page.accent, align=dice.choice("lm"))
    else:
        page.write(dice.one("title"), 1.7, dice.choice([page.accent, ""]), dice.choice("lm"))
        page.rule(dice.choice([page.accent, page.paper]))
    layout, top = dice.choice(["bullets", "chart", "boxes"]), page.y
    page.right, bullet = 0.54 if layout == "chart" else 0.93, dice.choice(["•", "-", "•"])
    for point in dice.items(3, 4 if layout != "bullets" else 6):
        if layout == "boxes":
            page.button(point, page.panel, page.ink)
        else:
            page.write(f"{bullet} {point}")
            page.skip(0.5)
    if layout == "chart":
        page.left, page.right, page.y = 0.58, 0.94, top
        page.bars(["Q1", "Q2", "Q3", "Q4"], 7)
    page.left, page.y = 0.07, height - 30
    page.pair(dice.business(), str(dice.randint(2, 30)), 0.6, "#888")
    return page
