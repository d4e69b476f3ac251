"""Did the provider get the image? Gateways and text-only models drop it, and still answer."""

from __future__ import annotations

import io
import logging
import re
import secrets
import threading

from cachetools import TTLCache
from PIL import Image, ImageDraw

from mirage_guard.answer import Reply
from mirage_guard.concurrency.flow import Flow
from mirage_guard.gate.probe import Endpoint, Probe, send_probe
from mirage_guard.gate.votes import after_thinking
from mirage_guard.images import ImageFile

log = logging.getLogger("mirage_guard")

_SECONDS_KEPT = 300
_PROMPT = "Which four-digit number does this image show? Reply with the digits only."
_TEMPLATE_TOKENS = 50  # A chat template adds fewer than this, and an image costs more.

# One for the process, since many applications build a client for each request.
_drops: TTLCache[tuple[str, str | None], bool] = TTLCache(1024, _SECONDS_KEPT)
_lock = threading.Lock()


def is_known_to_drop(endpoint: Endpoint) -> bool | None:
    with _lock:
        return _drops.get((endpoint.address, endpoint.model))


def was_dropped(endpoint: Endpoint, reply: Reply, text_bytes: int) -> Flow[bool]:
    """`text_bytes` is the size of all the request's text. A low token count is only a hint."""
    if not _fits_text_alone(reply, text_bytes):
        return False
    if (known := is_known_to_drop(endpoint)) is not None:
        return known
    number = str(1000 + secrets.randbelow(9000))
    try:
        check = yield from send_probe(Probe((_picture(number),), _PROMPT, is_plain=True), endpoint)
    except Exception as error:
        log.warning("The delivery check failed with %s.", type(error).__name__)
        return False
    said = after_thinking(check.text).strip()
    is_mock = (check.text, check.usage) == (reply.text, reply.usage)
    was_counted = check.usage is not None and check.usage.input_tokens > _most_tokens(len(_PROMPT))
    drops = bool(said) and not (is_mock or was_counted or _has_read(number, said))
    with _lock:
        _drops[endpoint.address, endpoint.model] = drops
    return drops


def _fits_text_alone(reply: Reply, text_bytes: int) -> bool:
    # No tokenizer packs ten bytes into a token, so a count under that is made up.
    tokens = reply.usage.input_tokens if reply.usage else 0
    return max(1, text_bytes / 10) < tokens <= _most_tokens(text_bytes)


def _most_tokens(text_bytes: int) -> float:
    """About four bytes a token. The allowance for denser text stays under an image's cost."""
    tokens = text_bytes / 4
    return tokens + _TEMPLATE_TOKENS + min(0.2 * tokens, 100)


def _has_read(number: str, said: str) -> bool:
    """One wrong digit is forgiven. A blind guess gets that close once in 250 tries."""
    guesses = re.findall(r"\d{4}", re.sub(r"(?<=\d)[ ,.-]+(?=\d)", "", said))[:3]
    return any(sum(map(str.__eq__, number, guess)) >= 3 for guess in guesses)


def _picture(number: str) -> ImageFile:
    image, file = Image.new("RGB", (512, 384), "white"), io.BytesIO()
    ImageDraw.Draw(image).text((256, 192), number, "black", anchor="mm", font_size=160)
    image.save(file, "PNG")
    return ImageFile(file.getvalue(), "image/png")
