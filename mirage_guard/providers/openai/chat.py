"""OpenAI's Chat Completions, as Azure and compatible servers also speak it."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar
from urllib.parse import urlsplit

from mirage_guard.gate.messages import Attachment, Content, Message, Role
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
    carries_image,
    dicts,
    leaves,
    new_id,
    token_usage,
)
from mirage_guard.verdict import Usage

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_FILE = re.compile("file|document|video")
# Where OpenAI, LiteLLM, LangChain, vLLM and llama.cpp put a file, at any depth of a part.
_SOURCES = (
    *("url", "image_url", "video_url", "document_url", "file_url"),
    *("file_data", "image", "video", "base64", "data"),
)
_MEDIA_TYPES = ("format", "mime_type", "media_type")
_NO_SOURCE = ("type", "text", "detail", "filename", *_MEDIA_TYPES)
_CACHE_MARKS = ("prompt_cache_breakpoint", "cache_control")
_PDF_NAME = "document.pdf"  # OpenAI requires one. The real name may be private.
VOTE_FORMAT = {"name": "vote", "schema": VOTE_SCHEMA, "strict": True}
_TOKEN_LIMITS = ("max_completion_tokens", "max_tokens")
_OPENAI_MODEL = re.compile(r"(ft:)?(gpt-|o)\d")


def is_openai(address: str) -> bool:
    """Azure's other hosts serve anyone's models."""
    host = urlsplit(address).hostname or ""
    return host.endswith((".openai.com", ".openai.azure.com", ".openai.azure.us"))


def read_parts(content: object) -> list[Content]:
    """The parts of a message in either OpenAI API, in compatible servers' spellings too."""
    return [part if isinstance(part, str) else _read(as_dict(part)) for part in as_list(content)]


def _read(part: Json) -> Content:
    kind = as_text(part.get("type")) or " ".join(part)  # vLLM lets a part go without its type.
    if "audio" in kind:
        return Attachment("sound")
    is_image = "image" in kind or kind == "computer_screenshot"
    if not (is_image or _FILE.search(kind) or carries_image(part)):
        return as_text(part.get("text") or part.get("refusal"))
    fields = dict(leaves(part, without=_CACHE_MARKS))
    source = _first(fields, _SOURCES)
    has_other_source = any(value for name, value in fields.items() if name not in _NO_SOURCE)
    return read_file(
        part,
        None if has_other_source and not source else source,
        _first(fields, _MEDIA_TYPES),
        _first(fields, ["filename"]),
        default="image/*" if is_image else "video/*" if "video" in kind else "",
    )


def _first(fields: Mapping[str, object], names: Iterable[str]) -> str:
    return next(filter(None, (as_text(fields.get(name)) for name in names)), "")


def forces_tool(choice: object) -> bool:
    named = as_dict(choice)
    if named.get("type") == "allowed_tools":
        return as_dict(named.get("allowed_tools", named)).get("mode") == "required"
    return choice == "required" or bool(named)


class OpenAIFormat(WireFormat):
    """What Chat Completions and Responses have in common."""

    routing_fields: ClassVar[tuple[str, ...]] = ("user", "safety_identifier", "provider")

    def offers_tools(self, body: Json) -> bool:
        choice = body.get("tool_choice") or body.get("function_call")
        is_fixed = choice == "none" or "name" in dict(leaves(choice))
        is_fixed = is_fixed and as_dict(choice).get("type") != "allowed_tools"
        is_fixed = is_fixed or (choice == "required" and self.has_lone_function(body))
        has_tools = self.tools(body) or body.get("functions") or "web_search_options" in body
        return bool(has_tools) and not is_fixed

    def is_hosted(self, tool: Json) -> bool:
        return tool.get("type") not in ("function", "custom")


