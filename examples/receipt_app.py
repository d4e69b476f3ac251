"""An expense app that reads a receipt's total, and asks for another photo if it can't.

Run it with OPENAI_API_KEY set: python examples/receipt_app.py receipt.jpg
"""

import re
import sys
from decimal import Decimal
from pathlib import Path

from mirage_guard import GuardedVLM

QUESTION = "What is the total on this receipt? Reply with the amount alone, such as 1234.50."
NO_TOTAL = "We could not read the total. Please type it in."


class Expenses:
    def __init__(self, client: object) -> None:
        self.vlm = GuardedVLM(client)
        self.booked: list[Decimal] = []

    def submit(self, photo: bytes) -> str:
        """Book the receipt's total, and return the message for the user."""
        answer = self.vlm.ask(photo, QUESTION)
        if answer.refused:
            return answer.verdict.advice
        amount = re.fullmatch(r"\$?(\d+\.\d\d)", answer.strip())
        if amount is None:
            return NO_TOTAL
        self.booked.append(Decimal(amount[1]))
        return f"Booked {amount[1]}."


if __name__ == "__main__":
    from openai import OpenAI

    print(Expenses(OpenAI()).submit(Path(sys.argv[1]).read_bytes()))
