"""Receipts and full pages."""

from .canvas import MONO, PLAIN, SANS, Canvas
from .words import Dice


def _letterhead(dice: Dice, dark: bool = False) -> Canvas:
    page, align = Canvas(dice, 680, 1800, dice.randint(12, 15), dark=dark), dice.choice("llmr")
    if dice.chance(0.25):
        page.banner(dice.business(), page.accent, align=align)
    else:
        page.write(dice.business(), dice.uniform(1.3, 2), dice.choice([page.accent, ""]), align)
    page.write(f"{dice.address()}  Tel {dice.code('555-01##')}", 0.85, align=align)
    page.rule(dice.choice([page.accent, page.paper]))
    page.skip()
    return page


def _totals(page: Canvas, subtotal: float) -> None:
    dice, rate = page.dice, page.dice.choice([5, 7, 8, 10, 19, 20])
    page.pair("Subtotal", dice.money(subtotal))
    page.pair(
        f"{dice.choice(['Tax', 'VAT', 'Sales tax'])} {rate}%", dice.money(subtotal * rate / 100)
    )
    page.pair(dice.choice(["TOTAL", "Total"]), dice.money(subtotal * (1 + rate / 100)), 1.25)


def receipt(dice: Dice) -> Canvas:
    face = dice.choice([MONO, MONO, MONO, SANS, PLAIN])
    page = Canvas(dice, dice.randint(350, 450), 1600, dice.randint(14, 17), face)
    case = dice.choice([str.upper, str.capitalize])
    divider = dice.choice("-=*") * 80
    divider = divider[: int(80 * 0.86 / page.measure(divider))]
    page.write(dice.business(), dice.uniform(1.1, 1.7), align="m")
    for line in (
        dice.address(),
        dice.code("Tel 555-01##"),
        f"{dice.day()}  {dice.time()}",
        divider,
    ):
        page.write(line, align="m")
    prices = {item: round(dice.uniform(1, 19), 2) for item in dice.items(2, 14)}
    for item, price in prices.items():
        page.pair(case(item), f"{price:.2f}")
    page.write(divider, align="m")
    _totals(page, sum(prices.values()))
    page.pair("Paid by", dice.code(dice.choice(["CASH", "CARD ****####", "DEBIT ****####"])))
    for line in (divider, dice.code("Receipt ##### Till #"), dice.one("thanks")):
        page.write(line, align="m")
    if dice.chance(0.6):
        page.barcode(0.2, 0.8)
    return page.trim()


def invoice(dice: Dice) -> Canvas:
    page = _letterhead(dice)
    page.write(
        dice.choice(["INVOICE", "Invoice", "TAX INVOICE"]), 2.4, page.accent, dice.choice("lr")
    )
    page.pair("Bill to:", dice.code("Invoice no. INV-#####"))
    page.pair(f"{dice.one('brand')} Ltd", f"Date: {dice.day(2023)}")
    page.pair(dice.address(), f"Due in {dice.choice([7, 14, 30, 60])} days")
    page.skip(1.5)
    lines = [(item, dice.randint(1, 9), dice.randint(8, 240)) for item in dice.items(2, 9)]
    rows = [[item.capitalize(), str(n), dice.money(p), dice.money(n * p)] for item, n, p in lines]
    page.grid([["Description", "Qty", "Unit price", "Amount"], *rows])
    margin, page.left = page.left, 0.56
    _totals(page, sum(count * price for _, count, price in lines))
    page.left = margin
    page.skip(dice.uniform(1, 5))
    page.write(
        dice.code("Please pay by bank transfer to account ######## quoting the invoice number.")
    )
    return page.trim(880)


