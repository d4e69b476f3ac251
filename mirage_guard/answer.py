"""A model's reply, and what `GuardedVLM` hands back: text that carries its verdict."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import Any, Self

from mirage_guard.errors import ArgumentTypeError, UsageError
from mirage_guard.verdict import Usage, Verdict


@dataclass(frozen=True)
class Reply:
    """The model's text (empty if it gave none), with the provider's own response object."""

    text: str
    response: Any = None
    usage: Usage | None = None


def checked_reply(result: object) -> Reply:
    if not isinstance(result, Reply):
        raise ArgumentTypeError(f"An Adapter must return a Reply, not {type(result).__name__}.")
    return result


class Answer(str):
    """The provider's answer or the refusal. `response` is the provider's own object, if any."""

    verdict: Verdict
    refused: bool
    response: Any

    def __new__(cls, text: str, verdict: Verdict, refused: bool, response: Any = None) -> Self:
        answer = super().__new__(cls, text)
        answer.verdict, answer.refused, answer.response = verdict, refused, response
        return answer

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (str(self), self.verdict, self.refused, self.response)


class AnswerStream:
    """Pieces of text. The verdict is known before the first one."""

    def __init__(self, pieces: Generator[str], verdict: Verdict, refused: bool) -> None:
        self._pieces, self.verdict, self.refused = pieces, verdict, refused

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return next(self._pieces)

    def close(self) -> None:
        self._pieces.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


type Started = tuple[AsyncGenerator[str], Verdict, bool]


class AsyncAnswerStream:
    """Pieces of text. Iterating starts it; to read the verdict first, await it or enter it."""

    def __init__(self, start: Callable[[], Awaitable[Started]]) -> None:
        self._start = start
        self._started: Started | None = None
        self._starting, self._is_closed = asyncio.Lock(), False

    @property
    def verdict(self) -> Verdict:
        return self._state()[1]

    @property
    def refused(self) -> bool:
        return self._state()[2]

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        if self._is_closed:
            raise StopAsyncIteration
        await self
        return await anext(self._state()[0])

    async def aclose(self) -> None:
        self._is_closed = True
        if self._started:
            await self._started[0].aclose()

    async def __aenter__(self) -> Self:
        async with self._starting:
            self._started = self._started or await self._start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def _state(self) -> Started:
        if self._started is None:
            raise UsageError("There is no verdict yet: await the stream, or start reading it.")
        return self._started
