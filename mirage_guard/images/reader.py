"""What a `Picture` needs from each kind of source."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Protocol

from mirage_guard.images.export import ImageFile, ProviderLimits
from mirage_guard.images.render import Page

_SAMPLED_FRAMES = 5


class Reader(Protocol):
    @property
    def kind(self) -> str:
        """The format's name, for messages."""

    @property
    def positions(self) -> Sequence[int]:
        """The pages or frames that stand for the source."""

    @property
    def is_lossy(self) -> bool:
        """Whether the pixels have been through lossy compression already."""

    def content(self) -> Iterator[bytes]:
        """Everything that decides what the picture looks like, for hashing."""

    def render(self, positions: Sequence[int], side: int | None) -> Iterator[Page]:
        """Decode those pages one by one; see `render.render` for `side`."""

    def original(self, limits: ProviderLimits) -> ImageFile | None:
        """The source's own bytes, if they are one still image that a provider takes."""


def spread(count: int) -> list[int]:
    """A few evenly spread frames of an animation, with the first and the last among them."""
    steps = _SAMPLED_FRAMES - 1
    return sorted({round(step * (count - 1) / steps) for step in range(_SAMPLED_FRAMES)})
