"""See why a pair was released or refused."""

from mirage_guard.explain.explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
