"""From a request's body to its answer or its refusal. Knows no SDK."""

import hashlib
import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from cachetools import LRUCache

from mirage_guard import policy
from mirage_guard.answer import Reply
from mirage_guard.concurrency import flow
from mirage_guard.concurrency.flow import Flow
from mirage_guard.concurrency.process import ProcessLock
from mirage_guard.errors import RefusedError, UnguardableError, UsageError, flag
from mirage_guard.gate.conversation import Conversation, Turn
from mirage_guard.gate.delivery import note_count
from mirage_guard.gate.gate import Gate
from mirage_guard.gate.probe import Endpoint, Probe
from mirage_guard.gate.request import Request
from mirage_guard.gate.settings import Config
from mirage_guard.images import ImageFile, Unseen
from mirage_guard.providers import held, notes
from mirage_guard.providers.wire import PROBE_SECONDS, Json, WireFormat, as_text
from mirage_guard.verdict import Reason, Verdict

log = logging.getLogger("mirage_guard")


class Outgoing(ABC):
    """One request that an SDK is about to send. An async SDK's methods give awaitables."""

    wire: WireFormat
    body: Json
    address: str
    probe_seconds = PROBE_SECONDS

    @property
    def model(self) -> str | None:
        return as_text(self.body.get("model")) or None

    @property
    def served_model(self) -> str:
        """The provider's own name for it."""
        return self.model or ""

    @abstractmethod
    def probe(self, probe: Probe, body: Json) -> Any:
        """Send `body` in the request's place, and give the response."""

    @abstractmethod
    def send(self, body: Json) -> Any:
        """Send the request. `body` is `self.body` itself unless it had to be rewritten."""

    @abstractmethod
    def refuse(self, refusal: Json) -> Any:
        """What the SDK would have made of `refusal` as the provider's response."""

    def response_in(self, result: Any) -> object:
        """The whole response in what `send` or `probe` gave, or None if it is still to be read."""
        return result

    def text_bytes(self) -> int:
        return self.wire.text_bytes(self.body)

    def watch(self, event: object, verdict: Verdict) -> None:
        """A stream can't be withheld, but its count of tokens tells for the requests after it."""
        if verdict.images and (usage := self.wire.event_usage(self.response_in(event))):
            note_count((self.address, self.model), usage, self.text_bytes())


@dataclass(frozen=True, repr=False)
class _Reading:
    """The request as `given`, with any held turns, and as it will be `sent`."""

    given: Json
    sent: Json
    conversation: Conversation
    turn: Request | Verdict
    key: int | None = None
    """Identifies a turn of a conversation that has images."""


