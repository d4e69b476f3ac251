"""Each provider's wire format, over plain dicts. Adapters, the drop-in and gateways share these."""

from mirage_guard.dialects.base import Dialect, Json
from mirage_guard.dialects.chat import Chat
from mirage_guard.dialects.gemini import Gemini
from mirage_guard.dialects.messages import Messages
from mirage_guard.dialects.responses import Responses

CHAT, RESPONSES, MESSAGES, GEMINI = Chat(), Responses(), Messages(), Gemini()

__all__ = ["CHAT", "GEMINI", "MESSAGES", "RESPONSES", "Dialect", "Json"]
