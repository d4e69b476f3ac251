"""The part of a text that the intent model reads: both ends, and one mention of an image."""

import re
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from mirage_guard.detector.characters import plain_characters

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
_START, _END, _UNKNOWN = 0, 2, 3  # Token ids.
_END_CHARACTERS = 1000
_END_TOKENS = 44
_MENTION_TOKENS = 20
_MOST_TOKENS = 2 * _END_TOKENS + _MENTION_TOKENS + 2


def ends_of(text: str) -> str:
    """A bounded, lower-case form of `text`. Line breaks become "¶", which the tokenizer keeps."""
    text = text.strip()
    if len(text) > 2 * _END_CHARACTERS:
        text = f"{text[:_END_CHARACTERS]}\n{text[-_END_CHARACTERS:]}"
    lines = plain_characters(text).lower().splitlines()
    return " ¶ ".join(filter(None, (" ".join(line.split()) for line in lines)))


class Excerpts:
    def __init__(self, folder: Path) -> None:
        # Not tokenizer.json, which takes 250 MB more.
        model = (folder / "sentencepiece.bpe.model").read_bytes()
        self._pieces = SentencePieceProcessor(model_proto=model)

    def ids(self, ends: str) -> list[int]:
        """The token ids to read, of a text from `ends_of`."""
        ids = [_START, *self._encode(ends), _END]
        if len(ids) <= _MOST_TOKENS:
            return ids
        places = (len(self._encode(ends[: word.start()])) + 2 for word in IMAGE_WORD.finditer(ends))
        at, middle = next((at for at in places if at >= _END_TOKENS - 1), len(ids)), []
        if at <= len(ids) - _END_TOKENS:
            first = max(at - _MENTION_TOKENS // 2, _END_TOKENS)
            middle = [*ids[first : min(first + _MENTION_TOKENS, len(ids) - _END_TOKENS)], _END]
        return [*ids[:_END_TOKENS], _END, *middle, *ids[-_END_TOKENS:]]

    def _encode(self, text: str) -> list[int]:
        """The model's vocabulary is SentencePiece's, moved up to make room for a padding token."""
        return [piece + 1 if piece else _UNKNOWN for piece in self._pieces.encode(text)]
