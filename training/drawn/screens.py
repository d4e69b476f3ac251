"""Screenshots of apps, chats and code."""

import re

from .canvas import MONO, PLAIN, SANS, Canvas, colour
from .words import Dice


def _screen(dice: Dice, title: str, phone: bool, sidebar: list[str]) -> Canvas:
    width, height = (400, dice.randint(760, 860)) if phone else (880, dice.randint(560, 640))
    size = dice.randint(14, 17) if phone else dice.randint(12, 15)
    page = Canvas(dice, width, height, size, dice.choice([SANS, PLAIN]), dice.chance(0.45))
    branded = dice.chance(0.5 if phone else 0.15)
    fill, ink = (page.accent, "#fff") if branded else (page.panel, page.ink)
    page.banner(f"←  {title}" if phone else title, fill, ink, dice.choice("lm") if phone else "m")
    top, page.y = page.y, 4
    if phone:
        page.pair(dice.time(), dice.code("▂▄▆ 5G  ##%"), 0.75, ink)
        page.pen.rounded_rectangle((140, height - 12, 260, height - 8), 2, page.ink)
    else:
        for number, light in enumerate(["#ff5f57", "#febc2e", "#28c840"]):
            page.pen.circle((20 + 20 * number, 20), 6, light)
        if sidebar:
            page.y = top
            page.skip(-0.6)
            page.box(0, 0.19, 60, page.panel)
            for entry in dice.sample(sidebar, 5):
                page.skip(1.6)
                page.put(entry, 0.02)
            page.left = 0.23
    page.y = top
    return page


def _settings(page: Canvas) -> None:
    for name in page.dice.items(6, 10):
        on, x, y = page.dice.chance(0.5), page.right * page.image.width, page.y
        page.pen.rounded_rectangle((x - 42, y - 2, x, y + 20), 11, page.accent if on else "#999")
        page.pen.circle((x - (11 if on else 31), y + 9), 9, "#fff")
        page.write(name)
        page.skip(0.2)
        page.rule(page.panel)


def _login(page: Canvas) -> None:
    dice = page.dice
    if page.image.width > page.image.height:
        page.left, page.right = 0.32, 0.68
    page.skip(dice.uniform(0.5, 2))
    page.write(dice.one("heading"), 1.8, align="m")
    page.skip()
    for hint in (dice.choice(["Email", "Username"]), dice.choice(["Password", "••••••••"])):
        page.button(hint, dice.choice([page.panel, ""]), "#888", "l")
    page.write(dice.items(1, 1)[0], 0.9, "#e0443a")
    page.button(dice.choice(["Sign in", "Log in", "Continue"]), page.accent)
    page.write("Forgot password?", 1, page.accent, "m")
    page.write("New here? Create an account", 0.9, align="m")


def _shop(page: Canvas) -> None:
    dice, columns = page.dice, 2 if page.image.width < page.image.height else 3
    page.button("Search products", page.panel, "#888", "l")
    top, step = page.y, (page.right - page.left) / columns
    for number, product in enumerate(dice.items(4, 6)):
        page.y, x = top, page.left + number % columns * step
        page.skip(number // columns * 8)
        page.box(x, x + step - 0.02, 4.5, page.panel, 8)
        page.skip()
        shade = colour(dice.random(), 0.5, 0.75)
        page.box(x + step * 0.28, x + step * 0.66, 2.7, shade, dice.randint(3, 24))
        page.skip(3.7)
        page.put(product.capitalize(), x)
        page.skip()
        page.put(dice.money(dice.randint(9, 120) - 0.01), x, 1.05)
        page.skip()
        page.put("★" * dice.randint(2, 5) + "  Add to cart", x, 0.75, page.accent)


def _dashboard(page: Canvas) -> None:
    metrics, top = page.dice.items(2, 2 if page.image.width < page.image.height else 4), page.y
    step = (page.right - page.left) / len(metrics)
    for number, metric in enumerate(metrics):
        page.y, x = top, page.left + number * step
        page.box(x, x + step - 0.015, 3.6, page.panel, 8)
        page.skip(0.4)
        page.put(metric, x + 0.015, 0.85)
        page.skip()
        page.put(page.dice.code("#,###"), x + 0.015, 1.7)
    page.skip(3)
    page.bars(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], page.dice.randint(6, 10))
    for town in page.dice.sample(page.dice.all("town"), 5):
        page.pair(town, page.dice.code("+#.#%"))
        page.rule(page.panel)


