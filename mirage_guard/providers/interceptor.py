"""From a request's body to its verdict, and to a refusal if one is due. Knows no SDK."""

from __future__ import annotations

import asyncio
import hashlib
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from cachetools import LRUCache

from mirage_guard.conversation import Conversation
from mirage_guard.errors import UnguardableError, UsageError
from mirage_guard.gate import Gate, Probe, Request, Unseen, log
from mirage_guard.providers.adapter import Reply
from mirage_guard.providers.openai import held
from mirage_guard.providers.openai.responses import RESPONSES
from mirage_guard.providers.sdk import reply_from
from mirage_guard.providers.wire import Dialect, Json, as_dict, as_text
from mirage_guard.verdict import Verdict


@dataclass(frozen=True, repr=False)
class ProbeRequest:
    """`is_essential` when no verdict can be had without it: then it is worth the SDK's retries."""

    body: Json
    is_essential: bool


@dataclass(frozen=True, repr=False)
class Ruling:
    """Either answer with `refusal`, or send the request: as it was, or as `rewritten`."""

    verdict: Verdict
    refusal: Json | None = None
    rewritten: Json | None = None
    on_sent: Callable[[], None] = lambda: None


@dataclass(frozen=True, repr=False)
class _Reading:
    dialect: Dialect
    body: Json
    turn: Request | Verdict
    rewritten: Json | None = None
    is_under_way: bool = False
    has_lost_history: bool = False


@dataclass(frozen=True)
class Checkpoint:
    gate: Gate
    require_image: bool = False
    # Each step of a tool loop repeats the user's turn: it should not pay for, or reroll, a probe.
    _votes: LRUCache[bytes, str] = field(default_factory=lambda: LRUCache(1024), repr=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

    def __post_init__(self) -> None:
        if self.gate.self_assessment == "inline":
            raise UsageError(
                'self_assessment="inline" rewrites the prompt, so only GuardedVLM.ask takes it.'
            )

    def rule(
        self, dialect: Dialect, body: Json, host: str, send: Callable[[ProbeRequest], object]
    ) -> Ruling:
        def ask(probe: Probe) -> Reply:
            request, key = self._probe_request(reading, probe, host)
            return self._recall(reading, key) or self._hear(dialect, key, send(request))

        reading = self._read(dialect, body)
        if isinstance(reading.turn, Verdict):
            return self._ruling(reading, self.gate.announce(reading.turn))
        return self._ruling(reading, self.gate.judge(reading.turn, ask))

    async def arule(
        self,
        dialect: Dialect,
        body: Json,
        host: str,
        send: Callable[[ProbeRequest], Awaitable[object]],
    ) -> Ruling:
        async def ask(probe: Probe) -> Reply:
            request, key = await asyncio.to_thread(self._probe_request, reading, probe, host)
            return self._recall(reading, key) or self._hear(dialect, key, await send(request))

        reading = self._read(dialect, body)
        if isinstance(reading.turn, Verdict):
            return self._ruling(reading, self.gate.announce(reading.turn))
        return self._ruling(reading, await self.gate.ajudge(reading.turn, ask))

    def stop_unguardable(self, route: str) -> None:
        why = f"{route} can carry an image that the guard can't check"
        if self.gate.enforce:
            raise UnguardableError(f"{why}. To go without a check, use the original client.")
        log.warning("%s; with enforce=True this would raise.", why)

    def _read(self, dialect: Dialect, original: Json) -> _Reading:
        try:
            body, is_lost = held.restore(original) if dialect is RESPONSES else (original, False)
            conversation = Conversation(dialect.read(body))
            why_it_needs_an_image = None
            if is_lost:
                why_it_needs_an_image = "The images of the refused turn are no longer held."
            elif self.require_image and not (
                conversation.has_image or any(map(body.get, dialect.history_fields))
            ):
                why_it_needs_an_image = "The conversation has no image."
            turn = conversation.newest_turn(self.gate, why_it_needs_an_image)
            if self.gate.enforce and (conversation.has_image or self.require_image):
                body = dialect.after_refusal(body)
        except Exception as error:
            return _Reading(dialect, original, self.gate.failed(error))
        rewritten = None if body is original else body
        return _Reading(dialect, body, turn, rewritten, conversation.is_under_way, is_lost)

    def _ruling(self, reading: _Reading, verdict: Verdict) -> Ruling:
        dialect, body = reading.dialect, reading.body
        if self.gate.blocks(verdict):
            refusal = dialect.refusal(body, self.gate.refusal)
            if dialect is RESPONSES and not reading.has_lost_history:
                held.remember(body, refusal, self.gate.refusal)
            return Ruling(verdict, refusal)
        if dialect is RESPONSES and reading.rewritten:
            return Ruling(verdict, None, reading.rewritten, on_sent=lambda: held.forget(body))
        return Ruling(verdict, None, reading.rewritten)

    def _probe_request(
        self, reading: _Reading, probe: Probe, host: str
    ) -> tuple[ProbeRequest, bytes]:
        dialect = reading.dialect
        images = [as_dict(i.part) if isinstance(i, Unseen) else i for i in probe.images]
        model = self.gate.probe_model or as_text(reading.body.get("model")) or None
        body = dialect.question(images, probe.prompt) | dialect.probe_settings(model, host)
        key = hashlib.sha256(ascii(body).encode()).digest()
        is_essential = any(isinstance(image, Unseen) for image in probe.images)
        return ProbeRequest(body | dialect.routing(reading.body), is_essential), key

    def _recall(self, reading: _Reading, key: bytes) -> Reply | None:
        with self._lock:
            text = self._votes.get(key) if reading.is_under_way else None
        return None if text is None else Reply(text)

    def _hear(self, dialect: Dialect, key: bytes, response: object) -> Reply:
        reply = reply_from(dialect, response)
        with self._lock:
            self._votes[key] = reply.text
        return reply


def require_names(sdk: str, owner: object, *names: str) -> None:
    """We lean on a few private names of each SDK. Without one, a client can't be guarded."""
    if missing := [name for name in names if not hasattr(owner, name)]:
        raise UnguardableError(
            f"This version of {sdk} has no {missing[0]}, which the guard relies on. Install a "
            f'supported one: pip install "mirage-guard[{sdk.removesuffix("-genai")}]"'
        )
