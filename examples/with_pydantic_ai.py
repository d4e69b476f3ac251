"""A guarded client inside pydantic-ai: python examples/with_pydantic_ai.py invoice.png"""

import sys
from pathlib import Path

from openai import AsyncOpenAI
from pydantic_ai import Agent, BinaryContent
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from mirage_guard import guard


def guarded_model() -> OpenAIResponsesModel:
    provider = OpenAIProvider(openai_client=guard(AsyncOpenAI()))
    return OpenAIResponsesModel("gpt-6.2-sol", provider=provider)


if __name__ == "__main__":
    image = BinaryContent.from_path(Path(sys.argv[1]))
    print(Agent(guarded_model()).run_sync(["What is the total on this invoice?", image]).output)
