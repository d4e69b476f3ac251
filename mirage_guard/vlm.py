"""`GuardedVLM`: ask any provider about an image, and get the answer or a refusal."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Unpack

from mirage_guard.answer import Answer, AnswerStream, AsyncAnswerStream, Started
from mirage_guard.detector.question import Question
from mirage_guard.dropin import unguarded
from mirage_guard.errors import UsageError
from mirage_guard.gate import Case, Gate, Probe, Request, Settings
from mirage_guard.images import ImageFile, ImageInput, Picture, UnusableImage
from mirage_guard.probe import inline_prompt, read_inline
from mirage_guard.providers.adapter import Call, Reply
from mirage_guard.providers.registry import adapter_for
from mirage_guard.verdict import REFUSAL, Verdict


@dataclass(frozen=True)
class _Turn:
    """A request after the local stages. `call` is None once a refusal is certain."""

    case: Case
    call: Call | None


class GuardedVLM:
    """Wraps a provider's client, a transformers pipeline, a function or an `Adapter`."""

    def __init__(self, client: object, model: str | None = None, **settings: Unpack[Settings]):
        self.adapter = adapter_for(unguarded(client))
        self.model = model
        self._gate = Gate(**settings)

    def ask(
        self,
        image: ImageInput,
        question: str,
        *,
        options: Sequence[str] | None = None,
        **provider_args: Any,
    ) -> Answer:
        """The provider's answer if the image bears on the question, else the refusal."""
        self.adapter.check_sync()
        turn = self._begin(image, question, options, provider_args)
        reply = None
        if inline := self._inline_call(turn):
            reply = _hear_inline(turn.case, self.adapter.complete(inline))
        verdict, call = self._settle(turn)
        if call is None:
            return Answer(self._gate.refusal, verdict, refused=True)
        reply = reply or self.adapter.complete(call)
        return Answer(reply.text, verdict, refused=False, response=reply.response)

    async def aask(
        self,
        image: ImageInput,
        question: str,
        *,
        options: Sequence[str] | None = None,
        **provider_args: Any,
    ) -> Answer:
        """`ask`, without blocking the event loop."""
        turn = await asyncio.to_thread(self._begin, image, question, options, provider_args)
        reply = None
        if inline := self._inline_call(turn):
            reply = _hear_inline(turn.case, await self.adapter.acomplete(inline))
        verdict, call = await self._asettle(turn)
        if call is None:
            return Answer(self._gate.refusal, verdict, refused=True)
        reply = reply or await self.adapter.acomplete(call)
        return Answer(reply.text, verdict, refused=False, response=reply.response)

    def stream(
        self,
        image: ImageInput,
        question: str,
        *,
        options: Sequence[str] | None = None,
        **provider_args: Any,
    ) -> AnswerStream:
        """Judge now, then yield the answer as it comes, or the refusal in one piece."""
        self._reject_inline()
        self.adapter.check_sync()
        verdict, call = self._settle(self._begin(image, question, options, provider_args))
        pieces = self.adapter.stream(call) if call else self._refusal_pieces()
        return AnswerStream(pieces, verdict, refused=call is None)

    def astream(
        self,
        image: ImageInput,
        question: str,
        *,
        options: Sequence[str] | None = None,
        **provider_args: Any,
    ) -> AsyncAnswerStream:
        """`stream`, for `async for`."""
        self._reject_inline()

        async def start() -> Started:
            turn = await asyncio.to_thread(self._begin, image, question, options, provider_args)
            verdict, call = await self._asettle(turn)
            pieces = self.adapter.astream(call) if call else self._arefusal_pieces()
            return pieces, verdict, call is None

        return AsyncAnswerStream(start)

    def _begin(
        self,
        image: ImageInput,
        question: str,
        options: Sequence[str] | None,
        args: Mapping[str, Any],
    ) -> _Turn:
        """All the work that blocks without calling the provider."""
        asked = Question.of(question, options)
        # Cached because an open file or a signed URL may be good for one read only.
        open_pictures = cache(lambda: self._gate.local.open(image))
        case = self._gate.assess(Request(open_pictures, question, asked.options))
        if self._gate.blocks(case.local.verdict) and not case.wants_vote:
            return _Turn(case, None)
        files = (
            self._export(open_pictures())
            if case.local.verdict.images
            else self._usable_files(image)
        )
        rest = {name: value for name, value in args.items() if name != "model"}
        return _Turn(
            case, Call(tuple(files), asked.prompt, args.get("model", self.model), args=rest)
        )

    def _usable_files(self, image: ImageInput) -> list[ImageFile]:
        """What can still be sent when we only watch, or a test forces the verdict."""
        files = []
        for source in image if isinstance(image, list | tuple) else [image]:
            with suppress(UnusableImage):
                files += self._export(self._gate.local.open(source))
        return files

    def _export(self, pictures: list[Picture]) -> list[ImageFile]:
        return [file for picture in pictures for file in picture.export(self.adapter.limits)]

    def _settle(self, turn: _Turn) -> tuple[Verdict, Call | None]:
        verdict = self._gate.settle(
            turn.case, lambda probe: self.adapter.complete(self._probe_call(turn, probe))
        )
        return verdict, None if self._gate.blocks(verdict) else turn.call

    async def _asettle(self, turn: _Turn) -> tuple[Verdict, Call | None]:
        verdict = await self._gate.asettle(
            turn.case, lambda probe: self.adapter.acomplete(self._probe_call(turn, probe))
        )
        return verdict, None if self._gate.blocks(verdict) else turn.call

    def _probe_call(self, turn: _Turn, probe: Probe) -> Call:
        assert turn.call is not None
        return Call(
            tuple(image for image in probe.images if isinstance(image, ImageFile)),
            probe.prompt,
            self._gate.probe_model or turn.call.model,
            probe=True,
            args=self.adapter.probe_args(turn.call.args),
        )

    def _inline_call(self, turn: _Turn) -> Call | None:
        if turn.call and turn.case.wants_vote and self._gate.self_assessment == "inline":
            return replace(turn.call, prompt=inline_prompt(turn.call.prompt))
        return None

    def _reject_inline(self) -> None:
        if self._gate.self_assessment == "inline":
            raise UsageError('self_assessment="inline" needs the whole reply: use ask or aask.')

    def _refusal_pieces(self) -> Generator[str, None, None]:
        yield self._gate.refusal

    async def _arefusal_pieces(self) -> AsyncGenerator[str, None]:
        yield self._gate.refusal


def _hear_inline(case: Case, reply: Reply) -> Reply | None:
    """The answer within an inline reply; None if the model withheld it and must be asked again."""
    case.vote, text = read_inline(reply.text)
    return replace(reply, text=text) if text and text != REFUSAL else None
