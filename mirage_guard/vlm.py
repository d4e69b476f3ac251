"""`GuardedVLM`: ask any provider about an image, and get the answer or a refusal."""

import time
from collections.abc import AsyncGenerator, Callable, Generator, Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from typing import Any, Unpack

from mirage_guard.answer import (
    Answer,
    AnswerStream,
    AsyncAnswerStream,
    Reply,
    Started,
    checked_reply,
)
from mirage_guard.concurrency import flow
from mirage_guard.concurrency.flow import Flow
from mirage_guard.detector.question import Question
from mirage_guard.errors import ArgumentTypeError, LimitError, UsageError
from mirage_guard.gate.delivery import bytes_in
from mirage_guard.gate.gate import Gate
from mirage_guard.gate.probe import Probe
from mirage_guard.gate.request import Request
from mirage_guard.gate.settings import Config, Settings
from mirage_guard.gate.speculation import opened
from mirage_guard.gate.votes import inline_prompt, read_inline, vote_line
from mirage_guard.images import (
    ImageFile,
    ImageInput,
    Picture,
    UnusableImage,
    as_sources,
    export_all,
)
from mirage_guard.images.given import export_as_given, rereadable
from mirage_guard.providers.adapter import Call
from mirage_guard.providers.registry import adapter_for
from mirage_guard.verdict import REFUSAL, Label, Reason, Verdict

KNOWN_BLANK = "mirage_guard.known_blank"
"""The key in a PIL image's `info` by which `testing` marks the blanks that it draws."""

_NOT_READ = (Reason.GUARD_FAILED, Reason.UNREADABLE_IMAGE, Reason.NO_IMAGE)


