"""The lines that examples are composed from, by language and kind.

A file in `texts/` is named for its language. "[kind]" starts a section, a line is one text, "\\n"
is a line break, "{a|b}" is either a or b, and "§" is any `topic`. The kinds:

    named, implied      asks what an image shows, and names the image or doesn't
    doubtful            about an image, but a blank answers it or help can be given without it
    retry, vague        pushes after a refusal, plainly or perhaps
    moving_on           thanks, small talk, emergencies, an agent's tasks
    text, on_topic      needs no image
    look_alike          needs none, but speaks of images or points at something
    paste, on_paste     pasted material, and a request about it
    marker              a file path, link or placeholder where an image should be
    opener, push, dismiss, format      words that go before or after a request
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from mirage_guard.data import DATA
from mirage_guard.detector.excerpt import IMAGE_WORD
from training.corpus import MEASURE_ONLY, read_samples

type Lines = dict[str, dict[str, list[str]]]
"""Kind, then language."""

_TEXTS = Path(__file__).with_name("texts")
_PROMPTS = DATA / "prompts"
_HELD_OUT_ONE_IN = 8
_NEVER_HELD_OUT = {"opener", "format", "push", "dismiss", "marker", "topic"}  # too few to spare
# In the other domains, many questions read as general knowledge unless they name their figure.
_ALWAYS_VISUAL = {"commvqa", "daquar", "mllm_bench", "stvqa", "vqa_med_2019", "vqa_rad"}
_UNUSED = {MEASURE_ONLY, "multichartqa", "pathvqa"}  # the last two repeat a few templates
_NAMES_A_FIGURE = re.compile(r"\b(?:diagram|figure|graph|chart|bars?|shown)\b|<image")
_POINTS = re.compile(r"\b(?:this|these|here)\b")


def read_lines(corpus: Path) -> tuple[Lines, Lines]:
    """Those to train on, and those held out."""
    parts: list[Lines] = [defaultdict(lambda: defaultdict(list)) for _ in range(2)]
    for kind, language, text in dict.fromkeys([*_written(), *_prompts(), *_questions(corpus)]):
        held_out = zlib.crc32(text.lower().encode()) % _HELD_OUT_ONE_IN == 0
        for part in parts if kind in _NEVER_HELD_OUT else [parts[held_out]]:
            part[kind][language].append(text)
    return parts[False], parts[True]


def _written() -> Iterator[tuple[str, str, str]]:
    for file in sorted(_TEXTS.glob("*.txt")):
        language, kind = file.stem.partition("_")[0], ""
        for line in filter(None, file.read_text("utf-8").splitlines()):
            if heading := re.fullmatch(r"\[([a-z_]+)\]", line):
                kind = heading[1]
            elif kind == "retry" and IMAGE_WORD.search(line.lower()):
                yield "insist", language, line
            else:
                yield kind, language, line.replace("\\n", "\n")


def _prompts() -> Iterator[tuple[str, str, str]]:
    for file in sorted(_PROMPTS.glob("*.txt")):
        for line in file.read_text("utf-8").splitlines():
            language, _, text = line.partition("\t")
            names_image = IMAGE_WORD.search(text.lower())
            if file.stem == "boilerplate":
                if not names_image:
                    yield "boilerplate", language, text
            elif file.stem == "general":
                if names_image and text[-1] in ".?。？":
                    yield "general_prompt", language, text
            elif text[-1] in "?？؟" or (text[-1] in ".。" and _POINTS.search(text)):
                yield "named_prompt" if names_image else "topic_prompt", language, text


def _questions(corpus: Path) -> Iterator[tuple[str, str, str]]:
    for sample in read_samples(corpus, "train"):
        if sample.domain in _UNUSED:
            continue
        text = sample.question.lower()
        visual = sample.domain in _ALWAYS_VISUAL and len(text.split()) > 3
        if _NAMES_A_FIGURE.search(text):
            yield "figure_question", sample.lang or "en", sample.question
        elif visual or IMAGE_WORD.search(text):
            yield "question", sample.lang or "en", sample.question
