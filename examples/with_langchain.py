"""A guarded client inside LangChain: python examples/with_langchain.py invoice.png"""

import base64
import sys
from pathlib import Path

from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI, OpenAI

from mirage_guard import guard


def guarded_model() -> ChatOpenAI:
    # LangChain builds an unguarded client for any of these four that it is not given.
    client, async_client = guard(OpenAI()), guard(AsyncOpenAI())
    return ChatOpenAI(
        model="gpt-6.2-sol",
        root_client=client,
        client=client.chat.completions,
        root_async_client=async_client,
        async_client=async_client.chat.completions,
    )


def question_about(png: bytes) -> HumanMessage:
    image = {"type": "image", "base64": base64.b64encode(png).decode(), "mime_type": "image/png"}
    return HumanMessage([image, {"type": "text", "text": "What is the total on this invoice?"}])


if __name__ == "__main__":
    print(guarded_model().invoke([question_about(Path(sys.argv[1]).read_bytes())]).text)
