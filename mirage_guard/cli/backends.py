"""From `--backend`, `--model` and `--base-url` to a client."""

from __future__ import annotations

import os
from typing import Any

from mirage_guard.cli.options import Provider
from mirage_guard.errors import UsageError, require


def client_for(
    backend: Provider | None, model: str | None, base_url: str | None, device: str | None
) -> object | None:
    """None if no backend was named. An address alone means an OpenAI-compatible server."""
    match backend or (Provider.OPENAI if base_url else None):
        case Provider.OPENAI:
            # A local server needs no key, but the SDK insists on one.
            is_own_server = base_url or os.environ.get("OPENAI_BASE_URL")
            key = os.environ.get("OPENAI_API_KEY") or ("none" if is_own_server else None)
            client: object = require("openai", "openai").OpenAI(base_url=base_url, api_key=key)
        case Provider.ANTHROPIC:
            client = require("anthropic", "anthropic").Anthropic(base_url=base_url)
        case Provider.GOOGLE:
            options = {"base_url": base_url} if base_url else None
            client = require("google.genai", "google").Client(http_options=options)
        case Provider.TRANSFORMERS:
            if not model or base_url:
                raise UsageError("--backend transformers takes a --model, and no --base-url.")
            client = local_model(model, device)
        case _:
            if model:
                raise UsageError("--model needs a --backend.")
            return None
    return client


def local_model(name: str, device: str | None, **image_settings: Any) -> tuple[Any, Any]:
    """A model and its processor, loaded with no output but download progress."""
    import transformers
    from huggingface_hub.utils.tqdm import enable_progress_bars

    logging: Any = transformers.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    if "HF_HUB_DISABLE_PROGRESS_BARS" not in os.environ:
        enable_progress_bars()
    pipeline: Any = transformers.pipeline("image-text-to-text", name, device=device)
    if pipeline.device.type == "cpu":
        pipeline.model.float()  # Most processors only emulate half precision.
    vars(pipeline.processor.image_processor).update(image_settings)
    return pipeline.model, pipeline.processor
