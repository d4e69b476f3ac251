"""SmolVLM as an encoder of pairs: its hidden states as it reads a text after an image."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from PIL import Image
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface, AutoModel, Idefics3Config

from mirage_guard.encoders.base import Array
from mirage_guard.encoders.checkpoint import Checkpoint
from mirage_guard.encoders.int8 import FITTED, Int8Kernels, int8_works
from mirage_guard.encoders.linear import Kernels
from mirage_guard.encoders.modules import InChunks, replace_linears
from mirage_guard.encoders.pixels import Preprocess
from mirage_guard.encoders.prefix import ATTENTION, Prefix
from mirage_guard.encoders.presets import SECOND_LOOK
from mirage_guard.encoders.runtime import Runtime

LAYERS = (16, 20)
"""The layers whose states are read. Those above the last are never loaded."""

# The model's chat template, up to where its reply would start.
_BEFORE_IMAGE = "<|im_start|>User:<fake_token_around_image><global-img>"
_AFTER_IMAGE = "<fake_token_around_image>"
_AFTER_TEXT = "<end_of_utterance>\nAssistant:"
_MAX_TEXT_TOKENS = 64

type _Pack = tuple[Tensor, Tensor, Tensor]
"""One sequence's token vectors, owners (0 for the image, then 1 a text) and positions."""


class SmolVlm:
    def __init__(
        self, checkpoint: Checkpoint, runtime: Runtime, kernels: Kernels | None = None
    ) -> None:
        if runtime.dtype == torch.float16:  # the model was trained in bfloat16, with its range
            runtime = Runtime(runtime.device, torch.bfloat16)
        in_int8 = checkpoint.fingerprint() == SECOND_LOOK.fingerprint and int8_works(runtime)
        fitted = load_file(FITTED) if in_int8 else {}
        kernels = kernels or (Int8Kernels(runtime, fitted) if in_int8 else Kernels(runtime))
        by_head = runtime.device.type == "cpu" and runtime.dtype == torch.bfloat16
        self._checkpoint, self._runtime = checkpoint, kernels.runtime
        self.model = _load_lower_layers(checkpoint, kernels, by_head)
        if in_int8:
            for block in self.model.vision_model.encoder.layers:
                block.mlp = InChunks(block.mlp)
            for name, layer in self.sink_layers().items():
                layer.register_forward_hook(partial(_set_first_token, fitted[name]))
        size, half = self.model.config.vision_config.image_size, (0.5, 0.5, 0.5)
        self.preprocess = Preprocess(size, half, half, Image.Resampling.LANCZOS, crop=False)
        self._tokenizer = Tokenizer.from_file(str(checkpoint.folder / "tokenizer.json"))
        template = _BEFORE_IMAGE, _AFTER_IMAGE, _AFTER_TEXT
        self._before_image, self._after_image, self._after_text = map(self._embed, template)
        self._tokenizer.encode_special_tokens = True  # "<image>" in a question is just text

    def sink_layers(self) -> dict[str, nn.Module]:
        """The layers that give keys and values, by the names of their fitted first rows.

        The first token is an attention sink: every token attends to it, so its rounding errors
        shift them all. It never changes, so in int8 its exact keys and values are put back.
        """
        layers = self.model.text_model.named_modules(prefix="sink")
        return {name: layer for name, layer in layers if name.endswith(("k_proj", "v_proj"))}

    def embed_images(self, images: Sequence[Image.Image]) -> list[Array]:
        """Each image as the language model takes it: float16, (tokens, width)."""
        patches = self.model.vision_model(self.preprocess(images, self._runtime)).last_hidden_state
        return [tokens.half().cpu().numpy() for tokens in self.model.connector(patches)]

    def read(self, packs: Sequence[tuple[Array, Sequence[str]]]) -> list[Array]:
        """For each text of each image, float16 states as (tokens + 1, layers * width).

        The last row is the mean over the template's tokens that follow the text.
        One sequence holds an image and all its texts. A text attends only to the image and to
        itself, and its positions start where the image ends, so it reads as if it were alone.
        """
        return self._read([self._pack(image, texts) for image, texts in packs])

    def prefix_of(self, image: Array) -> Prefix:
        self._read([self._pack(image, [])], prefix := Prefix())
        return prefix

    def read_after(self, prefix: Prefix, image: Array, texts: Sequence[str]) -> list[Array]:
        """As `read` for one image, in under half the time, given its `prefix_of`."""
        hidden, owners, positions = self._pack(image, texts)
        new = (owners > 0) | (positions == 0)
        return self._read([(hidden[new], owners[new], positions[new])], prefix)

    def _read(self, packs: Sequence[_Pack], prefix: Prefix | None = None) -> list[Array]:
        hidden, owners, positions = (
            pad_sequence(list(column), batch_first=True).to(self._runtime.device)
            for column in zip(*packs, strict=True)
        )
        language = self.model.text_model
        rotation = language.rotary_emb(hidden, positions)
        # Causal, so no token attends to the padding, which comes last.
        mask = ((owners[:, None] == 0) | (owners[:, None] == owners[:, :, None])).tril()
        if prefix:
            mask = torch.cat([(owners > 0)[..., None].expand(-1, -1, len(prefix)), mask], dim=2)
        kept = []
        for number, layer in enumerate(language.layers, start=1):
            hidden = layer(
                hidden, attention_mask=mask[:, None], position_embeddings=rotation, prefix=prefix
            )
            if number in LAYERS:
                kept.append(hidden)
        states, owners = torch.cat(kept, dim=2).float().cpu(), owners.cpu()
        ending = len(self._after_text)
        return [
            torch.cat([own[:-ending], own[-ending:].mean(dim=0, keepdim=True)]).half().numpy()
            for row, row_owners in zip(states, owners, strict=True)
            for own in (row[row_owners == n + 1] for n in range(row_owners.max()))
        ]

    def _pack(self, image: Array, texts: Sequence[str]) -> _Pack:
        tokens = self._runtime.place(torch.tensor(image))
        start = torch.cat([self._before_image, tokens, self._after_image])
        parts = [start, *(torch.cat([self._embed(f" {text}"), self._after_text]) for text in texts)]
        owners = [torch.full((len(part),), number) for number, part in enumerate(parts)]
        positions = [torch.arange(len(p)) + (len(start) if n else 0) for n, p in enumerate(parts)]
        return torch.cat(parts), torch.cat(owners), torch.cat(positions)

    def _embed(self, text: str) -> Tensor:
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids[:_MAX_TEXT_TOKENS]
        table = "model.text_model.embed_tokens.weight"
        return self._runtime.place(self._checkpoint.rows(table, torch.tensor(ids)))


