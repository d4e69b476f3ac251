"""Google's generateContent, on the Gemini API and Vertex AI."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from mirage_guard.gate.messages import Content, Message, Role
from mirage_guard.gate.votes import VOTE_SCHEMA
from mirage_guard.images import ImageFile
from mirage_guard.providers.files import read_file
from mirage_guard.providers.wire import (
    PROBE_TOKENS,
    Json,
    WireFormat,
    as_dict,
    as_list,
    as_text,
    dicts,
    new_id,
    token_usage,
)
from mirage_guard.verdict import Usage

_ROLES: dict[str, Role] = {"model": "assistant", "system": "system"}
_TOOL_RESULTS = ("functionResponse", "toolResponse")
_TOOL_CALLS = ("functionCall", "toolCall")


class Gemini(WireFormat):
    routing_fields = ("safetySettings", "labels", "modelArmorConfig", "store")

    def read(self, body: Json) -> Iterator[Message]:
        yield Message("system", _contents(_get(_get(body, "systemInstruction"), "parts")))
        for content in dicts(body.get("contents")):
            parts = dicts(content.get("parts"))
            results = [result for p in parts for kind in _TOOL_RESULTS if (result := _get(p, kind))]
            for result in results:
                yield Message("tool", _contents(_get(result, "parts")))
            role = _ROLES.get(as_text(content.get("role")).lower(), "user")
            is_call = any(_get(part, kind) for part in parts for kind in _TOOL_CALLS)
            if not results or len(results) < len(parts):
                yield Message("tool" if is_call else role, _contents(parts), is_call)

    def offers_tools(self, body: Json) -> bool:
        choice = _get(_get(body, "toolConfig"), "functionCallingConfig")
        mode, names = _get(choice, "mode"), as_list(_get(choice, "allowedFunctionNames"))
        is_forced = mode == "ANY" and (len(names) == 1 or self.has_lone_function(body))
        return bool(body.get("tools")) and mode != "NONE" and not is_forced

    def has_lone_function(self, body: Json) -> bool:
        """One of Google's tools holds any number of functions."""
        declared = (as_list(_get(tool, "functionDeclarations")) for tool in self.tools(body))
        return super().has_lone_function(body) and sum(map(len, declared)) == 1

    def draws(self, body: Json, model: str) -> bool:
        config = _get(body, "generationConfig")
        if modalities := as_list(_get(config, "responseModalities")):
            return any(as_text(modality).upper() == "IMAGE" for modality in modalities)
        return bool(_get(config, "imageConfig")) or "-image" in model

    def is_hosted(self, tool: Json) -> bool:
        return any(_snake_case(kind) != "function_declarations" for kind in tool)

    def has_stored_history(self, body: Json) -> bool:
        return bool(_get(body, "cachedContent"))

    def noted_result(self, item: object, images: list[Json], note: str) -> list[Json]:
        """A function's response takes only media as parts, so the note goes among its values."""
        part = as_dict(item)
        for name in part.keys() & {"functionResponse", "function_response"}:
            result = as_dict(part[name])
            if any(image in images for image in dicts(result.get("parts"))):
                values = as_dict(result.get("response")) | {"image_note": note}
                return [part | {name: result | {"response": values}}]
        return []

    def text_part(self, text: str) -> Json:
        return {"text": text}

    def image_part(self, image: ImageFile) -> Json:
        return {"inlineData": {"mimeType": image.media_type, "data": image.base64}}

    def user_turn(self, image_parts: list[Json], prompt: str) -> Json:
        parts = [*image_parts, self.text_part(prompt)] if prompt else image_parts
        return {"contents": [{"role": "user", "parts": parts}]}

    def probe_settings(
        self, model: str | None, address: str, body: Mapping[str, Any], *, is_plain: bool
    ) -> Json:
        config: Json = {"maxOutputTokens": PROBE_TOKENS}  # The model is in the URL.
        if not is_plain:
            # 128 is the smallest budget that every 2.5 model takes.
            thinking = (
                {"thinkingBudget": 128} if "-2.5" in (model or "") else {"thinkingLevel": "LOW"}
            )
            config |= {"responseMimeType": "application/json", "responseJsonSchema": VOTE_SCHEMA}
            config["thinkingConfig"] = thinking
        return {"generationConfig": config} | self.routing(body)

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
    media_type = as_text(_get(inline or file, "mimeType"))
    if inline:
        return read_file(part, f"data:{media_type};base64,{as_text(_get(inline, 'data'))}")
    uri = as_text(_get(file, "fileUri"))
    # The Files API names an upload by a URL that only the provider can read.
    if re.search(r"(^|/v\w+/)files/[\w-]+$", uri):
        return read_file(part, None, media_type, default="image/*")
    return read_file(part, uri, media_type)


GEMINI = Gemini()
