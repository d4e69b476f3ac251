"""Anthropic's Messages API."""

from collections.abc import Iterator, Mapping
from typing import Any

from mirage_guard.gate.messages import Attachment, Content, Message, Role
from mirage_guard.gate.votes import VOTE_SCHEMA
from mirage_guard.images import ImageFile
from mirage_guard.images.pdf import PDF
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
    token_count,
    token_usage,
)
from mirage_guard.verdict import Usage

_ROLES: dict[str, Role] = {"system": "system", "assistant": "assistant"}
_SENT_ONCE = ("system", "tools")  # A thread keeps them from its first request.
_FILES = {
    "image": "image/*",
    "document": PDF,
    "audio": "audio/*",
    "video": "video/*",
    "container_upload": "",
}


class Messages(WireFormat):
    routing_fields = ("metadata", "inference_geo", "billing_policy")

    def read(self, body: Json) -> Iterator[Message]:
        yield Message("system", _contents(_blocks(body.get("system"))))
        for message in dicts(body.get("messages")):
            blocks = _blocks(message.get("content"))
            results = [block for block in blocks if _kind(block).endswith("tool_result")]
            for result in results:
                yield Message("tool", _contents(_blocks(result.get("content"))))
            role = _ROLES.get(as_text(message.get("role")), "user")
            is_call = any(_kind(block).endswith("tool_use") for block in blocks)
            if not results or len(results) < len(blocks):
                yield Message("tool" if is_call else role, _contents(blocks), is_call)

    def offers_tools(self, body: Json) -> bool:
        choice = _kind(as_dict(body.get("tool_choice")))
        is_fixed = choice in ("none", "tool") or (choice == "any" and self.has_lone_function(body))
        return bool(self.tools(body) or body.get("mcp_servers")) and not is_fixed

    def tools(self, body: Json) -> list[Json]:
        added = [as_dict(b.get("tool")) for b in _all_blocks(body) if _kind(b) == "tool_addition"]
        return super().tools(body) + [as_dict(tool.get("definition")) or tool for tool in added]

    def is_hosted(self, tool: Json) -> bool:
        return _kind(tool) not in ("", "custom")

    def only_prepares(self, body: Json) -> bool:
        return bool(body.get("compaction")) or body.get("max_tokens") == 0

    def image_part(self, image: ImageFile) -> Json:
        source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
        return {"type": "image" if image.is_image else "document", "source": source}

    def user_turn(self, image_parts: list[Json], prompt: str) -> Json:
        text = [self.text_part(prompt)] if prompt.strip() else []
        return {"messages": [{"role": "user", "content": [*image_parts, *text]}]}

    def probe_settings(
        self, model: str | None, address: str, body: Mapping[str, Any], *, is_plain: bool
    ) -> Json:
        settings = {"model": model, "max_tokens": PROBE_TOKENS} | self.routing(body)
        quick = {"effort": "low", "format": {"type": "json_schema", "schema": VOTE_SCHEMA}}
        return settings | ({} if is_plain else {"output_config": quick})

    def text(self, response: Json) -> str:
        blocks = dicts(response.get("content"))
        answer = "".join(as_text(block.get("text")) for block in blocks if _kind(block) == "text")
        return answer or as_text(as_dict(response.get("stop_details")).get("explanation"))

    def delta(self, event: Json) -> str:
        delta = as_dict(event.get("delta"))
        return as_text(delta.get("text")) or self.text(delta)

    def usage(self, response: Json) -> Usage | None:
        counts = as_dict(response.get("usage"))
        cached = ("cache_read_input_tokens", "cache_creation_input_tokens")
        total = token_count(counts, "input_tokens", *cached)
        return token_usage(counts and counts | {"total": total}, "total", "output_tokens")

    def refusal(self, body: Json, text: str) -> Json:
        wants_data = (
            as_dict(body.get("output_config")).get("format")
            or body.get("output_format")
            or as_dict(body.get("tool_choice")).get("type") in ("any", "tool")
        )
        message = {
            "id": new_id("msg_") + self.previous_id(body),
            "type": "message",
            "role": "assistant",
            "model": body.get("model") or "",
            "content": [{"type": "text", "text": text}],
            "stop_reason": "end_turn",
            "stop_sequence": None,
            "stop_details": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }
        if wants_data:  # The SDK would parse any text against the schema, and raise.
            details = {"type": "refusal", "category": None, "explanation": text}
            message |= {"content": [], "stop_reason": "refusal", "stop_details": details}
        return message

    def events(self, body: Json, refusal: Json) -> list[Json]:
        ending = {name: refusal[name] for name in ("stop_reason", "stop_sequence", "stop_details")}
        begun: Json = refusal | dict.fromkeys(ending) | {"content": []}
        events: list[Json] = [{"type": "message_start", "message": begun}]
        for block in refusal["content"]:
            delta = {"type": "text_delta", "text": block["text"]}
            events += [
                {"type": "content_block_start", "index": 0, "content_block": block | {"text": ""}},
                {"type": "content_block_delta", "index": 0, "delta": delta},
                {"type": "content_block_stop", "index": 0},
            ]
        return [
            *events,
            {"type": "message_delta", "delta": ending, "usage": refusal["usage"]},
            {"type": "message_stop"},
        ]

    def after_refusal(self, body: Json) -> Json:
        """A structured refusal has no content, which the API rejects anywhere but at the end."""
        messages = dicts(body.get("messages"))
        kept = [m for m in messages[:-1] if m.get("role") != "assistant" or m.get("content")]
        kept += messages[-1:]
        return body if len(kept) == len(messages) else body | {"messages": kept}

    def has_stored_history(self, body: Json) -> bool:
        return bool(self.previous_id(body)) or "compaction" in map(_kind, _all_blocks(body))

    def previous_id(self, body: Json) -> str:
        return as_text(as_dict(body.get("thread")).get("previous_message_id"))

    def refused_turn(self, body: Json, text: str) -> Json | None:
        if not body.get("thread"):
            return None
        messages = [*dicts(body.get("messages")), {"role": "assistant", "content": text}]
        return {name: body[name] for name in _SENT_ONCE if name in body} | {"messages": messages}

    def with_history(self, body: Json, refused: Json | None, previous_id: str) -> Json:
        if refused is None and not previous_id:
            # The system prompt is lost too. Told "no such thread", the SDK sends it all again.
            return body
        messages = [*dicts((refused or {}).get("messages")), *dicts(body.get("messages"))]
        thread = {"type": "continue", "previous_message_id": previous_id}
        thread = thread if previous_id else {"type": "create"}
        return (refused or {}) | body | {"messages": messages, "thread": thread}


