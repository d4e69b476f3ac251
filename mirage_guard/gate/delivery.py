"""Did the provider get the image? Gateways and text-only models drop it, and still answer."""

import io
import logging
import re
import secrets
from dataclasses import dataclass

from cachetools import LRUCache, TTLCache
from PIL import Image, ImageDraw

from mirage_guard.concurrency.flow import Flow
from mirage_guard.concurrency.process import ProcessLock
from mirage_guard.gate.probe import Endpoint, ModelName, Probe, send_probe
from mirage_guard.gate.votes import after_thinking
from mirage_guard.images import ImageFile
from mirage_guard.verdict import Usage

log = logging.getLogger("mirage_guard")

_SECONDS_KEPT = 300
_PROMPT = "Which four-digit number does this image show? Reply with the digits only."
_TEMPLATE_TOKENS = 50  # A chat template adds fewer than this, and an image costs more.


@dataclass(frozen=True)
class _Hint:
    """A reply whose count of input tokens fits its request's text alone."""

    tokens: int
    text: str | None


# One for the process, since many applications build a client for each request.
_drops: TTLCache[ModelName, bool] = TTLCache(1024, _SECONDS_KEPT)
_hints: LRUCache[ModelName, _Hint] = LRUCache(1024)
_lock = ProcessLock()


def note_count(
    name: ModelName, usage: Usage | None, text_bytes: int, reply: str | None = None
) -> bool:
    """Whether a call with images and that much text hints at a drop. The newest count stands."""
    if not (usage and (tokens := usage.input_tokens)):
        return False
    # No tokenizer packs ten bytes into a token, so a count under that is made up.
    is_low = max(1, text_bytes / 10) < tokens <= _most_tokens(text_bytes)
    with _lock:
        if is_low:
            _hints[name] = _Hint(tokens, reply)
        else:
            _hints.pop(name, None)
    return is_low


def drops_images(endpoint: Endpoint) -> Flow[bool]:
    """Whether the model drops images. After a low token count, it gets a test image to read."""
    name = endpoint.name()
    with _lock:
        known, hint = _drops.get(name), _hints.get(name)
    if known is not None or hint is None:
        return bool(known)
    try:
        drops = yield from _cannot_read(endpoint, hint)
    except Exception as error:
        log.warning("The delivery check failed with %s.", type(error).__name__)
        drops = None
    with _lock:
        if drops is not None:
            _drops[name] = drops
        if not drops:  # After a drop the hint stays, so that the model is tested again in time.
            _hints.pop(name, None)
    return bool(drops)


def is_test(probe: Probe) -> bool:
    """Whether the probe is the one that tests delivery."""
    return probe.prompt == _PROMPT


def bytes_in(text: str) -> int:
    return len(text.encode(errors="replace"))


def _cannot_read(endpoint: Endpoint, hint: _Hint) -> Flow[bool]:
    number = str(1000 + secrets.randbelow(9000))
    check = yield from send_probe(Probe((_picture(number),), _PROMPT, is_plain=True), endpoint)
    if not (check.usage and (said := after_thinking(check.text).strip())):
        return False
    tokens = check.usage.input_tokens
    is_mock = tokens == hint.tokens and hint.text in (None, check.text)
    return tokens <= _most_tokens(len(_PROMPT)) and not (is_mock or _has_read(number, said))


def _most_tokens(text_bytes: int) -> float:
    """About four bytes a token. The allowance for denser text stays under an image's cost."""
    tokens = text_bytes / 4
    return tokens + _TEMPLATE_TOKENS + min(0.2 * tokens, 100)


def _has_read(number: str, said: str) -> bool:
    """One wrong digit is forgiven. A blind guess gets that close once in 250 tries."""
    guesses = re.findall(r"\d{4}", re.sub(r"(?<=\d)[ ,.-]+(?=\d)", "", said))[:3]
    return any(sum(map(str.__eq__, number, guess, strict=True)) >= 3 for guess in guesses)


def _picture(number: str) -> ImageFile:
    image, file = Image.new("RGB", (512, 384), "white"), io.BytesIO()
    ImageDraw.Draw(image).text((256, 192), number, "black", anchor="mm", font_size=160)
    image.save(file, "PNG")
    return ImageFile(file.getvalue(), "image/png")