def form(dice: Dice) -> Canvas:
    page, columns = _letterhead(dice), dice.choice([1, 2, 2, 3])
    boxed, filled = dice.chance(0.6), dice.choice(["#1c2f96", "#111", ""])
    page.write(dice.one("title"), 1.5, align=dice.choice("lm"))
    page.write("Complete all sections in block capitals. Fields marked * are required.", 0.85)
    fields, step = ["full name", "date of birth", *dice.items(6, 11)], 0.86 / columns
    for start in range(0, len(fields), columns):
        if start % 6 == 0:
            page.skip(0.5)
            page.box(0.07, 0.93, 1, page.panel)
            page.write(f"Section {start // 6 + 1}", 1.05)
            page.skip(0.3)
        top = page.y
        for column, label in enumerate(fields[start : start + columns]):
            page.y, x = top, 0.07 + column * step
            page.put(label.capitalize() + (" *" if start == 0 or dice.chance(0.3) else ""), x, 0.85)
            page.skip(0.9)
            page.put(dice.value(label) if filled else "", x + 0.01, 0.95, filled)
            page.skip(0 if boxed else 1)
            page.box(x, x + step - 0.015, 1.2 if boxed else 0.02)
        page.y = top
        page.skip(2.5)
    for option in dice.all("options"):
        page.write(f"[{'X' if filled and dice.chance(0.5) else '_'}] {option}")
    page.skip(1.5)
    page.pair("Signature ______________________", "Date ______________")
    return page.trim(880)


def table(dice: Dice) -> Canvas:
    page = Canvas(dice, dice.randint(680, 860), 900, dice.randint(13, 17))
    columns, top = dice.all("columns")[: dice.randint(3, 6)], int(dice.one("largest"))
    page.write(dice.one("title"), dice.uniform(1.05, 1.5), align=dice.choice("lm"))
    page.skip(0.5)
    rows = [[item, *(f"{dice.randint(1, top):,}" for _ in columns)] for item in dice.items(4, 12)]
    page.grid([[dice.one("corner"), *columns], *rows])
    return page.trim()


def letter(dice: Dice) -> Canvas:
    page, reader = _letterhead(dice), dice.code("@. @.")
    page.write(dice.day(), align=dice.choice("lr"))
    for line in (reader, *dice.address().split(", "), ""):
        page.write(line)
    page.write(f"Re: {dice.items(1, 1)[0].capitalize()} ({dice.code('ref. @@-####')})", 1.05)
    body, filler = dice.all("body"), dice.sample(dice.all("filler"), dice.randint(3, 6))
    paragraphs = [" ".join(part) for part in (body[:2], body[2:] + filler[:2], filler[2:])]
    for text in (f"Dear {reader},", *paragraphs, dice.one("closing")):
        page.skip(0.8)
        page.write(text)
    x = 0.07 * page.image.width
    scrawl = [(x + 5 * n + dice.gauss(0, 6), page.y + dice.gauss(20, 7)) for n in range(22)]
    page.pen.line(scrawl, "#1c2f70", 2, "curve")
    page.skip(2.5)
    page.write(dice.code("@. @., Manager"))
    return page.trim(880)


def menu(dice: Dice) -> Canvas:
    page, columns = _letterhead(dice, dark=dice.chance(0.35)), dice.choice([1, 2])
    page.write(dice.one("title"), 3, page.accent, "m")
    page.size += 3 if columns == 1 else 1
    dishes, top, centred, bottom = dice.items(13, 16), page.y, dice.chance(0.3), 0.0
    for number, section in enumerate(dice.all("sections")):
        if columns == 2:
            page.left, page.right = (0.07, 0.47) if number < 2 else (0.53, 0.93)
            page.y = top if number == 2 else page.y
        page.skip(0.7)
        page.write(section, 1.3, page.accent, "m" if centred else "l")
        page.rule(page.accent)
        for dish in (name for name in dice.all("items")[4 * number :][:4] if name in dishes):
            price = dice.money(dice.randint(6, 36) / 2)
            if centred:
                page.write(f"{dish.title()}  {price}", align="m")
            else:
                page.pair(dish.title(), price)
            page.write(dice.one("note"), 0.75, "#888", "m" if centred else "l")
        bottom = max(bottom, page.y)
    page.y = bottom
    return page.trim(760)
