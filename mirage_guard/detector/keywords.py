"""What a request is about, going by its words. No model is needed, so a blank file loads none."""

import re
import tomllib
import unicodedata
from functools import cache
from typing import Literal

from mirage_guard.data import DATA

type Topic = Literal["reading", "quality", "sight", "sound"]

_KEYWORDS = DATA / "keywords.toml"
# Hebrew, Arabic, Indic and Thai vowel signs belong to their word, though `\w` leaves them out.
_BETWEEN_WORDS = re.compile(r"[^\w\u0590-\u0e7f]+")
_OTHER_SCRIPT = re.compile(r"[\u0590-\u0e7f\u3040-\ud7af]")


def mentions(text: str, topic: Topic) -> bool:
    words = f" {_folded(text)} "
    return any(keyword in words for keyword in _keywords(topic))


@cache
def _keywords(topic: Topic) -> list[str]:
    """Each with a space wherever a word must start or end."""
    languages = tomllib.loads(_KEYWORDS.read_text("utf-8"))[topic]
    return [
        _folded(keyword)
        if _OTHER_SCRIPT.search(keyword)
        else f" {_folded(keyword)}{'' if keyword.endswith('*') else ' '}"
        for keywords in languages.values()
        for keyword in keywords.split(",")
    ]


def _folded(text: str) -> str:
    return _BETWEEN_WORDS.sub(" ", unicodedata.normalize("NFKC", text).casefold()).strip()
