"""Cut a prompt into sentences that an encoder reads whole."""

import re
import unicodedata
from collections.abc import Callable, Iterator

_PLACEHOLDER = re.compile(
    r"<\|?/?(?:image|img|video)[ _]?\d{0,3}\|?>|\[(?:image|img)[ _#]{0,2}\d{0,3}\]", re.IGNORECASE
)
# A full stop after one or two letters is more often an abbreviation, as in "U.S. dollar".
_SENTENCE_END = re.compile(
    r"(?<=[?!؟।]) |(?<=[\w)\]\"'%$]{3}\.) |(?<=\w\w\.) (?=[A-Z])|(?<=[。？！])|\n(?![a-z])"
)
_LIST_MARKER = re.compile(r"^(?:[-*•#>]+|\d{1,2}[.)]) ")
_LONGEST_READABLE = 600


def split_passages(prompt: str, fits: Callable[[str], bool]) -> Iterator[str]:
    """The prompt's sentences, in order, without placeholders, list markers or repeats."""
    text = unicodedata.normalize("NFC", _PLACEHOLDER.sub(" ", prompt))
    text = text.encode(errors="replace").decode()  # tokenizers reject lone surrogates
    text = "\n\n".join(filter(None, map(_tidy_lines, re.split(r"\n[ \t\r]*\n", text))))
    sentences = (" ".join(part.split()) for part in _SENTENCE_END.split(text))
    for sentence in dict.fromkeys(_LIST_MARKER.sub("", sentence) for sentence in sentences):
        if any(map(str.isalpha, sentence)):
            yield from _pieces(sentence, fits)


def readable(text: str, fits: Callable[[str], bool]) -> bool:
    return len(text) <= _LONGEST_READABLE and fits(text)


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
