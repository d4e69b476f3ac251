"""The part of a text that the intent model reads: both ends, and one mention of an image."""

from __future__ import annotations

import re
from pathlib import Path

from tokenizers import Tokenizer

# Stems that name an image or an attachment. They choose what is read, and decide nothing.
IMAGE_WORD = re.compile(
    r"\b(?:imag(?:e|em|en|ens|enes|es)\b|imág|immagin|picture|pics?\b|photos?\b|photograph\b|foto"
    r"|screenshot|x-?ray|radiogra|röntgen|scan(?:s|ned)?\b|attach(?:ed|ment)|uploaded|adjunt"
    r"|anex|allegat|ci-joint|captur[ae] d|bild(?:es|er|ern|en)?\b|anhang|angehängt|afbeelding"
    r"|zdjęci|obraz|resim|görsel|gambar|ảnh\b|фото|изображени|зображен|картинк|сним[ок]|скрин"
    r"|εικόν|φωτογραφ)|\.(?:png|jpe?g|webp|gif|heic|tiff?|bmp|dcm)\b"
    r"|图片|图像|图中|照片|截图|圖|画像|写真|添付|사진|이미지|첨부|صور|تصویر|عکس|תמונ|तस्वीर|फ़?ोटो|चित्र|ছবি"
    r"|รูป|ภาพ"
)
_END_CHARACTERS = 1000
_END_TOKENS = 44
_MENTION_TOKENS = 20
_MOST_TOKENS = 2 * _END_TOKENS + _MENTION_TOKENS + 2


def ends_of(text: str) -> str:
    """A bounded, lower-case form of `text`. Line breaks become "¶", which the tokenizer keeps."""
    text = text.strip()
    if len(text) > 2 * _END_CHARACTERS:
        text = f"{text[:_END_CHARACTERS]}\n{text[-_END_CHARACTERS:]}"
    text = text.encode(errors="replace").decode()  # tokenizers reject lone surrogates
    return " ¶ ".join(filter(None, (" ".join(line.split()) for line in text.lower().splitlines())))


class Excerpts:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # "<mask>" in a message is just text
        self._gap: int = self._tokenizer.token_to_id("</s>")

    def ids(self, ends: str) -> list[int]:
        """The token ids to read, of a text from `ends_of`."""
        encoding = self._tokenizer.encode(ends)
        ids: list[int] = encoding.ids
        if len(ids) <= _MOST_TOKENS:
            return ids
        starts = [start for start, _ in encoding.offsets]
        middle = []
        if word := IMAGE_WORD.search(ends, starts[_END_TOKENS - 2], starts[-_END_TOKENS]):
            at = next(place for place, start in enumerate(starts) if start >= word.start())
            first = max(at - _MENTION_TOKENS // 2, _END_TOKENS)
            middle = [*ids[first : min(first + _MENTION_TOKENS, len(ids) - _END_TOKENS)], self._gap]
        return [*ids[:_END_TOKENS], self._gap, *middle, *ids[-_END_TOKENS:]]