def _kind(block: Json) -> str:
    return as_text(block.get("type"))


def _blocks(content: object) -> list[Json]:
    return [
        {"type": "text", "text": block} if isinstance(block, str) else as_dict(block)
        for block in as_list(content)
    ]


def _all_blocks(body: Json) -> Iterator[Json]:
    return (b for message in dicts(body.get("messages")) for b in _blocks(message.get("content")))


def _contents(blocks: list[Json]) -> list[Content]:
    return [content for block in blocks for content in _read(block)]


def _read(block: Json) -> list[Content]:
    kind, source = _kind(block), as_dict(block.get("source"))
    if kind == "text":
        return [as_text(block.get("text"))]
    if kind == "search_result" or _kind(source) in ("text", "content"):
        inner = _contents(_blocks((source or block).get("content") or source.get("data")))
        return [Attachment("text", part) if isinstance(part, str) else part for part in inner]
    if kind not in _FILES:
        return []
    is_named = _kind(source) not in ("url", "base64", "") or "file_id" in block
    where = None if is_named else as_text(source.get("url") or source.get("data"))
    if _kind(source) == "base64":
        where = f"data:{as_text(source.get('media_type'))};base64,{where}"
    return [read_file(block, where, default=_FILES[kind])]


MESSAGES = Messages()
