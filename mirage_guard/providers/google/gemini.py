"""Google's generateContent, on the Gemini API and Vertex AI."""

from __future__ import annotations

import mimetypes
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from mirage_guard.images import ImageFile
from mirage_guard.providers.wire import (
    PROBE_TOKENS,
    Attachment,
    Content,
    Dialect,
    ImagePart,
    Json,
    Message,
    Role,
    as_dict,
    as_text,
    dicts,
    new_id,
    token_usage,
)
from mirage_guard.verdict import Usage

_ROLES: dict[str, Role] = {"model": "assistant", "system": "system"}
_TOOL_RESULTS = ("functionResponse", "toolResponse")
_TOOL_CALLS = ("functionCall", "toolCall")


class Gemini(Dialect):
    routing_fields = ("safetySettings", "labels")
    history_fields = ("cachedContent", "cached_content")

    def read(self, body: Json) -> Iterator[Message]:
        yield Message("system", _contents(_get(_get(body, "systemInstruction"), "parts")))
        for content in dicts(body.get("contents")):
            parts = dicts(content.get("parts"))
            results = [result for p in parts for kind in _TOOL_RESULTS if (result := _get(p, kind))]
            for result in results:
                yield Message("tool", _contents(_get(result, "parts")))
            role = _ROLES.get(as_text(content.get("role")).lower(), "user")
            if any(_get(part, kind) for part in parts for kind in _TOOL_CALLS):
                role = "tool"
            if not results or len(results) < len(parts):
                yield Message(role, _contents(parts))

    def image_part(self, image: ImageFile) -> Json:
        return {"inlineData": {"mimeType": image.media_type, "data": image.base64}}

    def user_turn(self, image_parts: list[Json], prompt: str) -> Json:
        parts = [*image_parts, {"text": prompt}] if prompt else image_parts
        return {"contents": [{"role": "user", "parts": parts}]}

    def probe_settings(self, model: str | None, host: str) -> Json:
        return {"generationConfig": {"maxOutputTokens": PROBE_TOKENS}}  # The model is in the URL.

    def text(self, response: Json) -> str:
        for candidate in dicts(response.get("candidates")):
            if not candidate.get("index"):
                contents = _contents(_get(candidate.get("content"), "parts"))
                return "".join(part for part in contents if isinstance(part, str))
        return ""

    def usage(self, response: Json) -> Usage | None:
        counts = response.get("usageMetadata")
        return token_usage(counts, "promptTokenCount", "candidatesTokenCount", "thoughtsTokenCount")

    def refusal(self, body: Json, text: str) -> Json:
        content = {"role": "model", "parts": [{"text": text}]}
        counts = ("promptTokenCount", "candidatesTokenCount", "totalTokenCount")
        return {
            "responseId": new_id(""),
            "modelVersion": "mirage-guard",
            "candidates": [{"index": 0, "content": content, "finishReason": "STOP"}],
            "usageMetadata": dict.fromkeys(counts, 0),
        }

    def events(self, body: Json, refusal: Json) -> list[Json]:
        return [refusal]


def _get(value: object, name: str) -> Any:
    """The API takes either casing of a name, and the SDK mixes them."""
    fields = as_dict(value)
    return fields.get(name) or fields.get(_snake_case(name))


@cache
def _snake_case(name: str) -> str:
    return re.sub("(?=[A-Z])", "_", name).lower()


def _contents(parts: object) -> list[Content]:
    return [read for part in dicts(parts) if not part.get("thought") and (read := _read(part))]


def _read(part: Json) -> Content:
    inline, file = _get(part, "inlineData"), _get(part, "fileData")
    if not (inline or file):
        return as_text(part.get("text"))
    uri = as_text(_get(file, "fileUri"))
    media_type = as_text(_get(inline or file, "mimeType")) or mimetypes.guess_type(uri)[0] or ""
    if not media_type.lower().startswith("image/"):
        return Attachment()
    if inline:
        return ImagePart(part, base64=as_text(_get(inline, "data")))
    # The Files API names an upload by a URL that only the provider can read.
    return ImagePart(part, url=None if re.search(r"/v\w+/files/[\w-]+$", uri) else uri)


GEMINI = Gemini()
