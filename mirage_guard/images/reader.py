"""What a `Picture` needs from each kind of source."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from mirage_guard.images.export import ImageFile, ProviderLimits
from mirage_guard.images.render import Page

_SAMPLED_FRAMES = 5


class Reader(ABC):
    kind: str
    """The format's name, for messages."""
    positions: Sequence[int]
    """The pages or frames that stand for the source."""
    is_lossy = False
    """Whether the pixels have been through lossy compression already."""

    @property
    def image_count(self) -> int:
        """How many images it counts as, toward the limit for a request."""
        return len(self.positions)

    @property
    def sent_positions(self) -> Sequence[int]:
        """The pages or frames that a provider gets, if it can't take the source itself."""
        return self.positions

    @abstractmethod
    def content(self) -> Iterator[bytes]:
        """Everything that decides what the picture looks like, for hashing."""

    @abstractmethod
    def render(self, positions: Sequence[int], side: int | None) -> Iterator[Page]:
        """Decode those pages, in rising order, one by one; see `render.render` for `side`."""

    def original(self, limits: ProviderLimits) -> ImageFile | None:
        """The source's own bytes, if a provider takes them."""
        return None


def spread(count: int, samples: int = _SAMPLED_FRAMES) -> list[int]:
    """A few evenly spread numbers below `count`, with the first and the last among them."""
    return sorted({round(step * (count - 1) / (samples - 1)) for step in range(samples)})
