"""Text as a person reads it. The tokenizers take other spellings of a letter for other words."""

import json
import re
import unicodedata

# Not the joiners, which spell words in Persian and Indic scripts.
_INVISIBLE = re.compile(r"[\x00\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff]")
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})++")
# Ligatures, and full-width, bold or italic letters and digits. Not CJK punctuation.
_STYLED = re.compile(r"[\ufb00-\ufb06０-９Ａ-Ｚａ-ｚ\U0001d400-\U0001d7ff]+")


def plain_characters(text: str) -> str:
    """With JSON's escapes decoded, styled letters made plain, and invisible marks removed."""
    text = _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text)
    text = _STYLED.sub(lambda run: unicodedata.normalize("NFKC", run[0]), _INVISIBLE.sub("", text))
    text = text.encode(errors="replace").decode()  # tokenizers reject lone surrogates
    return unicodedata.normalize("NFC", text)