def app_screenshot(dice: Dice) -> Canvas:
    sidebar = [] if dice.theme == "login" else dice.all("sidebar")
    page = _screen(dice, dice.one("title"), dice.chance(0.55), sidebar)
    {"settings": _settings, "login": _login, "shop": _shop, "dashboard": _dashboard}[dice.theme](
        page
    )
    return page


def chat_screenshot(dice: Dice) -> Canvas:
    contacts = [dice.code("@. @.") for _ in range(5)]
    page = _screen(dice, contacts[0], dice.chance(0.75), contacts)
    dice.items(1, 1)  # the subject, which the first message of every theme names
    sent, radius = dice.choice([page.accent, "#0a84ff", "#1f9d55"]), dice.randint(5, 15)
    page.write(f"Today {dice.time()}", 0.75, "#888", "m")
    for number, message in enumerate(dice.all("messages")[: dice.randint(5, 8)]):
        text = message.format(item=dice.shown[0], time=dice.time(), place=dice.one("street"))
        lines, mine = page.wrap(text, 0.55), number % 2
        width = max(map(page.measure, lines)) + 0.05
        x = page.right - width if mine else page.left
        page.box(x, x + width, len(lines) + 0.7, sent if mine else page.panel, radius)
        page.skip(0.35)
        for line in lines:
            page.put(line, x + 0.025, 1, "#fff" if mine else "")
            page.skip()
        page.skip(0.75)
    page.y = max(page.y, page.image.height - 70)
    page.button(dice.choice(["Message", "Type a message"]), page.panel, "#888", "l")
    return page


def code_screenshot(dice: Dice) -> Canvas:
    name, editor = dice.items(1, 1)[0], dice.theme not in ("terminal", "dialog")
    page = _screen(dice, dice.one("title"), False, dice.all("files") if editor else [])
    if dice.theme == "dialog":
        page.left, page.right = 0.26, 0.74
        page.size += 3
        page.skip(2)
        page.box(0.22, 0.78, 10, page.panel, dice.randint(0, 12))
        page.box(0.22, 0.78, 10)
        page.skip()
        page.write(f"⚠ {dice.one('heading')}", 1.4, "#e0443a")
        page.write(f"{name}. {dice.one('advice')} {dice.code('Error code: 0x800#####')}")
        page.skip()
        page.left = 0.6
        page.button(dice.choice(["OK", "Retry", "Close"]), page.accent)
        return page
    page.face, page.size, page.leading = MONO, page.size + 1, 1.35
    page.left = page.left + 0.02 if editor else 0.02
    hue, value = dice.random(), 0.95 if page.ink == "#eee" else 0.55
    blocks = dice.sample(dice.all("blocks"), 3)
    for number, line in enumerate("\n\n".join(blocks).replace("NAME", name).splitlines(), 1):
        if editor:
            page.put(str(number), page.left - 0.02, 1, "#888", "r")
        for token in re.finditer(r"""("[^"]*"|'[^']*')|(\w+(?=\())|(^\s*\w+)|(\d+)|\w+|\S""", line):
            ink = colour((hue + token.lastindex / 5) % 1, 0.65, value) if token.lastindex else ""
            if not editor:
                ink = "#e0443a" if "error" in line.lower() else ""
            page.put(token[0], page.left + page.measure(line[: token.start()]), 1, ink)
        page.skip()
    return page.trim() if page.y < page.image.height - 30 and dice.chance(0.5) else page
