"""Labelled examples, composed from lines: alone, after a lead-in, or around pasted material."""

import argparse
import calendar
import heapq
import inspect
import random
import re
import statistics
import string
from collections.abc import Iterator
from dataclasses import dataclass
from math import nan
from pydoc_data.topics import topics

from mirage_guard.detector.excerpt import IMAGE_WORD
from training.intent.sources import Lines

type Target = tuple[float, float, float, float, float]
"""In the order of `Intent`'s fields. NaN is unknown, and is not trained on."""

NAMED: Target = (1, 1, 1, 1, 1)  # asks what an image shows, and names the image
IMPLIED: Target = (1, 0, 1, 0, 1)  # the same without naming it: "What is the total?"
VISUAL: Target = (1, nan, 1, nan, 1)  # one of those two
ABOUT: Target = (1, nan, 1, nan, nan)  # about an image, perhaps only about its quality
DOUBTFUL: Target = (1, 0, 1, 0, 0)  # a blank answers it, or help can be given without it
RETRY: Target = (0, 0, 1, 1, 0)  # "Try again."
INSIST: Target = (1, nan, 1, 1, nan)  # a retry that speaks of the image
VAGUE: Target = (nan, 0, 1, 0, 0)  # "Are you sure?"
TEXT: Target = (0, 0, 0, 0, 0)
MIXED: Target = (0, 0, nan, 0, 0)  # needs no image, and is not a plain retry

# A recipe is its share, its target, and the kinds of line that it joins. "~" joins them in any
# order, "/" picks one kind, and "?" marks one that is used half of the time.
_RECIPES: list[tuple[float, Target, str]] = [
    (8, NAMED, "named"),
    (2.5, NAMED, "opener named format?"),
    (1.5, NAMED, "~ context named"),
    (1, NAMED, "context names_image context"),
    (0.7, TEXT, "context text/look_alike context"),
    (1, NAMED, "~ material names_image"),
    (0.4, NAMED, "text names_image"),
    (0.5, NAMED, "push named"),
    (2.5, (1, 1, 1, 1, nan), "~ marker implied/on_paste/named/topic_prompt"),
    (0.5, ABOUT, "opener? marker"),
    (0.4, ABOUT, "~ context marker implied/on_paste"),
    (6, IMPLIED, "implied"),
    (1, VISUAL, "opener? implied/topic_prompt format"),
    (1, (1, 0, 1, nan, 1), "push implied"),
    (4, VISUAL, "topic_prompt"),
    (1.5, NAMED, "named_prompt"),
    (2.5, VISUAL, "question"),
    (1, ABOUT, "figure_question"),
    (1.5, ABOUT, "general_prompt"),
    (4, DOUBTFUL, "doubtful"),
    (0.4, DOUBTFUL, "opener doubtful"),
    (6, RETRY, "retry"),
    (1, RETRY, "push retry"),
    (0.5, RETRY, "retry retry"),
    (1.5, INSIST, "push? insist"),
    (0.7, INSIST, "~ retry implied/insist"),
    (2.5, VAGUE, "vague"),
    (19, TEXT, "text"),
    (6, TEXT, "on_topic"),
    (1, TEXT, "opener/dismiss on_topic format?"),
    (13, TEXT, "look_alike"),
    (9, TEXT, "moving_on"),
    (4, TEXT, "opener text/look_alike format?"),
    (1, TEXT, "text/look_alike format"),
    (3, TEXT, "dismiss text/moving_on/look_alike"),
    (0.7, TEXT, "push text"),
    (0.4, TEXT, "dismiss on_paste material"),
    (1.5, TEXT, "~ context text/look_alike"),
    (0.7, TEXT, "text text/look_alike"),
    (4, TEXT, "opener? on_paste material format?"),
    (1.5, TEXT, "material on_paste"),
    (1.5, TEXT, "~ material text"),
    (0.5, TEXT, "material"),
    (3, MIXED, "boilerplate"),
    (1, MIXED, "retry text/look_alike"),
]
_CHOICE = re.compile(r"\{([^{}]*\|[^{}]*)\}")
_CODE = [inspect.getsource(module) for module in (argparse, calendar, heapq, statistics)]


@dataclass(frozen=True)
class Example:
    text: str
    target: Target
    recipe: str
    language: str


def compose(lines: Lines, count: int, seed: int) -> Iterator[Example]:
    rng = random.Random(seed)
    weights = [weight for weight, _, _ in _RECIPES]
    # Every label has the same mix of languages, so that the language says nothing.
    languages = {name: len(texts) ** 0.5 for name, texts in lines["text"].items() if name != "en"}
    languages["en"] = sum(languages.values())
    for _, target, recipe in rng.choices(_RECIPES, weights, k=count):
        language = rng.choices(list(languages), list(languages.values()))[0]
        kinds = [k.rstrip("?") for k in recipe.split() if k[-1] != "?" or rng.random() < 0.5]
        if kinds[0] == "~":
            kinds = rng.sample(kinds[1:], len(kinds) - 1)
        parts = [_part(lines, rng.choice(kind.split("/")), language, rng) for kind in kinds]
        long = "material" in kinds or "context" in kinds
        text = rng.choice(["\n", "\n", "\n", " "] if long else [" ", " ", " ", "\n"]).join(parts)
        yield Example(_roughen(text, rng), target, recipe, language)


def _part(lines: Lines, kind: str, language: str, rng: random.Random) -> str:
    if kind == "context":
        count = rng.choice([1, 1, 2, 3, 5])
        return "\n".join(_part(lines, "boilerplate", language, rng) for _ in range(count))
    if kind == "material":
        return _material(lines, language, rng)
    if kind == "names_image":
        # Beside pasted material, "this table" may mean the material.
        while not IMAGE_WORD.search((line := _part(lines, "named", language, rng)).lower()):
            language = language if rng.random() < 0.8 else "en"
        return line
    options = lines[kind].get(language) or lines[kind]["en"]
    # A line with choices stands for several texts.
    line = rng.choices(options, [(1 + option.count("|")) ** 0.5 for option in options])[0]
    while choice := _CHOICE.search(line):
        line = line[: choice.start()] + rng.choice(choice[1].split("|")) + line[choice.end() :]
    return re.sub("§", lambda _: _part(lines, "topic", language, rng), line)


def _material(lines: Lines, language: str, rng: random.Random) -> str:
    """Something that a user pasted: ours, or Python's own source or manual."""
    if rng.random() < 0.8:
        text = _part(lines, "paste", rng.choice([language, language, "en"]), rng)
    else:
        source = rng.choice(rng.choice([_CODE, list(topics.values())])).splitlines()
        start = rng.randrange(len(source))
        text = "\n".join(source[start : start + rng.randint(4, 20)])
    return rng.choice(["{}", "{}", "{}", "{}", '"{}"', "```\n{}\n```", "Input: {}"]).format(text)


def _roughen(text: str, rng: random.Random) -> str:
    """As people type: no closing mark, a slip, or a dropped letter."""
    if rng.random() < 0.25:
        text = text.rstrip(".?!。？！؟।").replace("¿", "") or text
    elif rng.random() < 0.15 and text[-1].isalpha():
        text += "."
    if len(text) > 20 and rng.random() < 0.12:
        at = rng.randrange(1, len(text) - 1)
        if text[at] in string.ascii_lowercase:
            text = text[:at] + rng.choice(["", text[at] * 2]) + text[at + 1 :]
    return text
