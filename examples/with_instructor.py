"""A guarded client inside instructor: python examples/with_instructor.py invoice.png"""

import sys
from typing import Any

import instructor
from instructor.core import InstructorRetryException
from openai import OpenAI
from pydantic import BaseModel

from mirage_guard import RefusedError, guard


class Invoice(BaseModel):
    total: float


def read_invoice(path: str) -> Invoice | str:
    """The invoice, or why the image was refused."""
    client = instructor.from_openai(
        guard(OpenAI(), raise_on_refusal=True), instructor.Mode.JSON_SCHEMA
    )
    content: Any = ["What is the total on this invoice?", instructor.Image.from_path(path)]
    try:
        return client.create(
            model="gpt-6.2-sol",
            response_model=Invoice,
            messages=[{"role": "user", "content": content}],
        )
    except InstructorRetryException as error:
        if isinstance(error.__cause__, RefusedError):
            return error.__cause__.verdict.explanation
        raise


if __name__ == "__main__":
    print(read_invoice(sys.argv[1]))
