"""How long jobs report their progress."""

from collections.abc import Callable

type Progress = Callable[[str, int, int], object]
"""Called with the step's name, how many of its items are done, and how many there are."""


def quiet(step: str, done: int, total: int) -> None:
    """The `Progress` that shows nothing."""
