"""OpenAI's Responses API."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from mirage_guard.gate.messages import Attachment, Message
from mirage_guard.images import ImageFile
from mirage_guard.providers.openai.chat import (
    ROLES,
    VOTE_FORMAT,
    OpenAIFormat,
    forces_tool,
    read_parts,
)
from mirage_guard.providers.wire import (
    PROBE_TOKENS,
    Json,
    as_dict,
    as_list,
    as_text,
    dicts,
    new_id,
    parent_of_refusal,
    token_usage,
)
from mirage_guard.verdict import REFUSAL, Usage

_STORED_ITEMS = ("item_reference", "compaction")
# These stand between messages, and are no step of a turn.
_ASIDES = ("reasoning", "reasoning_deadline", "current_time_reminder", "configuration_update")


class Responses(OpenAIFormat):
    def read(self, body: Json) -> Iterator[Message]:
        yield Message("system", read_parts(body.get("instructions")))
        # A stored prompt's variables fill a turn that comes just before the input.
        if variables := as_dict(as_dict(body.get("prompt")).get("variables")):
            yield Message("user", read_parts(list(variables.values())))
        for item in self.input_items(self.after_refusal(body)):
            if "role" in item:
                role = ROLES.get(as_text(item["role"]), "user")
                yield Message(role, read_parts(item.get("content")))
            elif item.get("type") not in _ASIDES:
                drawn = [Attachment()] if item.get("type") == "image_generation_call" else []
                content = [*read_parts(item.get("output")), *drawn]
                yield Message("tool", content, is_call=_is_call(item))

    def tools(self, body: Json) -> list[Json]:
        tools = super().tools(body)
        for item in self.input_items(body):
            if item.get("type") == "additional_tools":
                tools += dicts(item.get("tools"))
            elif item.get("type") == "configuration_update":
                update = as_dict(item.get("tools"))
                tools += dicts(update.get("add") or update.get("replace"))
        return tools

    def draws(self, body: Json, model: str) -> bool:
        return as_dict(body.get("tool_choice")).get("type") == "image_generation"

    def only_prepares(self, body: Json) -> bool:
        warms = as_dict(body.get("prompt_cache_options")).get("prewarm")
        return bool(warms) or "compaction_trigger" in map(_kind, self.input_items(body)[-1:])

    def input_items(self, body: Json) -> list[Json]:
        return [
            {"role": "user", "content": item} if isinstance(item, str) else as_dict(item)
            for item in as_list(body.get("input"))
        ]

    def has_stored_history(self, body: Json) -> bool:
        kinds = (_kind(item) for item in self.input_items(body) if not _is_ours(item))
        stored = any(map(body.get, ("previous_response_id", "conversation", "prompt")))
        return stored or any(kind in _STORED_ITEMS for kind in kinds)

    def previous_id(self, body: Json) -> str:
        return as_text(body.get("previous_response_id"))

    def conversation_id(self, body: Json) -> str:
        named = body.get("conversation")
        return as_text(named) or as_text(as_dict(named).get("id"))

    def refused_turn(self, body: Json, text: str) -> Json | None:
        items = [*self.input_items(body), {"role": "assistant", "content": text}]
        return None if body.get("store") is False else {"input": items}

    def with_history(self, body: Json, refused: Json | None, previous_id: str) -> Json:
        body = {name: value for name, value in body.items() if name != "previous_response_id"}
        body["input"] = [*self.input_items(refused or {}), *self.input_items(body)]
        return body | ({"previous_response_id": previous_id} if previous_id else {})

    def after_refusal(self, body: Json) -> Json:
        """The server would look up an item's id, and knows none of ours."""
        items = self.input_items(body)
        if not any(map(_is_ours, items)):
            return body
        return body | {"input": [_plain_refusal(i) if _is_ours(i) else i for i in items]}

    def noted_result(self, item: object, images: list[Json], note: str) -> list[Json]:
        if as_dict(item).get("output") not in images:  # A computer call's output is one image.
            return []
        return [as_dict(item), {"role": "developer", "content": note}]

    def text_part(self, text: str) -> Json:
        return {"type": "input_text", "text": text}

    def image_part(self, image: ImageFile) -> Json:
        return {"type": "input_image", "image_url": image.data_url, "detail": "auto"}

    def user_turn(self, image_parts: list[Json], prompt: str) -> Json:
        content = [*image_parts, self.text_part(prompt)]
        return {"input": [{"role": "user", "content": content}]}

    def probe_settings(
        self, model: str | None, address: str, body: Mapping[str, Any], *, is_plain: bool
    ) -> Json:
        settings = {"model": model, "max_output_tokens": PROBE_TOKENS, "store": False}
        quick = {
            "reasoning": {"effort": "low"},
            "text": {"format": {"type": "json_schema", **VOTE_FORMAT}},
        }
        return settings | self.routing(body) | ({} if is_plain else quick)

    def text(self, response: Json) -> str:
        return "".join(
            Message("assistant", read_parts(item.get("content"))).text
            for item in dicts(response.get("output"))
            if item.get("type") == "message" and item.get("phase") != "commentary"
        )

    def usage(self, response: Json) -> Usage | None:
        return token_usage(response.get("usage"), "input_tokens", "output_tokens")

    def refusal(self, body: Json, text: str) -> Json:
        updates = [i for i in self.input_items(body) if i.get("type") == "configuration_update"]
        formats = (as_dict(fields.get("text")).get("format") for fields in (*updates[::-1], body))
        text_format = as_dict(next(filter(None, formats), None))
        part: Json = {"type": "output_text", "text": text, "annotations": []}
        if text_format.get("type", "text") != "text" or forces_tool(body.get("tool_choice")):
            part = {"type": "refusal", "refusal": text}
        message = {"type": "message", "role": "assistant", "status": "completed", "content": [part]}
        return {
            "id": new_id("resp_") + self.previous_id(body),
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


def _kind(item: Json) -> object:
    """A reference may go without its type."""
    return item.get("type") or ("message" if "role" in item else "item_reference")


def _is_call(item: Json) -> bool:
    return "output" not in item and _kind(item) not in _STORED_ITEMS


def _is_ours(item: Json) -> bool:
    return parent_of_refusal(as_text(item.get("id"))) is not None


def _plain_refusal(item: Json) -> Json:
    text = Message("assistant", read_parts(item.get("content"))).text
    return {"role": "assistant", "content": text or REFUSAL}


RESPONSES = Responses()