class Chat(OpenAIFormat):
    routing_fields = (*OpenAIFormat.routing_fields, "chat_template_kwargs")

    def read(self, body: Json) -> Iterator[Message]:
        for message in dicts(body.get("messages")):
            role = ROLES.get(as_text(message.get("role")), "user")
            is_call = bool(message.get("tool_calls") or message.get("function_call"))
            content = read_parts(message.get("content") or message.get("refusal"))
            content += [Attachment()] if message.get("audio") or message.get("images") else []
            yield Message("tool" if is_call else role, content, is_call)

    def draws(self, body: Json, model: str) -> bool:
        return "image" in as_list(body.get("modalities"))

    def image_part(self, image: ImageFile) -> Json:
        if not image.is_image:
            return {"type": "file", "file": {"filename": _PDF_NAME, "file_data": image.data_url}}
        return {"type": "image_url", "image_url": {"url": image.data_url}}

    def user_turn(self, image_parts: list[Json], prompt: str) -> Json:
        content = [*image_parts, self.text_part(prompt)] if prompt else image_parts
        return {"messages": [{"role": "user", "content": content}]}

    def probe_settings(
        self, model: str | None, address: str, body: Mapping[str, Any], *, is_plain: bool
    ) -> Json:
        settings = {"model": model} | self.routing(body)
        if body.get("store") is False:  # Only if the caller sent it: Mistral rejects the field.
            settings["store"] = False
        # Each name for the limit is rejected somewhere. The caller's own is known to work.
        limit = next((name for name in _TOKEN_LIMITS if body.get(name)), None)
        if is_plain:
            return settings | ({limit: PROBE_TOKENS} if limit else {})
        if is_openai(address) or _OPENAI_MODEL.match(model or ""):
            settings |= {limit or _TOKEN_LIMITS[0]: PROBE_TOKENS, "reasoning_effort": "low"}
        else:
            settings |= {limit or _TOKEN_LIMITS[1]: PROBE_TOKENS, "reasoning_effort": "none"}
            settings["temperature"] = 0
        if template := as_dict(settings.get("chat_template_kwargs")):
            settings["chat_template_kwargs"] = template | {"enable_thinking": False}
        return settings | {"response_format": {"type": "json_schema", "json_schema": VOTE_FORMAT}}

    def text(self, response: Json) -> str:
        return self._first_choice(response, "message")

    def delta(self, event: Json) -> str:
        return self._first_choice(event, "delta")

    def usage(self, response: Json) -> Usage | None:
        return token_usage(response.get("usage"), "prompt_tokens", "completion_tokens")

    def refusal(self, body: Json, text: str) -> Json:
        wants_data = (
            as_dict(body.get("response_format")).get("type", "text") != "text"
            or forces_tool(body.get("tool_choice"))
            or forces_tool(body.get("function_call"))
        )
        count = body.get("n", 1)
        # `refusal` stops a parser at once, but some frameworks raise on it in a plain call.
        message = {"role": "assistant", "content": text} | ({"refusal": text} if wants_data else {})
        return {
            "id": new_id("chatcmpl-"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": body.get("model") or "",
            "choices": [
                {"index": index, "message": message, "finish_reason": "stop", "logprobs": None}
                for index in range(count if count in range(1, 129) else 1)
            ],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        }

    def events(self, body: Json, refusal: Json) -> list[Json]:
        def chunk(choices: list[Json], usage: Json | None = None) -> Json:
            return refusal | {"object": "chat.completion.chunk", "choices": choices, "usage": usage}

        chunks = []
        for choice in refusal["choices"]:
            start = {"index": choice["index"], "delta": choice["message"], "finish_reason": None}
            chunks += [chunk([start]), chunk([start | {"delta": {}, "finish_reason": "stop"}])]
        if as_dict(body.get("stream_options")).get("include_usage"):
            chunks.append(chunk([], refusal["usage"]))
        return chunks

    def after_refusal(self, body: Json) -> Json:
        """Groq and Gemini reject `refusal` in a message. Only ours repeats the content there."""
        messages = dicts(body.get("messages"))
        ours = [bool(m.get("refusal")) and m["refusal"] == m.get("content") for m in messages]
        if not any(ours):
            return body
        plain = [
            {"role": "assistant", "content": message["content"]} if is_ours else message
            for message, is_ours in zip(messages, ours, strict=True)
        ]
        return body | {"messages": plain}

    def _first_choice(self, response: Json, field: str) -> str:
        for choice in dicts(response.get("choices")):  # Azure sends chunks with none.
            if not choice.get("index"):
                message = as_dict(choice.get(field))
                parts = read_parts(message.get("content") or message.get("refusal"))
                return "".join(part for part in parts if isinstance(part, str))
        return ""


CHAT = Chat()
