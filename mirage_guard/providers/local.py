"""A local transformers model: an image-text-to-text pipeline, or `(model, processor)`."""

import threading
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from typing import Any

import torch
import transformers

from mirage_guard.answer import Reply
from mirage_guard.errors import ArgumentTypeError
from mirage_guard.providers.adapter import Adapter, Call, object_id
from mirage_guard.providers.function import IN_PROCESS_LIMITS, pil_images
from mirage_guard.verdict import Usage

DEFAULT_MAX_NEW_TOKENS = 256
_PROBE_SETTINGS = {"max_new_tokens": 16, "do_sample": False, "num_beams": 1}


class TransformersAdapter(Adapter):
    """Provider arguments go to `generate`, directly or as a pipeline's `generate_kwargs`."""

    limits = IN_PROCESS_LIMITS

    def __init__(self, client: Any) -> None:
        if isinstance(client, tuple):
            self.model, self.processor = client
        elif isinstance(client, transformers.ImageTextToTextPipeline):
            self.model, self.processor = client.model, client.processor
        else:
            raise ArgumentTypeError(
                "From transformers, pass an image-text-to-text pipeline or (model, processor)."
            )
        if not hasattr(self.processor, "image_processor"):
            raise ArgumentTypeError("The processor must take images: load it with AutoProcessor.")
        self._pipeline_settings = getattr(client, "_generate_kwargs", {})
        if config := getattr(client, "generation_config", None):  # Where older pipelines keep them.
            self._pipeline_settings = {"generation_config": config} | self._pipeline_settings
        # Some models keep state between the steps of one generation.
        self._generating = threading.Lock()

    def complete(self, call: Call) -> Reply:
        return self._generate(call)

    def stream(self, call: Call) -> Generator[str]:
        pieces = transformers.TextIteratorStreamer(
            self.processor.tokenizer, skip_prompt=True, skip_special_tokens=True
        )
        stop = _Stop()
        with ThreadPoolExecutor(1, "mirage_guard") as thread:
            reply = thread.submit(self._generate, call, pieces, stop)
            reply.add_done_callback(lambda _: pieces.on_finalized_text("", stream_end=True))
            try:
                started = False
                for piece in pieces:
                    if piece := piece if started else piece.lstrip():
                        started = True
                        yield piece
            finally:
                stop.requested = True
        reply.result()

    def identity(self, model: str | None, wait: object) -> object:
        """Some of every tensor: a name says nothing of fine-tuning since."""
        tensors = [tensor.detach().flatten() for tensor in self.model.parameters()]
        if any(tensor.is_meta for tensor in tensors):
            return object_id(self.model)
        weights = [tensor[:: len(tensor) // 64 + 1].tolist() for tensor in tensors]
        inputs = repr(self.processor.image_processor), self.processor.chat_template
        return self.model.name_or_path, weights, inputs

    def _generate(self, call: Call, streamer: Any = None, stop: _Stop | None = None) -> Reply:
        args = {**self._pipeline_settings, **call.args}
        args |= args.pop("generate_kwargs", {})
        config = deepcopy(args.pop("generation_config", self.model.generation_config))
        if "max_length" not in args:
            config.max_new_tokens = config.max_new_tokens or DEFAULT_MAX_NEW_TOKENS
            config.max_length = None
        args = config.update(**_PROBE_SETTINGS if call.probe else args)
        config.return_dict_in_generate = False
        if stop:
            criteria = [*args.get("stopping_criteria", ()), stop]
            args["stopping_criteria"] = transformers.StoppingCriteriaList(criteria)
        if config.stop_strings:
            args.setdefault("tokenizer", self.processor.tokenizer)
        with self._generating:
            inputs = self._encode(call).to(self.model.device, dtype=self.model.dtype)
            output = self.model.generate(
                **inputs, generation_config=config, streamer=streamer, **args
            )
        prompt_length = inputs["input_ids"].shape[1]
        tokens = output[0] if self.model.config.is_encoder_decoder else output[0, prompt_length:]
        text = self.processor.decode(tokens, skip_special_tokens=True)
        return Reply(text.strip(), tokens.cpu(), Usage(prompt_length, len(tokens)))

    def _encode(self, call: Call) -> Any:
        images, prompt = pil_images(call), self._as_plain_text(call.prompt)
        if not getattr(self.processor, "chat_template", None):
            return self.processor(images=images or None, text=prompt, return_tensors="pt")
        content = [{"type": "image", "image": image} for image in images]
        return self.processor.apply_chat_template(
            [{"role": "user", "content": [*content, {"type": "text", "text": prompt}]}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )

    def _as_plain_text(self, prompt: str) -> str:
        """Break up special tokens: "<image>" would fail, and an end of turn could fake a reply."""
        if getattr(self.processor, "chat_template", None):
            for token in self.processor.tokenizer.added_tokens_decoder.values():
                if token.special and len(token.content) > 1:
                    prompt = prompt.replace(
                        token.content, f"{token.content[0]} {token.content[1:]}"
                    )
        return prompt


class _Stop(transformers.StoppingCriteria):
    """Ends a generation whose reader has gone."""

    requested = False

    def __call__(self, input_ids: Any, scores: Any, **kwargs: Any) -> Any:
        return torch.full((len(input_ids),), self.requested, device=input_ids.device)
