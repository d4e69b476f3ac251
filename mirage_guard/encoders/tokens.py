"""From texts to the token ids that a text tower reads.

Texts are put in lower case, as in all three families' training: SigLIP 2's tokenizer does not.
"""

from collections.abc import Sequence
from pathlib import Path

from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer


class Tokens:
    """A `tokenizer.json`, for a text tower that reads `length` tokens."""

    def __init__(self, file: Path, length: int) -> None:
        self.length = length
        self._tokenizer = Tokenizer.from_file(str(file))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(length)
        self._tokenizer.encode_special_tokens = True  # "<eos>" in a question is just text

    def id_of(self, token: str) -> int:
        return self._tokenizer.token_to_id(token) or 0

    def fits(self, text: str) -> bool:
        return not self._tokenizer.encode(text.lower()).overflowing

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._tokenizer.encode(text.lower()).ids for text in texts]


class SentencePieceTokens:
    """SigLIP 2's `tokenizer.model`: the same ids, for a twentieth of the time to load."""

    def __init__(self, file: Path, length: int) -> None:
        self.length = length
        self._pieces = SentencePieceProcessor(model_proto=file.read_bytes())

    def id_of(self, token: str) -> int:
        return int(self._pieces.piece_to_id(token))

    def fits(self, text: str) -> bool:
        return len(self._encode(text)) < self.length

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [[*self._encode(text)[: self.length - 1], self._pieces.eos_id()] for text in texts]

    def _encode(self, text: str) -> list[int]:
        return list(self._pieces.encode(text.lower()))
