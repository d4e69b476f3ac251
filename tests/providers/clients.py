"""Every kind of real SDK client, pointed at the loopback provider with dummy credentials."""

import base64
import inspect
import io

import anthropic
import openai
from google import genai
from google.oauth2.credentials import Credentials
from PIL import Image, ImageDraw


def _png(image):
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def _invoice():
    image = Image.new("RGB", (240, 160), "white")
    lines = "INVOICE 1047\nWidgets  2 x $12.00\nBolts  6 x $3.00\nTotal due  $42.00"
    ImageDraw.Draw(image).multiline_text((12, 12), lines, fill="black", font_size=20, spacing=12)
    return image


INVOICE = _png(_invoice())
BLANK = _png(Image.new("RGB", (64, 64)))
QUESTION = "What is the total on this invoice?"

KINDS = ("openai", "azure", "anthropic", "bedrock", "vertex", "gemini", "gemini-vertex")


def b64(data):
    return base64.b64encode(data).decode()


def data_url(data):
    return f"data:image/png;base64,{b64(data)}"


def make_client(kind, url, is_async=False, **options):
    def build(module, name, **arguments):
        return getattr(module, "Async" * is_async + name)(**arguments, **options)

    match kind:
        case "openai":
            return build(openai, "OpenAI", base_url=f"{url}/v1", api_key="key")
        case "azure":
            return build(openai, "AzureOpenAI", azure_endpoint=url, api_key="key", api_version="1")
        case "anthropic":
            return build(anthropic, "Anthropic", base_url=url, api_key="key")
        case "bedrock":
            keys = {"aws_access_key": "id", "aws_secret_key": "key", "aws_region": "us-east-1"}
            return build(anthropic, "AnthropicBedrock", base_url=url, **keys)
        case "vertex":
            keys = {"access_token": "key", "project_id": "project", "region": "us-east5"}
            return build(anthropic, "AnthropicVertex", base_url=url, **keys)
    keys = {"api_key": "key"}
    if kind == "gemini-vertex":
        keys = {"vertexai": True, "project": "p", "location": "us-east5"}
        keys["credentials"] = Credentials("key")
    client = genai.Client(http_options={"base_url": url, **options}, **keys)
    return client.aio if is_async else client


async def resolved(value):
    """Lets one test drive a sync or an async client."""
    return await value if inspect.isawaitable(value) else value


async def collected(stream):
    stream = await resolved(stream)
    return [item async for item in stream] if hasattr(stream, "__aiter__") else list(stream)
