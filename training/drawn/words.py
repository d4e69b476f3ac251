"""Chooses a sample's wording from content.toml and its questions from questions.toml."""

import random
import tomllib
from datetime import date, timedelta
from pathlib import Path
from string import ascii_uppercase

_CONTENT, _QUESTIONS = (
    tomllib.loads(Path(__file__).with_name(name).read_text("utf-8"))
    for name in ("content.toml", "questions.toml")
)


def _split(choices: str) -> list[str]:
    return [choice.strip() for choice in choices.split("|") if choice.strip()]


class Dice(random.Random):
    """The chances of one sample. It remembers the items drawn, so that questions can name them."""

    def __init__(self, seed: str, topic: str) -> None:
        super().__init__(seed)
        self.topic = topic
        self.theme: str = self.choice(list(_CONTENT[topic]))
        self.shown: list[str] = []
        self._words = _CONTENT["common"] | _CONTENT[topic][self.theme]
        self._currency = self.choice(["${}", "${}", "£{}", "{} €", "{}"])
        self._date_format = self.choice(["%d/%m/%Y", "%Y-%m-%d", "%m/%d/%y", "%d.%m.%Y"])

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def all(self, key: str) -> list[str]:
        return _split(self._words[key])

    def one(self, key: str) -> str:
        return self.choice(self.all(key))

    def items(self, fewest: int, most: int) -> list[str]:
        """Some of the theme's items, in their order. The caller must draw every one."""
        pool = self.all("items")
        chosen = self.sample(pool, min(len(pool), self.randint(fewest, most)))
        self.shown = sorted(chosen, key=pool.index)
        return self.shown

    def money(self, amount: float) -> str:
        return self._currency.format(f"{amount:,.2f}")

    def code(self, pattern: str) -> str:
        """Replace each # with a digit and each @ with a capital."""
        pools = {"#": "123456789", "@": ascii_uppercase}
        return "".join(self.choice(pools.get(mark, mark)) for mark in pattern)

    def day(self, year: int = 2024) -> str:
        return (date(year, 1, 1) + timedelta(self.randrange(700))).strftime(self._date_format)

    def time(self) -> str:
        return f"{self.randint(7, 22):02}:{self.randrange(0, 60, 5):02}"

    def business(self) -> str:
        return f"{self.one('brand')} {self.one('trade')}"

    def address(self) -> str:
        return f"{self.randint(2, 480)} {self.one('street')}, {self.one('town')}"

    def value(self, label: str) -> str:
        """Something plausible to write in the field with this label."""
        label = label.lower()
        for cues, value in (
            (("birth",), self.day(self.randint(1955, 2004))),
            (("expir",), self.day(2028)),
            (("date",), self.day()),
            (("time",), self.time()),
            (("name", "signature"), self.code("@. @.")),
            (("address",), self.address()),
            (("income", "salary", "amount", "price"), self.money(self.uniform(20, 900))),
            (("seat", "gate", "row", "platform", "class"), self.code("#@")),
        ):
            if any(cue in label for cue in cues):
                return value
        return self.code("###-####")


def ask(dice: Dice) -> tuple[str, ...]:
    """Four different questions about what was drawn, about one in six not in English."""
    bank = _QUESTIONS[dice.topic]
    questions: list[str] = []
    for _ in range(4):
        pool = _split(bank["english"]) + 2 * _split(bank.get(dice.theme, ""))
        if dice.chance(1 / 6):
            pool = _split(bank["other"])
        filled = [template.format(item=dice.choice(dice.shown)) for template in pool]
        questions.append(dice.choice([text for text in filled if text not in questions]))
    return tuple(questions)
