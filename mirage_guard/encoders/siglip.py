"""SigLIP and SigLIP 2, from a transformers checkpoint."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional

from mirage_guard.encoders.base import Array
from mirage_guard.encoders.checkpoint import Checkpoint
from mirage_guard.encoders.heap import off_heap
from mirage_guard.encoders.int8 import FITTED, Int8Kernels, int8_works
from mirage_guard.encoders.linear import Kernels, Layer, linear
from mirage_guard.encoders.presets import DEFAULT, QUICK_TOKENIZER
from mirage_guard.encoders.runtime import Runtime
from mirage_guard.encoders.tensors import EncodedImage, split_batch, to_numpy, unit, unit_array
from mirage_guard.encoders.tokens import SentencePieceTokens, Tokens
from mirage_guard.encoders.tower import Tower

LINEAR_READ_OUT = "linear_read_out"

_DEFAULTS = {"num_attention_heads": 12, "layer_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh"}
_CANDIDATES = 16
_IMAGE_BLOCK = 32  # The text tower's outliers are larger, and need the default.


class SiglipEncoder:
    def __init__(
        self, checkpoint: Checkpoint, runtime: Runtime, kernels: Kernels | None = None
    ) -> None:
        self.runtime, self.fingerprint = runtime, checkpoint.fingerprint()
        self.legacy_fingerprint = checkpoint.legacy_fingerprint()
        self._linear_read_out: torch.Tensor | None = None
        for_texts = for_images = kernels or Kernels(runtime)
        if self.fingerprint == DEFAULT.fingerprint and int8_works(runtime):
            fitted = load_file(FITTED)
            for_texts = Int8Kernels(runtime, fitted)
            for_images = Int8Kernels(runtime, fitted, _IMAGE_BLOCK)
            self._linear_read_out = fitted[LINEAR_READ_OUT].float()

        self._text = text = Tower(checkpoint, "text", _DEFAULTS, for_texts)
        self._tokens = _tokens(checkpoint, len(text.positions))
        pad = checkpoint.settings("tokenizer_config.json")["pad_token"]
        self._pad = self._tokens.id_of(pad)
        self._text_norm, self._text_head = text.norm("final_layer_norm"), text.linear("head")

        self._vision = vision = Tower(checkpoint, "vision", _DEFAULTS, for_images)
        self._embed, size = vision.patch_embedding(vision.tensor("embeddings.patch_embedding.bias"))
        self._head = _PoolingHead(vision)
        self.preprocess = checkpoint.preprocess(size, crop=False)

    def fits(self, text: str) -> bool:
        return self._tokens.fits(text)

    def token_ids(self, text: str) -> list[int]:
        return self._tokens.ids([text])[0]

    def embed_texts(self, texts: Sequence[str]) -> Array:
        # The padding is attended to and the last position is pooled, so none of it can be skipped.
        tokens = self._text.embed_tokens(self._tokens.ids(texts), self._tokens.length, self._pad)
        last = self._text.last_layer(tokens, wanted=slice(-1, None))[:, 0]
        return unit_array(self._text_head(self._text_norm(last)))

    def embed_words(self, texts: Sequence[str]) -> Array:
        return self._text.mean_words(self._tokens.ids(texts))

    def embed_images(self, images: Sequence[Image.Image]) -> list[EncodedImage]:
        pixels = self.preprocess(images, self._vision.runtime)
        layers = self._vision.every_layer(self._embed(pixels) + self._vision.positions)
        states = self._head.norm(layers)
        pooled = self._head.pool(states[:, -1])
        if self._linear_read_out is None:
            return split_batch(pooled, self._head.read_out(states))
        return [
            _ReadOnDemand(embedding, own, self._head.read_out, self._linear_read_out)
            for embedding, own in zip(unit_array(pooled), states, strict=True)
        ]


class _ReadOnDemand(EncodedImage):
    """Keeps the states, as reading out every patch would cost half as much again as the tower.

    A linear estimate of the read-out ranks the patches, and only its candidates are read out.
    """

    def __init__(
        self, embedding: Array, states: torch.Tensor, read_out: Layer, estimate: torch.Tensor
    ) -> None:
        super().__init__(embedding, off_heap(states.shape, torch.float16).copy_(states))
        self._read_out, self._estimate = read_out, estimate

    @property
    def patches(self) -> torch.Tensor:
        return unit(self._read_out(self.kept.float()))

    def best_cosines(self, text: Array, count: int) -> Array:
        vector = torch.tensor(text)
        ranked = (self.kept @ (self._estimate @ vector).half()).topk(_CANDIDATES).indices
        candidates = self.kept[torch.arange(len(ranked))[:, None], ranked].float()
        return np.sort(to_numpy(unit(self._read_out(candidates)) @ vector), axis=1)[:, -count:]


def _tokens(checkpoint: Checkpoint, length: int) -> Tokens | SentencePieceTokens:
    quick = checkpoint.folder / QUICK_TOKENIZER
    if checkpoint.fingerprint() == DEFAULT.fingerprint and quick.is_file():
        return SentencePieceTokens(quick, length)
    return Tokens(checkpoint.folder / "tokenizer.json", length)


class _PoolingHead:
    """SigLIP has no projection matrix: a patch reaches the joint space as if pooled alone."""

    def __init__(self, vision: Tower) -> None:
        runtime, heads = vision.runtime, vision.heads
        w_query, w_key, w_value = vision.tensor("head.attention.in_proj_weight").chunk(3)
        b_query, _, b_value = vision.tensor("head.attention.in_proj_bias").chunk(3)
        w_out, b_out = vision.weights("head.attention.out_proj")
        # The query is a constant, so it folds into the keys. Their bias cancels in the softmax.
        query = functional.linear(vision.tensor("head.probe"), w_query, b_query).view(heads, 1, -1)
        logits = query @ w_key.unflatten(0, (heads, -1)) / query.shape[-1] ** 0.5

        self.norm = vision.norm("post_layernorm")
        self._logits = linear(logits[:, 0], None, runtime)
        self._value = runtime.place(w_value.unflatten(0, (heads, -1)))
        self._out = linear(w_out, w_out @ b_value + b_out, runtime)
        self._mlp_norm = vision.norm("head.layernorm")
        expand, contract = vision.weights("head.mlp.fc1"), vision.weights("head.mlp.fc2")
        self._expand = vision.linear_of("head.pool.fc1", *expand, vision.activation)
        self._contract = vision.linear_of("head.pool.fc2", *contract)
        # The same weights again, as a patch needs less precision than the image's embedding.
        value_out = w_out @ w_value, w_out @ b_value + b_out
        self._patch_value = vision.linear_of("head.patch.value", *value_out)
        self._patch_expand = vision.linear_of("head.patch.fc1", *expand, vision.activation)
        self._patch_contract = vision.linear_of("head.patch.fc2", *contract)

    def pool(self, states: torch.Tensor) -> torch.Tensor:
        mixed = self._logits(states).mT.softmax(dim=-1) @ states
        pooled = self._out(torch.einsum("bhw,hvw->bhv", mixed, self._value).flatten(1))
        return pooled + self._contract(self._expand(self._mlp_norm(pooled)))

    def read_out(self, states: torch.Tensor) -> torch.Tensor:
        values = self._patch_value(states)
        return self._patch_contract(self._patch_expand(self._mlp_norm(values))).add_(values)
