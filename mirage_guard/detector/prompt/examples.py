"""The model-written example sentences and topics that the prompt model is fitted on."""

import tomllib
from dataclasses import dataclass
from functools import cache

from mirage_guard.data import DATA

FAMILIES = ("scan", "clinical", "page", "figure", "screen", "photo", "art")
SUBJECTLESS = ("general", "boilerplate")


@dataclass(frozen=True)
class Topic:
    name: str
    family: str
    looks: list[str]
    suits: tuple[str, ...] = ()

    def suits_images_of(self, other: Topic) -> bool:
        return other is self or other.name in self.suits or other.family in self.suits


@dataclass(frozen=True)
class Example:
    """`source` is a topic's name, or one of `SUBJECTLESS`."""

    text: str
    source: str
    lang: str

    @property
    def names_subject(self) -> bool:
        return self.source not in SUBJECTLESS


@cache
def topics() -> list[Topic]:
    tables = tomllib.loads((DATA / "topics.toml").read_text("utf-8"))
    return [Topic(name, **table) for name, table in tables.items()]


@cache
def examples() -> list[Example]:
    return [
        Example(text, file.stem, lang)
        for file in sorted((DATA / "prompts").glob("*.txt"))
        for lang, text in (line.split("\t") for line in file.read_text("utf-8").splitlines())
    ]
