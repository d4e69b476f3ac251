"""Each API's messages, written out apart from the formats under test, and its plainest call."""

from mirage_guard import Label, Reason, policy
from mirage_guard.testing import FakeDetector
from tests.providers.clients import b64, data_url

TOOL = "lookup"


class Recorder(FakeDetector):
    """Notes its questions. Like the real detector, it finds no subject in "Try again"."""

    def __init__(self, *args, matches=None, **kwargs):
        super().__init__(*args, **kwargs)
        self.matches, self.questions = matches, []

    def _score(self, jobs):
        ((_, question),) = jobs
        self.questions.append(question.expect or question.text)
        if question.text in ("Try again", ""):
            return [
                policy.Assessment(policy.verdict_for(Label.RELATED, Reason.GENERAL_PROMPT, None))
            ]
        if self.matches:
            self.label = Label.RELATED if self.matches in question.text else Label.UNRELATED
        return super()._score(jobs)


class Chat:
    kind = "openai"

    def image(self, data):
        return self.url(data_url(data))

    def url(self, url):
        return {"type": "image_url", "image_url": {"url": url}}

    def file_id(self):
        return self.url("gs://bucket/file-1.png")

    def document(self):
        return {"type": "file", "file": {"file_id": "file-2"}}

    def text(self, text):
        return {"type": "text", "text": text}

    def user(self, *parts):
        return {"role": "user", "content": self.parts(parts)}

    def assistant(self, text):
        return {"role": "assistant", "content": text}

    def tool_round(self, *parts):
        call = {"id": "1", "type": "function", "function": {"name": TOOL, "arguments": "{}"}}
        return [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": self.parts(parts)},
        ]

    def parts(self, parts):
        makers = {bytes: self.image, str: self.text}
        return [makers.get(type(part), dict)(part) for part in parts]

    def arguments(self, messages, system=None):
        first = [{"role": "system", "content": system}] if system else []
        return {"model": "m", "messages": [*first, *messages]}

    def tools(self):
        return [{"type": "function", "name": TOOL}]

    def resource(self, client):
        return client.chat.completions

    def create(self, client, *messages, system=None, **more):
        return self.resource(client).create(**self.arguments(messages, system), **more)

    def answer(self, response):
        return response.choices[0].message.content

    def piece(self, event):
        return event.choices[0].delta.content or ""


class Responses(Chat):
    def url(self, url):
        return {"type": "input_image", "image_url": url}

    def file_id(self):
        return {"type": "input_image", "file_id": "file-1"}

    def document(self):
        return {"type": "input_file", "file_id": "file-2"}

    def text(self, text):
        return {"type": "input_text", "text": text}

    def tool_round(self, *parts):
        return [
            {"type": "reasoning", "id": "rs_1", "summary": []},
            {"type": "function_call", "call_id": "1", "name": TOOL, "arguments": "{}"},
            {"type": "function_call_output", "call_id": "1", "output": self.parts(parts)},
        ]

    def arguments(self, messages, system=None):
        return {"model": "m", "input": list(messages)} | (
            {"instructions": system} if system else {}
        )

    def resource(self, client):
        return client.responses

    def answer(self, response):
        return response.output[0].content[0].text

    def piece(self, event):
        return event.delta if event.type == "response.output_text.delta" else ""


class Messages(Chat):
    kind = "anthropic"

    def image(self, data):
        source = {"type": "base64", "media_type": "image/png", "data": b64(data)}
        return {"type": "image", "source": source}

    def url(self, url):
        return {"type": "image", "source": {"type": "url", "url": url}}

    def file_id(self):
        return {"type": "image", "source": {"type": "file", "file_id": "file-1"}}

    def document(self):
        return {"type": "document", "source": {"type": "file", "file_id": "file-2"}}

    def tool_round(self, *parts):
        call = {"type": "tool_use", "id": "1", "name": TOOL, "input": {}}
        result = {"type": "tool_result", "tool_use_id": "1", "content": self.parts(parts)}
        return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]

    def arguments(self, messages, system=None):
        arguments = {"model": "m", "max_tokens": 50, "messages": list(messages)}
        return arguments | ({"system": system} if system else {})

    def resource(self, client):
        return client.messages

    def answer(self, response):
        return response.content[0].text

    def piece(self, event):
        return event.delta.text if event.type == "content_block_delta" else ""


class Gemini(Chat):
    kind = "gemini"

    def image(self, data):
        return {"inline_data": {"mime_type": "image/png", "data": data}}

    def url(self, url):
        return {"file_data": {"mime_type": "image/png", "file_uri": url}}

    def file_id(self):
        return self.url("gs://bucket/file-1")

    def document(self):
        return {"inline_data": {"mime_type": "audio/wav", "data": b"RIFF"}}

    def text(self, text):
        return {"text": text}

    def user(self, *parts):
        return {"role": "user", "parts": self.parts(parts)}

    def assistant(self, text):
        return {"role": "model", "parts": [{"text": text}]}

    def tool_round(self, *parts):
        images = [self.image(part) for part in parts if isinstance(part, bytes)]
        result = {"name": TOOL, "response": {"ok": True}, "parts": images}
        return [
            {"role": "model", "parts": [{"function_call": {"name": TOOL, "args": {}}}]},
            {"role": "user", "parts": [{"function_response": result}]},
        ]

    def arguments(self, messages, system=None):
        return {"model": "m", "contents": list(messages), "config": {"system_instruction": system}}

    def create(self, client, *messages, system=None, **more):
        arguments = self.arguments(messages, system)
        return client.models.generate_content(**arguments | {"config": arguments["config"] | more})

    def tools(self):
        return [{"function_declarations": [{"name": TOOL}]}]

    def answer(self, response):
        return response.text


CHAT, RESPONSES, MESSAGES, GEMINI = APIS = Chat(), Responses(), Messages(), Gemini()


def name(value):
    return getattr(value, "__name__", None) or (type(value).__name__ if value in APIS else None)


def declarations(tool):
    """Each way to offer a tool from within the conversation."""
    addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}
    return [
        (RESPONSES, {"type": "additional_tools", "role": "developer", "tools": [tool]}),
        (RESPONSES, {"type": "configuration_update", "tools": {"add": [tool]}}),
        (MESSAGES, {"role": "system", "content": [addition]}),
    ]
