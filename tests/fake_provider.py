"""A loopback server that speaks OpenAI's, Anthropic's and Google's APIs, and records requests.

with FakeProvider() as provider:
    os.environ.update(provider.environment)    # or pass provider.url as a base URL
    provider.answer = "42"
"""

import base64
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from select import select

from tests.fake_replies import ROUTES, aws_frame, sse_frame, words

_INPUT_COUNT = re.compile(r'("(?:prompt_tokens|input_tokens|promptTokenCount)": )11')


@dataclass
class Recorded:
    method: str
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw or "{}")

    @property
    def is_probe(self):
        return b"IMAGE_CLASS" in self.raw

    @property
    def images(self):
        """The bytes of every inline image, in order."""
        found = re.findall(rb'(?:;base64,|"data": ?")([\w+/=-]+)"', self.raw)
        return [base64.b64decode(data.replace(b"-", b"+").replace(b"_", b"/")) for data in found]


class FakeProvider:
    """Gives `answer` to questions and `vote` to probes, and serves `files` by path.

    Each entry of `script` replaces one reply to a POST: an HTTP status, a JSON body, a list of
    stream events, or None for the usual one. `vote`, `answer` and `input_tokens` may each be a
    function of the request. `probe_status` fails every probe, and `question_status` the rest.
    A stream is cut off after its first word if `drops_streams`. It waits there for `resume` if
    that is an Event; if `hung_up` is one, it is `stalled` until the client closes it.
    """

    def __init__(self):
        self.reset()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self._server.handle_error = lambda *_: None  # Clients may hang up mid-stream.
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def reset(self):
        self.answer = "The total is 42."
        self.vote = "RELATED"
        self.input_tokens = 11
        self.models = ["fake-model"]
        self.files = {}
        self.script = []
        self.probe_status = 200
        self.question_status = None
        self.asked = threading.Event()
        self.drops_streams = False
        self.resume = None
        self.hung_up = None
        self.stalled = threading.Event()
        self.requests = []

    @property
    def environment(self):
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "ANTHROPIC_BASE_URL": self.url,
            "GOOGLE_GEMINI_BASE_URL": self.url,
            **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY"), "fake-key"),
        }

    @property
    def probes(self):
        return [request for request in self.requests if request.is_probe]

    @property
    def questions(self):
        return [r for r in self.requests if r.method == "POST" and not r.is_probe]

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_GET(self):
        provider = self.server.provider
        path = self._record().path.partition("?")[0]
        if path in provider.files:
            self._send(200, provider.files[path], "application/octet-stream")
        elif path.endswith("/models") and provider.models:
            self._send_json({"object": "list", "data": [{"id": m} for m in provider.models]})
        else:
            self._send_error(404)

    def do_POST(self):
        provider, request = self.server.provider, self._record()
        scripted = provider.script.pop(0) if provider.script else None
        if request.is_probe and provider.probe_status != 200:
            scripted = provider.probe_status
        if not request.is_probe:
            scripted = provider.question_status or scripted
            provider.asked.set()
        if isinstance(scripted, int):
            return self._send_error(scripted)
        write = next((write for route, write in ROUTES if re.search(route, self.path)), None)
        if write is None:
            return self._send_json(scripted or {})
        vote, text, tokens = (
            value(request) if callable(value) else value
            for value in (
                request.is_probe and provider.vote,
                provider.answer,
                provider.input_tokens,
            )
        )
        if request.is_probe:
            is_inline = b"ANSWER: <" in request.raw
            text = f"IMAGE_CLASS: {vote}" + (f"\nANSWER: {text}" if is_inline else "")
        written = json.dumps(write(text, request.body.get("model", "fake-model")))
        response, events = json.loads(_INPUT_COUNT.sub(rf"\g<1>{tokens}", written))
        if request.body.get("stream_options"):
            events.append(events[0] | {"choices": [], "usage": response["usage"]})
        if request.body.get("stream") or "stream" in self.path.lower():
            return self._send_events(scripted or events)
        return self._send_json(scripted or response)

    def _record(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Recorded(self.command, self.path, headers, raw)
        self.server.provider.requests.append(request)
        return request

    def _send(self, status, data, content_type):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(data)))
        self.send_header("retry-after-ms", "1")
        for name in ("request-id", "x-request-id"):
            self.send_header(name, "req_1")
        self.end_headers()
        self.wfile.write(data)

    def _send_json(self, body, status=200):
        self._send(status, json.dumps(body).encode(), "application/json")

    def _send_error(self, status):
        self._send_json({"error": {"code": status, "message": "Scripted failure."}}, status)

    def _send_events(self, events):
        provider, is_aws = self.server.provider, "invoke-with-response-stream" in self.path
        self.send_response(200)
        kind = "application/vnd.amazon.eventstream" if is_aws else "text/event-stream"
        self.send_header("content-type", kind)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        frames = [aws_frame(event) if is_aws else sse_frame(event) for event in events]
        if "/chat/completions" in self.path:
            frames.append(b"data: [DONE]\n\n")
        first_word = json.dumps(words(str(provider.answer))[0])
        for number, frame in enumerate(frames):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(frame), frame))
            if first_word in json.dumps(events[number : number + 1]):
                if hung_up := provider.hung_up:
                    provider.stalled.set()
                    if select([self.connection], [], [], 10)[0]:
                        hung_up.set()
                if provider.drops_streams or hung_up:
                    self.close_connection = True
                    return
                if provider.resume and not provider.resume.wait(10):
                    self.close_connection = True
                    return
        self.wfile.write(b"0\r\n\r\n")
