"""Chat requests to a simulated provider."""

import base64
from collections.abc import Callable, Iterable
from typing import Any

import httpx2
import openai


def mock_client(reply: Callable[[httpx2.Request], httpx2.Response]) -> openai.OpenAI:
    """A real client, whose requests go to `reply` and never to the network."""
    http = httpx2.Client(transport=httpx2.MockTransport(reply))
    return openai.OpenAI(api_key="none", base_url="http://127.0.0.1/v1", http_client=http)


def with_images(files: Iterable[bytes], text: str) -> list[Any]:
    """The content of a user's message."""
    urls = (f"data:;base64,{base64.b64encode(file).decode()}" for file in files)
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [*images, {"type": "text", "text": text}]
