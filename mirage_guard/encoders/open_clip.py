"""OpenCLIP models with a vision transformer, such as the paper's ViT-H/14 and BiomedCLIP."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import open_clip
import torch
from open_clip.transformer import TextTransformer, VisionTransformer
from PIL import Image

from mirage_guard.encoders.base import Array
from mirage_guard.encoders.fingerprint import fingerprint_of, legacy_fingerprint_of
from mirage_guard.encoders.pixels import Preprocess
from mirage_guard.encoders.runtime import Runtime
from mirage_guard.encoders.tensors import EncodedImage, mean_word, split_batch, unit_array
from mirage_guard.errors import EncoderError


def load_open_clip(name: str, tag: str | None, runtime: Runtime) -> OpenClipEncoder:
    # OpenCLIP only warns if weights trained with QuickGELU, as OpenAI's were, are run without it.
    quick_gelu = bool(tag and open_clip.get_pretrained_cfg(name, tag).get("quick_gelu"))
    # Building a model draws random numbers, which must not advance the application's RNG.
    with torch.random.fork_rng(devices=[]):
        # Unlike `create_model`, this raises rather than hand back random weights. The custom text
        # tower has the same weights as the plain one, and takes sequences of any length.
        model = open_clip.create_model_from_pretrained(
            name, tag, force_custom_text=True, force_quick_gelu=quick_gelu, return_transform=False
        )
    return OpenClipEncoder(model, open_clip.get_tokenizer(name), runtime)


class OpenClipEncoder:
    def __init__(self, model: Any, tokenizer: Any, runtime: Runtime) -> None:
        visual = model.visual
        native = isinstance(visual, VisionTransformer) and visual.attn_pool is None
        if not native and not hasattr(getattr(visual, "trunk", None), "num_prefix_tokens"):
            raise EncoderError("Layer-wise alignment needs a plain vision transformer.")
        self._project = self._project_native if native else self._project_timm
        self.runtime = runtime
        self.fingerprint = fingerprint_of(p for _, p in sorted(model.named_parameters()))
        self.legacy_fingerprint = legacy_fingerprint_of(
            p for p in model.parameters() if p.ndim == 1
        )
        self._model = model.eval().requires_grad_(False).to(runtime.device, runtime.dtype)
        self._tokenizer = tokenizer
        settings = visual.preprocess_cfg
        size = settings["size"]
        self.preprocess = Preprocess(
            size if isinstance(size, int) else size[0],
            settings["mean"],
            settings["std"],
            Image.Resampling[settings["interpolation"].upper()],
            crop=settings["resize_mode"] == "shortest",
        )

    def fits(self, text: str) -> bool:
        # The tokenizers truncate silently. If one more word changes the tokens, there was room.
        return self.token_ids(text) != self.token_ids(f"{text} a")

    def token_ids(self, text: str) -> list[int]:
        return list(self._tokenizer([text])[0].tolist())

    def embed_texts(self, texts: Sequence[str]) -> Array:
        ids, tower = self._tokenizer(list(texts)), self._model.text
        causal = isinstance(tower, TextTransformer) and tower.attn_mask is not None
        if causal and tower.pool_type == "argmax" and tower.cls_emb is None:
            ids = ids[:, : int(ids.argmax(dim=1).max()) + 1]  # nothing after the end token matters
        return unit_array(self._model.encode_text(ids.to(self.runtime.device)))

    def embed_words(self, texts: Sequence[str]) -> Array:
        tables = [
            part for part in self._model.text.modules() if isinstance(part, torch.nn.Embedding)
        ]
        vocabulary = max(tables, key=lambda table: table.num_embeddings).weight
        padding = self._tokenizer([""])[0, -1]
        rows = self._tokenizer(list(texts))
        return np.stack([mean_word(vocabulary[ids[ids != padding]]) for ids in rows])

    def embed_images(self, images: Sequence[Image.Image]) -> list[EncodedImage]:
        pixels = self.preprocess(images, self.runtime)
        found = self._model.visual.forward_intermediates(pixels, output_fmt="NLC")
        layers = torch.stack(found["image_intermediates"], dim=1)
        return split_batch(found["image_features"], self._project(layers))

    def _project_native(self, layers: torch.Tensor) -> torch.Tensor:
        joint: torch.Tensor = self._model.visual.ln_post(layers) @ self._model.visual.proj
        return joint

    def _project_timm(self, layers: torch.Tensor) -> torch.Tensor:
        """Whatever the head's pooling is, give it each patch as if it were the whole image."""
        visual, trunk = self._model.visual, self._model.visual.trunk
        alone = trunk.norm(layers).flatten(0, 2)[:, None]
        sequences = alone.expand(-1, trunk.num_prefix_tokens + 1, -1)
        joint: torch.Tensor = visual.head(trunk.forward_head(sequences))
        return joint.reshape(*layers.shape[:3], -1)