def _load_lower_layers(checkpoint: Checkpoint, kernels: Kernels, by_head: bool) -> Any:
    """Not `from_pretrained`, which prints a progress bar and reports the layers left out."""
    config: Any = Idefics3Config.from_pretrained(checkpoint.folder)
    config.text_config.num_hidden_layers = LAYERS[-1]
    attention = {"vision_config": "by_head" if by_head else "sdpa", "text_config": ATTENTION}
    build: Any = AutoModel.from_config
    with torch.device("meta"):
        model = build(config, attn_implementation=attention)
    language, runtime = model.text_model, kernels.runtime
    language.embed_tokens = None  # the vocabulary stays on disk
    for layer in model.vision_model.encoder.layers:
        layer.mlp.activation_fn = nn.Identity()  # it is fused with fc1
    replace_linears(model, "model", checkpoint, kernels, {"fc1": config.vision_config.hidden_act})
    weights = {name: runtime.place(checkpoint[f"model.{name}"]) for name in model.state_dict()}
    model.load_state_dict(weights, assign=True)
    # The rotary frequencies are computed, not stored.
    language.rotary_emb = type(language.rotary_emb)(config.text_config).to(runtime.device)
    return model.eval().requires_grad_(False)


def _set_first_token(row: Tensor, layer: object, inputs: object, output: Tensor) -> None:
    output[:, 0] = row


def _attend_by_head(
    module: object, query: Tensor, key: Tensor, value: Tensor, mask: None, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """Unmasked, in bfloat16. One head's scores fit in a CPU's cache, which halves the time."""
    parts = (part.bfloat16().flatten(0, 1) for part in (query * scaling, key, value))
    heads = zip(*parts, strict=True)
    mixed = torch.stack([(q @ k.T).softmax(dim=-1) @ v for q, k, v in heads])
    return mixed.view(query.shape).transpose(1, 2).to(query.dtype), None


AttentionInterface.register("by_head", _attend_by_head)
