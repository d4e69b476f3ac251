"""Which pages of a PDF to look at, going by its text layer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from mirage_guard.images.pdf import PdfReader
from mirage_guard.images.reader import spread

_MAX_TEXT_PAGES = 1200
_MAX_TEXT = 4_000_000  # Characters: about a second's work.
_MAX_TERMS = 48
_STEM = 6  # Letters. "terminate" finds "termination".
_WORD = re.compile(r"(?P<unspaced>[\u3040-\u30ff\u4e00-\u9fff]{2,})|[^\W_\u3040-\u9fff]{3,}")
# Words that say nothing of which document is meant.
_COMMON = frozenset(
    re.findall(
        r"\w+",
        """the and for are was were has have had does did can could will would should not any all
        this that these those what which who whom whose when where why how many much with from
        into about its their there here you your our please tell give show shown say says said
        list find according based attached answer question than then also but they them his her
        document page pages pdf file image picture photo text one two first last""",
    )
)


@dataclass(frozen=True)
class PageRanking:
    numbers: Sequence[int]
    """The pages worth looking at, likeliest first."""
    is_exhaustive: bool
    """Every page that is not among `numbers` is empty."""
    with_text: frozenset[int]


def rank_pages(reader: PdfReader, question: str, limit: int) -> PageRanking:
    """At most `limit` pages: those with most of the question's terms, then an even spread."""
    terms, count = _terms(question), len(reader.positions)
    found: dict[int, set[str]] = {}
    empty, with_text, length = set(), set(), 0
    for number, page in enumerate(reader.texts(range(min(count, _MAX_TEXT_PAGES)))):
        if page.is_empty:
            empty.add(number)
        elif page.text:
            with_text.add(number)
            found[number] = _found(terms, page.text)
        if (length := length + len(page.text)) > _MAX_TEXT:
            break
    # A term that stands on few pages says most about which one is meant.
    rarity = {t: 1 / max(1, sum(t in page for page in found.values())) for t in terms}
    weights = {n: sum(1 + rarity[term] for term in page) for n, page in found.items() if page}
    matching = sorted(weights, key=lambda number: -weights[number])
    others = [number for number in range(count) if number not in empty] or [0]
    sampled = [others[i] for samples in (3, limit) for i in spread(len(others), samples)]
    numbers = list(dict.fromkeys([*matching, *sampled]))[:limit]
    return PageRanking(numbers, len(numbers) == len(others), frozenset(with_text))


def text_overlap(text: str, question: str) -> float:
    """The share of the question's terms that stand in the text."""
    terms = _terms(question)
    return len(_found(terms, text)) / len(terms) if terms else 0.0


def _found(terms: dict[str, re.Pattern[str]], text: str) -> set[str]:
    text = text.casefold()
    return {stem for stem, pattern in terms.items() if stem in text and pattern.search(text)}


def _terms(question: str) -> dict[str, re.Pattern[str]]:
    """The question's stems, each with the pattern that finds its words."""
    terms: dict[str, re.Pattern[str]] = {}
    # Requests stand at either end of a long prompt.
    ends = question if len(question) < 4000 else f"{question[-2000:]} {question[:2000]}"
    for word in _WORD.finditer(ends.casefold()):
        if word["unspaced"]:  # Chinese and Japanese: each pair of characters.
            pairs = (word[0][i : i + 2] for i in range(len(word[0]) - 1))
            terms |= {pair: re.compile(pair) for pair in pairs}
        elif word[0] not in _COMMON:
            stem = (word[0].removesuffix("s") if len(word[0]) > 3 else word[0])[:_STEM]
            ending = "" if len(stem) == _STEM else r"(e?[sd]|ing)?\b"  # "cat", but not "cater".
            terms[stem] = re.compile(rf"\b{stem}{ending}")
    return dict(list(terms.items())[:_MAX_TERMS])