class Interceptor:
    def __init__(self, config: Config, require_image: bool = False) -> None:
        if config.self_assessment == "inline":
            raise UsageError(
                'self_assessment="inline" rewrites the prompt, so only GuardedVLM.ask takes it.'
            )
        self.config, self.gate = config, Gate(config)
        self.require_image = flag("require_image", require_image)
        # Each step of a tool loop repeats the user's turn, and should not pay for a new probe.
        self._votes: LRUCache[bytes, str] = LRUCache(1024)
        self._refused: LRUCache[int, bool] = LRUCache(16384)
        self._lock = ProcessLock()

    def handle(self, call: Outgoing) -> Flow[tuple[Verdict, Any]]:
        """The verdict, and the SDK's result: the provider's answer or our refusal."""
        wire = call.wire
        try:
            reading = yield from self.gate.with_models(
                self._read, wire, call.body, call.served_model
            )
        except Exception as error:
            reading = _Reading(call.body, call.body, Conversation(()), self.gate.failed(error))
        body, turn = reading.sent, reading.turn

        def send(verdict: Verdict, is_early: bool) -> Flow[Reply]:
            sent = body
            if verdict.reason is Reason.PROBE_MATCH and not verdict.images:  # No image was read.
                newest = reading.conversation.turns[-1:]
                sent = yield from flow.local(self._without_broken, wire, body, newest)
            result = yield from flow.remote(call.send, sent)
            held.forget(wire, body)
            has_images = isinstance(turn, Request) and turn.images
            reply = wire.reply(call.response_in(result) if has_images else None)
            return Reply(reply.text, result, reply.usage)

        endpoint = self.endpoint(call, reading.conversation.is_under_way)
        endpoint = replace(endpoint, has_effects=wire.has_effects(body))
        text_bytes = partial(wire.text_bytes, body)
        try:
            verdict, reply = yield from self.gate.serve(turn, endpoint, send, text_bytes)
        except RefusedError:
            self._remember(reading.key, is_refused=True)
            raise
        self._remember(reading.key, is_refused=reply is None)
        if reply:
            return verdict, reply.response
        text = self.config.refusal_text(verdict)
        refusal = wire.refusal(body, text)
        if not reading.conversation.lost_refusal:
            held.remember(wire, reading.given, refusal, text)
        return verdict, (yield from flow.remote(call.refuse, refusal))

    def endpoint(self, call: Outgoing, is_under_way: bool = False) -> Endpoint:
        def send(probe: Probe) -> Flow[Reply]:
            body, key = yield from flow.local(_probe_body, call, probe)
            with self._lock:
                if is_under_way and key in self._votes:
                    return Reply(self._votes[key])
            seconds = None if probe.is_essential else call.probe_seconds
            result = yield from flow.remote(call.probe, probe, body, seconds=seconds)
            reply = call.wire.reply(call.response_in(result))
            with self._lock:
                self._votes[key] = reply.text
            return reply

        return Endpoint(call.address, call.model, send, is_remote=True)

    def stop_unguardable(self, route: str) -> None:
        why = f"{route} can carry an image that the guard can't check"
        if self.config.enforces(Reason.NOT_CHECKED):
            raise UnguardableError(f"{why}. To go without a check, use the original client.")
        log.warning("%s; with enforce=True this would raise.", why)

    def mended(self, wire: WireFormat, body: Json) -> Json:
        """The body of a call that is not judged, with any refused turns made valid to send."""
        body, _ = held.restore(wire, body)
        if not self.config.enforced:
            return body
        earlier = [turn for turn in Conversation(wire.read(body)).turns if turn.replies]
        return self._without_broken(wire, wire.after_refusal(body), earlier)

    def _read(self, wire: WireFormat, body: Json, model: str) -> _Reading:
        draws = wire.draws(body, model)
        if draws or wire.only_prepares(body):
            why = "draws or edits an image" if draws else "asks for no answer"
            unchecked = policy.unchecked(f"The call {why}, so it was not checked.")
            return _Reading(body, self.mended(wire, body), Conversation(()), unchecked)
        body, is_lost = held.restore(wire, body)
        conversation = Conversation(
            wire.read(body),
            has_tools=wire.offers_tools(body),
            has_stored_history=wire.has_stored_history(body),
            lost_refusal=is_lost,
            was_refused=self._was_refused,
        )
        turn = conversation.newest_turn(self.config, self.require_image)
        sent = wire.after_refusal(body) if self.config.enforced else body
        if not conversation.has_image or self.config.detector.forced:
            return _Reading(body, sent, conversation, turn)
        blanks, is_new = notes.blank_results(conversation)
        if blanks and self.config.enforces(Reason.BLANK_IMAGE):
            sent = wire.with_notes(sent, [image.part for image in blanks], notes.BLANK_NOTE)
        sent = self._without_broken(wire, sent, conversation.turns[:-1])
        if refused := notes.left_unanswered(conversation):
            sent = wire.with_notes(sent, [image.part for image in refused], notes.REFUSED_NOTE)
        key = conversation.key(len(conversation.turns))
        return _Reading(body, sent, conversation, notes.BLANK_RESULT if is_new else turn, key)

    def _without_broken(self, wire: WireFormat, body: Json, turns: list[Turn]) -> Json:
        if not self.config.enforces(Reason.UNREADABLE_IMAGE):
            return body
        broken = notes.broken_files(image for turn in turns for image in turn.images)
        parts = [image.part for image in broken]
        return wire.with_notes(body, parts, notes.BROKEN_NOTE, keep=False) if parts else body

    def _remember(self, key: int | None, *, is_refused: bool) -> None:
        if key is not None:
            with self._lock:
                self._refused[key] = is_refused

    def _was_refused(self, key: int) -> bool | None:
        with self._lock:
            return self._refused.get(key)


def _probe_body(call: Outgoing, probe: Probe) -> tuple[Json, bytes]:
    """The body, and the key under which its vote is cached."""
    wire, model = call.wire, probe.model or call.model
    images: list[ImageFile | Json] = [i.part if isinstance(i, Unseen) else i for i in probe.images]
    settings = wire.probe_settings(model, call.address, call.body, is_plain=probe.is_plain)
    asked = wire.question(images, probe.prompt_without_tools)
    key = hashlib.sha256(ascii((model, asked, settings)).encode()).digest()
    return wire.question(images, probe.prompt) | settings, key


def require_names(sdk: str, owner: object, *names: str) -> None:
    """We lean on a few private names of each SDK. Without one, a client can't be guarded."""
    if missing := [name for name in names if not hasattr(owner, name)]:
        raise UnguardableError(
            f"This version of {sdk} has no {missing[0]}, which the guard relies on. Install a "
            f'supported one: pip install "mirage-guard[{sdk.removesuffix("-genai")}]"'
        )