class GuardedVLM:
    """Wraps a provider's client, a transformers pipeline, a function or an `Adapter`."""

    def __init__(self, client: object, model: str | None = None, **settings: Unpack[Settings]):
        if not isinstance(model, str | None):
            raise ArgumentTypeError(f"model must be a model's name, not {type(model).__name__}.")
        self.adapter = adapter_for(client)
        self.model = model
        self._gate = Gate(Config.of(settings))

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
        return flow.run(self._ask(image, question, options, provider_args, self.adapter.complete))

    async def aask(
        self,
        image: ImageInput,
        question: str,
        *,
        options: Sequence[str] | None = None,
        **provider_args: Any,
    ) -> Answer:
        """`ask`, without blocking the event loop."""
        complete = self.adapter.acomplete
        return await flow.arun(self._ask(image, question, options, provider_args, complete))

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
        adapter = self.adapter
        adapter.check_sync()
        steps = self._ask(image, question, options, provider_args, adapter.complete, adapter.stream)
        answer = flow.run(steps)
        pieces = _one_piece(str(answer)) if answer.refused else answer.response
        return AnswerStream(pieces, answer.verdict, answer.refused)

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
        complete, stream = self.adapter.acomplete, self.adapter.astream
        context = copy_context()  # The stream may be read after a `judging` block has ended.

        async def start() -> Started:
            steps = self._ask(image, question, options, provider_args, complete, stream)
            answer = await flow.arun(steps, context)
            pieces = _one_async_piece(str(answer)) if answer.refused else answer.response
            return pieces, answer.verdict, answer.refused

        return AsyncAnswerStream(start)

    def _ask(
        self,
        image: ImageInput,
        question: str,
        options: Sequence[str] | None,
        args: Mapping[str, Any],
        complete: Callable[[Call], Any],
        stream: Callable[[Call], Any] | None = None,
    ) -> Flow[Answer]:
        """With `stream`, a released answer has no text, and its `response` is the stream."""
        model = args.get("model", self.model)
        args = {name: value for name, value in args.items() if name != "model"}
        sources = yield from flow.local(self._sources, image)
        turn: Request | Verdict
        try:
            turn = request = yield from flow.local(self._request, sources, question, options, args)
        except LimitError as error:
            turn = self._gate.failed(error)
            request = Request((), Question(question, tuple(map(str, options or ()))))
        prompt = request.question.prompt
        endpoint = self.adapter.endpoint(complete, model, args)
        inline_answer: Reply | None = None

        def probe(probe: Probe) -> Flow[Reply]:
            nonlocal inline_answer
            if not probe.is_inline:
                return (yield from endpoint.send(probe))
            files = yield from flow.local(self._files, sources, request, None)
            call = Call(files, inline_prompt(prompt), model, args=args)
            reply = checked_reply((yield from flow.remote(complete, call)))
            vote, text = read_inline(reply.text)
            # A model that withheld its answer is asked again, if the guard releases the request.
            inline_answer = replace(reply, text=text) if text and text != REFUSAL else None
            return Reply(vote_line(vote))

        def send(verdict: Verdict, is_early: bool) -> Flow[Reply]:
            if inline_answer:
                return inline_answer
            files = yield from flow.local(self._files, sources, request, verdict)
            call = Call(files, prompt, model, args=args)
            if stream:
                pieces = stream(call)
                return Reply("", (yield from flow.remote(opened, pieces)) if is_early else pieces)
            return checked_reply((yield from flow.remote(complete, call)))

        def text_bytes() -> int:
            sent = inline_prompt(prompt) if inline_answer else prompt
            return bytes_in(sent + request.instructions)

        served = self._gate.serve(turn, replace(endpoint, send=probe), send, text_bytes)
        verdict, reply = yield from served
        if reply is None:
            return Answer(self._gate.config.refusal_text(verdict), verdict, refused=True)
        return Answer(reply.text, verdict, refused=False, response=reply.response)

    def _sources(self, image: ImageInput) -> Sequence[Any]:
        config = self._gate.config
        if all(map(config.enforces, _NOT_READ)):
            return as_sources(image)
        allowed = config.detector.allow_private_urls
        return [rereadable(source, allow_private_urls=allowed) for source in as_sources(image)]

    def _request(
        self,
        sources: Sequence[Any],
        question: str,
        options: Sequence[str] | None,
        args: Mapping[str, Any],
    ) -> Request:
        started, asked = time.perf_counter(), Question.of(question, options)
        marks = [getattr(source, "info", None) for source in sources]
        return Request(
            self._gate.config.detector.read(sources),
            asked,
            self.adapter.instructions(args),
            is_blank_final=all(isinstance(info, dict) and KNOWN_BLANK in info for info in marks),
            load_seconds=time.perf_counter() - started,
        )

    def _files(
        self, sources: Sequence[Any], request: Request, verdict: Verdict | None
    ) -> tuple[ImageFile, ...]:
        """What the provider is sent. Inline, that is needed before there is a `verdict`."""
        limits = self.adapter.limits
        is_watching = not self._gate.config.enforces(Reason.GUARD_FAILED)
        if verdict and verdict.reason in _NOT_READ:  # It goes only because that is not enforced.
            return tuple(export_as_given(sources, limits))
        pictures = []
        for image in request.images:
            with suppress(UnusableImage):  # The request was released as one that needs no image.
                if isinstance(image, Picture) and image.frame(0):
                    pictures.append(image)
        try:
            files = export_all(pictures, limits)
        except LimitError, UnusableImage:
            if not is_watching:
                raise
            files = export_as_given(sources, limits)
        if verdict and not is_watching:
            _check_shows_something(files, verdict)
        return tuple(files)

    def _reject_inline(self) -> None:
        if self._gate.config.self_assessment == "inline":
            raise UsageError('self_assessment="inline" needs the whole reply: use ask or aask.')


def _check_shows_something(files: Sequence[ImageFile], verdict: Verdict) -> None:
    """Raise if a file passed for its sound or its undrawn text, and neither would be sent."""
    is_blank = {image.label for image in verdict.images} == {Label.BLANK}
    if is_blank and not verdict.checked and all(file.is_image for file in files):
        raise UsageError(
            "This backend takes only images, and the file's pages or frames are blank, so it would "
            "get nothing. To ask about a video's sound, or a PDF that can't be drawn here, use a "
            "backend that takes the whole file, such as Google's."
        )


def _one_piece(text: str) -> Generator[str]:
    yield text


async def _one_async_piece(text: str) -> AsyncGenerator[str]:
    yield text
