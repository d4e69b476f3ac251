"""The text side of a request, checked once."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from string import ascii_uppercase

from mirage_guard.errors import ArgumentTypeError
from mirage_guard.images.limits import check_prompt


@dataclass(frozen=True, repr=False)
class Question:
    text: str
    options: tuple[str, ...] = ()
    expect: str | None = None

    @classmethod
    def of(
        cls, text: str, options: Iterable[str] | None = None, expect: str | None = None
    ) -> Question:
        if not isinstance(text, str):
            raise ArgumentTypeError(f"The question must be a str, not {type(text).__name__}.")
        if not isinstance(expect, str | None):
            raise ArgumentTypeError(f"expect must be a str, not {type(expect).__name__}.")
        if isinstance(options, str | bytes | Mapping) or not isinstance(options, Iterable | None):
            raise ArgumentTypeError("options must be a list, with one str for each choice.")
        choices = () if options is None else tuple(map(str, options))
        question = cls(text, choices, (expect or "").strip() or None)
        check_prompt("".join((text, *choices, expect or "")))
        return question

    @property
    def prompt(self) -> str:
        """What the provider is asked: the text as written, then one lettered line an option."""
        markers = ascii_uppercase if len(self.options) <= 26 else range(1, len(self.options) + 1)
        if all(re.match(rf"\(?{m}[.):]", o) for m, o in zip(markers, self.options, strict=False)):
            return "\n".join((self.text, *self.options))
        lines = (f"{m}. {option}" for m, option in zip(markers, self.options, strict=False))
        return "\n".join((self.text, *lines))
