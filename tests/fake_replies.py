"""Each API's replies, written out here and not by `mirage_guard.providers`, which they test."""

import base64
import json
import re
import struct
import zlib


def sse_frame(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def aws_frame(event):
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    headers = b"".join(
        bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value
        for name, value in ((b":message-type", b"event"), (b":event-type", b"chunk"))
    )
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def words(text):
    return re.findall(r"\s*\S+", text) or [""]


def _chat(text, model):
    head = {"id": "chatcmpl-1", "created": 1, "model": model}
    choice = {"index": 0, "finish_reason": "stop"}
    response = head | {
        "object": "chat.completion",
        "choices": [choice | {"message": {"role": "assistant", "content": text}}],
        "usage": {"prompt_tokens": 11, "completion_tokens": 7, "total_tokens": 18},
    }
    deltas = [{"role": "assistant"}, *({"content": word} for word in words(text))]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append(choice | {"delta": {}})
    return response, [head | {"object": "chat.completion.chunk", "choices": [c]} for c in choices]


def _responses(text, model):
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed"}
    response = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "completed",
        "output": [item | {"content": [part]}],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": 11,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": 7,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 18,
        },
    }
    where = {"item_id": "msg_1", "output_index": 0, "content_index": 0, "logprobs": []}
    events = [
        {"type": "response.created", "response": response | {"output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.content_part.added", **where, "part": part | {"text": ""}},
        *({"type": "response.output_text.delta", **where, "delta": w} for w in words(text)),
        {"type": "response.output_text.done", **where, "text": text},
        {"type": "response.completed", "response": response},
    ]
    return response, [event | {"sequence_number": n} for n, event in enumerate(events)]


def _messages(text, model):
    usage = {"input_tokens": 11, "output_tokens": 7}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "usage": usage}
    block = {"type": "text", "text": text}
    return head | {"content": [block], "stop_reason": "end_turn"}, [
        {"type": "message_start", "message": head | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": block | {"text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": w}}
            for w in words(text)
        ),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def _gemini(text, model):
    def response(piece, **ending):
        return {
            "candidates": [{"content": {"role": "model", "parts": [{"text": piece}]}, **ending}],
            "usageMetadata": {"promptTokenCount": 11, "candidatesTokenCount": 7},
        }

    *first, last = words(text)
    events = [*map(response, first), response(last, finishReason="STOP")]
    return response(text, finishReason="STOP"), events


ROUTES = (
    (r"/chat/completions(\?|$)", _chat),
    (r"/responses(\?|$)", _responses),
    (r"/v1/messages(\?|$)|/invoke|[rR]awPredict", _messages),
    (r":(streamG|g)enerateContent", _gemini),
)
