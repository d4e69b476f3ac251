"""SigLIP and SigLIP 2, from a transformers checkpoint."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from PIL import Image
from torch.nn import functional

from mirage_guard.encoders.base import Array
from mirage_guard.encoders.checkpoint import Checkpoint
from mirage_guard.encoders.linear import Int8Mlp, Layer, int8_works, linear
from mirage_guard.encoders.presets import DEFAULT, QUICK_TOKENIZER
from mirage_guard.encoders.runtime import Runtime
from mirage_guard.encoders.tensors import EncodedImage, split_batch, unit_array
from mirage_guard.encoders.tokens import SentencePieceTokens, Tokens
from mirage_guard.encoders.tower import Tower

_DEFAULTS = {"num_attention_heads": 12, "layer_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh"}
# A bound on the pooling head's activations, by fingerprint. Where one is known, int8 can be used.
_HEAD_PEAKS = {DEFAULT.fingerprint: 16.0}


class SiglipEncoder:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self.runtime, self.fingerprint = runtime, checkpoint.fingerprint()
        self.legacy_fingerprint = checkpoint.legacy_fingerprint()
        self._text = text = Tower(checkpoint, "text", _DEFAULTS, runtime)
        self._tokens = _tokens(checkpoint, len(text.positions))
        pad = checkpoint.settings("tokenizer_config.json")["pad_token"]
        self._pad = self._tokens.id_of(pad)
        self._text_norm, self._text_head = text.norm("final_layer_norm"), text.linear("head")

        self._vision = vision = Tower(checkpoint, "vision", _DEFAULTS, runtime)
        self._embed, size = vision.patch_embedding(vision.tensor("embeddings.patch_embedding.bias"))
        self._head = _PoolingHead(vision, _HEAD_PEAKS.get(self.fingerprint))
        self.preprocess = checkpoint.preprocess(size, crop=False)

    def fits(self, text: str) -> bool:
        return self._tokens.fits(text)

    def token_ids(self, text: str) -> list[int]:
        return self._tokens.ids([text])[0]

    def embed_texts(self, texts: Sequence[str]) -> Array:
        # The padding is attended to and the last position is pooled, so none of it can be skipped.
        tokens = self._text.embed_tokens(self._tokens.ids(texts), self._tokens.length, self._pad)
        last = self._text.last_layer(tokens)[:, -1]
        return unit_array(self._text_head(self._text_norm(last)))

    def embed_words(self, texts: Sequence[str]) -> Array:
        return self._text.mean_words(self._tokens.ids(texts))

    def embed_images(self, images: Sequence[Image.Image]) -> list[EncodedImage]:
        tokens = self._embed(self.preprocess(images, self.runtime)) + self._vision.positions
        layers = self._vision.every_layer(tokens)
        return split_batch(self._head.pool(layers[:, -1]), self._head.read_out(layers))


def _tokens(checkpoint: Checkpoint, length: int) -> Tokens | SentencePieceTokens:
    quick = checkpoint.folder / QUICK_TOKENIZER
    if checkpoint.fingerprint() == DEFAULT.fingerprint and quick.is_file():
        return SentencePieceTokens(quick, length)
    return Tokens(checkpoint.folder / "tokenizer.json", length)


class _PoolingHead:
    """SigLIP has no projection matrix: a patch reaches the joint space as if pooled alone."""

    def __init__(self, vision: Tower, peak: float | None) -> None:
        runtime, self._heads = vision.runtime, vision.heads
        w_query, w_key, w_value = vision.tensor("head.attention.in_proj_weight").chunk(3)
        b_query, b_key, b_value = vision.tensor("head.attention.in_proj_bias").chunk(3)
        w_out, b_out = vision.weights("head.attention.out_proj")
        query = functional.linear(vision.tensor("head.probe"), w_query, b_query)

        self._norm = vision.norm("post_layernorm")
        self._query = runtime.place(query).view(1, self._heads, 1, -1)
        self._key_value = linear(torch.cat([w_key, w_value]), torch.cat([b_key, b_value]), runtime)
        self._out = linear(w_out, b_out, runtime)
        self._value_out = linear(w_out @ w_value, w_out @ b_value + b_out, runtime)
        self._mlp_norm = vision.norm("head.layernorm")
        expand = vision.linear("head.mlp.fc1", vision.activation)
        contract = vision.linear("head.mlp.fc2")
        self._mlp: Layer = lambda x: contract(expand(x))
        self._patch_mlp = self._mlp
        if peak and runtime.onednn and int8_works(runtime):
            weights = vision.weights("head.mlp.fc1"), vision.weights("head.mlp.fc2")
            self._patch_mlp = Int8Mlp(*weights, peak, runtime)

    def pool(self, tokens: torch.Tensor) -> torch.Tensor:
        pairs = self._key_value(self._norm(tokens)).unflatten(-1, (2, self._heads, -1))
        key, value = pairs.permute(2, 0, 3, 1, 4)
        query = self._query.expand(len(tokens), -1, -1, -1)
        pooled = self._out(functional.scaled_dot_product_attention(query, key, value).flatten(1))
        return pooled + self._mlp(self._mlp_norm(pooled))

    def read_out(self, layers: torch.Tensor) -> torch.Tensor:
        values = self._value_out(self._norm(layers))
        return self._patch_mlp(self._mlp_norm(values)).add_(values)
