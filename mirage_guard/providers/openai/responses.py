"""OpenAI's Responses API."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator

from mirage_guard.images import ImageFile
from mirage_guard.providers.openai.chat import ROLES, forces_tool, read_parts
from mirage_guard.providers.wire import (
    PROBE_TOKENS,
    Dialect,
    Json,
    Message,
    as_dict,
    as_list,
    as_text,
    dicts,
    new_id,
    token_usage,
)
from mirage_guard.verdict import Usage

# The server knows nothing of a refusal, so its id also names the last response that was real.
_REFUSAL_ID = re.compile(r"resp_mirageguard[0-9a-f]{24}(.*)")


class Responses(Dialect):
    routing_fields = ("user", "safety_identifier", "provider")
    history_fields = ("previous_response_id", "conversation", "prompt")

    def read(self, body: Json) -> Iterator[Message]:
        yield Message("system", read_parts(body.get("instructions")))
        # A stored prompt's variables fill a turn that comes just before the input.
        if variables := as_dict(as_dict(body.get("prompt")).get("variables")):
            yield Message("user", read_parts(list(variables.values())))
        for item in self.input_items(body):
            if "role" in item:
                role = ROLES.get(as_text(item["role"]), "user")
                yield Message(role, read_parts(item.get("content")))
            elif item.get("type") != "reasoning":
                yield Message("tool", read_parts(item.get("output")))

    def input_items(self, body: Json) -> list[Json]:
        return [
            {"role": "user", "content": item} if isinstance(item, str) else as_dict(item)
            for item in as_list(body.get("input"))
        ]

    def conversation(self, body: Json) -> str:
        named = body.get("conversation")
        return as_text(named) or as_text(as_dict(named).get("id"))

    def previous_refusal(self, body: Json) -> str | None:
        """The id of our own refusal, if that is the response that a request follows."""
        refusal = _REFUSAL_ID.fullmatch(as_text(body.get("previous_response_id")))
        return refusal[0] if refusal else None

    def with_history(self, body: Json, items: list[Json]) -> Json:
        """The request as the server can take it: `items` go first, and no id is ours."""
        body = body | {"input": [*items, *self.input_items(body)]}
        if refusal := _REFUSAL_ID.fullmatch(as_text(body.get("previous_response_id"))):
            del body["previous_response_id"]
            if refusal[1]:
                body["previous_response_id"] = refusal[1]
        return body

    def image_part(self, image: ImageFile) -> Json:
        return {"type": "input_image", "image_url": image.data_url, "detail": "auto"}

    def user_turn(self, image_parts: list[Json], prompt: str) -> Json:
        content = [*image_parts, {"type": "input_text", "text": prompt}]
        return {"input": [{"role": "user", "content": content}]}

    def probe_settings(self, model: str | None, host: str) -> Json:
        return {"model": model, "max_output_tokens": PROBE_TOKENS, "store": False}

    def text(self, response: Json) -> str:
        return "".join(
            Message("assistant", read_parts(item.get("content"))).text
            for item in dicts(response.get("output"))
            if item.get("type") == "message" and item.get("phase") != "commentary"
        )

    def usage(self, response: Json) -> Usage | None:
        return token_usage(response.get("usage"), "input_tokens", "output_tokens")

    def refusal(self, body: Json, text: str) -> Json:
        text_format = as_dict(as_dict(body.get("text")).get("format"))
        part: Json = {"type": "output_text", "text": text, "annotations": []}
        if text_format.get("type", "text") != "text" or forces_tool(body.get("tool_choice")):
            part = {"type": "refusal", "refusal": text}
        message = {"type": "message", "role": "assistant", "status": "completed", "content": [part]}
        return {
            "id": new_id("resp_") + as_text(body.get("previous_response_id")),
            "object": "response",
            "created_at": int(time.time()),
            "model": body.get("model") or "",
            "status": "completed",
            "output": [{"id": new_id("msg_"), **message}],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": 0,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": 0,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": 0,
            },
        }

    def events(self, body: Json, refusal: Json) -> list[Json]:
        (item,) = refusal["output"]
        (part,) = item["content"]
        kind = part["type"]
        field, extra = (
            ("refusal", {}) if kind == "refusal" else ("text", {"logprobs": list[Json]()})
        )
        begun = {"status": "in_progress"}
        where = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        steps: list[tuple[str, Json]] = [
            ("created", {"response": refusal | begun | {"output": [], "usage": None}}),
            ("output_item.added", {"output_index": 0, "item": item | begun | {"content": []}}),
            ("content_part.added", {**where, "part": part | {field: ""}}),
            (f"{kind}.delta", {**where, "delta": part[field], **extra}),
            (f"{kind}.done", {**where, field: part[field], **extra}),
            ("content_part.done", {**where, "part": part}),
            ("output_item.done", {"output_index": 0, "item": item}),
            ("completed", {"response": refusal}),
        ]
        return [
            {"type": f"response.{name}", "sequence_number": number, **fields}
            for number, (name, fields) in enumerate(steps)
        ]


RESPONSES = Responses()
