"""Cut a prompt into sentences that an encoder reads whole."""

import re
from collections.abc import Callable, Iterator

from mirage_guard.detector.characters import plain_characters

_PLACEHOLDER = re.compile(
    r"<\|?/?(?:image|img|video)[ _]?\d{0,3}\|?>|\[(?:image|img)[ _#]{0,2}\d{0,3}\]", re.IGNORECASE
)
# A markdown image, a URL with a path, and base64. A bare host may be what is asked about.
_ADDRESS = re.compile(
    r"!\[[^\[\]\n]{0,200}\]\([^()\s]*+\)"
    r"|(?<![\w+/])(?:(?:https?|s3|gs|file)://[\w.:@-]{0,200}+/[\w./%?&=#:;,+~@!$*-]*[\w/=]"
    r"|data:[\w/+.-]{0,60};base64,[\w+/=]*+"
    r"|(?=[A-Za-z+/]{0,59}+\d)[\w+/]{60,}+=*)",
    re.ASCII,
)
_MARKUP = r"</?[a-zA-Z@][^<>\n]{0,80}>|<\|\w{1,20}\|>|\[/?INST\]|\*{1,3}|`"
_STOPS = ".?!؟।。？！"
_CLOSING = re.compile(rf"(?<=[{_STOPS}])(?:{_MARKUP})++")
# Before a whole sentence: markup, a time stamp, or who speaks.
_OPENING = re.compile(
    rf"(?:(?:{_MARKUP}|\[\d[\d :./TZAPM,-]{{3,30}}\]|(?i:q|question|user|human):) ?)++"
)
# A full stop after one or two letters is more often an abbreviation, as in "U.S. dollar".
_SENTENCE_END = re.compile(
    r"(?<=[?!؟।]) |(?<=[\w)\]\"'%$]{3}\.) |(?<=\w\w\.) (?=[A-Z])|(?<=[。？！])|\n(?![a-z])"
)
_LIST_MARKER = re.compile(r"^(?:[-*•#>]+|\d{1,2}[.)]) ")
_LONGEST_READABLE = 600


def split_passages(prompt: str, fits: Callable[[str], bool]) -> Iterator[str]:
    """The prompt's sentences, in order, without addresses, markup around them, or repeats."""
    text = _PLACEHOLDER.sub(" ", _ADDRESS.sub(" ", plain_characters(prompt)))
    text = _CLOSING.sub(" ", text)
    text = "\n\n".join(filter(None, map(_tidy_lines, re.split(r"\n[ \t\r]*\n", text))))
    sentences = (" ".join(part.split()) for part in _SENTENCE_END.split(text))
    for sentence in dict.fromkeys(map(_bare, sentences)):
        if any(map(str.isalpha, sentence)):
            yield from _pieces(sentence, fits)


def readable(text: str, fits: Callable[[str], bool]) -> bool:
    return len(text) <= _LONGEST_READABLE and fits(text)


def _bare(sentence: str) -> str:
    sentence = _LIST_MARKER.sub("", sentence)
    opening = _OPENING.match(sentence)
    return sentence[opening.end() :] if opening and sentence[-1] in _STOPS else sentence


def _tidy_lines(paragraph: str) -> str:
    return "\n".join(" ".join(line.split()) for line in paragraph.strip().splitlines())


def _pieces(text: str, fits: Callable[[str], bool]) -> Iterator[str]:
    if len(text) < 2 or readable(text, fits):
        yield text
        return
    third, middle = len(text) // 3, len(text) // 2
    cuts = (text.find(", ", third, 2 * third), text.find(" ", middle, 2 * third), middle - 1)
    cut = next(index for index in cuts if index >= 0) + 1
    yield from _pieces(text[:cut].strip(), fits)
    yield from _pieces(text[cut:].strip(), fits)
