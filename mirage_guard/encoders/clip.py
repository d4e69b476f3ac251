"""CLIP, from a transformers checkpoint."""

from collections.abc import Sequence

import torch
from PIL import Image

from mirage_guard.encoders.base import Array
from mirage_guard.encoders.checkpoint import Checkpoint
from mirage_guard.encoders.linear import Kernels, linear
from mirage_guard.encoders.runtime import Runtime
from mirage_guard.encoders.tensors import EncodedImage, split_batch, unit_array
from mirage_guard.encoders.tokens import Tokens
from mirage_guard.encoders.tower import Tower

_DEFAULTS = {"num_attention_heads": 12, "layer_norm_eps": 1e-5, "hidden_act": "quick_gelu"}


class ClipEncoder:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self.runtime, self.fingerprint = runtime, checkpoint.fingerprint()
        self.legacy_fingerprint = checkpoint.legacy_fingerprint()
        kernels = Kernels(runtime)
        self._text = Tower(checkpoint, "text", _DEFAULTS | {"num_attention_heads": 8}, kernels)
        self._tokens = Tokens(checkpoint.folder / "tokenizer.json", len(self._text.positions))
        self._text_norm = self._text.norm("final_layer_norm")
        self._text_projection = linear(checkpoint["text_projection.weight"], None, runtime)

        self._vision = vision = Tower(checkpoint, "vision", _DEFAULTS, kernels)
        self._embed, size = vision.patch_embedding(bias=None)
        self._class_token = runtime.place(vision.tensor("embeddings.class_embedding"))
        self._first_norm, self._last_norm = map(vision.norm, ("pre_layrnorm", "post_layernorm"))
        self._projection = linear(checkpoint["visual_projection.weight"], None, runtime)
        self.preprocess = checkpoint.preprocess(size, crop=True)

    def fits(self, text: str) -> bool:
        return self._tokens.fits(text)

    def token_ids(self, text: str) -> list[int]:
        return self._tokens.ids([text])[0]

    def embed_texts(self, texts: Sequence[str]) -> Array:
        # Attention is causal, so nothing after a text's last token matters.
        rows = self._tokens.ids(texts)
        ends = [len(row) - 1 for row in rows]
        tokens = self._text.embed_tokens(rows, max(ends) + 1, pad=0)
        last = self._text.last_layer(tokens, causal=True)[range(len(rows)), ends]
        return unit_array(self._text_projection(self._text_norm(last)))

    def embed_words(self, texts: Sequence[str]) -> Array:
        return self._text.mean_words(self._tokens.ids(texts))

    def embed_images(self, images: Sequence[Image.Image]) -> list[EncodedImage]:
        patches = self._embed(self.preprocess(images, self.runtime))
        tokens = torch.cat([self._class_token.expand(len(images), 1, -1), patches], dim=1)
        layers = self._vision.every_layer(self._first_norm(tokens + self._vision.positions))
        joint = self._projection(self._last_norm(layers))
        return split_batch(joint[:, -1, 0], joint[:, :, 1:])
