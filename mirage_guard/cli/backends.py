"""From `--backend`, `--model` and `--base-url` to a client."""

import os
from typing import Any
from urllib.parse import urlsplit

from mirage_guard.cli.options import Provider
from mirage_guard.encoders.presets import cap_hub_timeout
from mirage_guard.errors import UsageError, require

_NO_KEY = "none"  # A local server needs no key, but the SDKs insist on one.
_HOSTS: dict[Provider | None, str] = {
    Provider.OPENAI: ".api.openai.com",
    Provider.ANTHROPIC: ".api.anthropic.com",
    Provider.GOOGLE: ".generativelanguage.googleapis.com",
}


def client_for(
    backend: Provider | None, model: str | None, base_url: str | None, device: str | None
) -> object | None:
    """None if no backend was named. An address alone means an OpenAI-compatible server."""
    backend = backend or (Provider.OPENAI if base_url else None)
    key = _key_for(backend, base_url)
    match backend:
        case Provider.OPENAI:
            if os.environ.get("OPENAI_BASE_URL") and not os.environ.get("OPENAI_API_KEY"):
                key = key or _NO_KEY
            client: object = require("openai", "openai").OpenAI(base_url=base_url, api_key=key)
        case Provider.ANTHROPIC:
            client = require("anthropic", "anthropic").Anthropic(base_url=base_url, api_key=key)
        case Provider.GOOGLE:
            options = {"base_url": base_url} if base_url else None
            client = require("google.genai", "google").Client(api_key=key, http_options=options)
        case Provider.TRANSFORMERS:
            if not model or base_url:
                raise UsageError("--backend transformers takes a --model, and no --base-url.")
            client = local_model(model, device)
        case _:
            if model:
                raise UsageError("--model needs a --backend.")
            return None
    return client


def _key_for(backend: Provider | None, base_url: str | None) -> str | None:
    """None lets the SDK find the provider's own key, which no other server may be sent."""
    if not base_url:
        return None
    url = urlsplit(base_url)
    is_own = url.scheme == "https" and f".{url.hostname}".endswith(_HOSTS.get(backend, ()))
    return os.environ.get("MIRAGE_GUARD_API_KEY") or (None if is_own else _NO_KEY)


def local_model(name: str, device: str | None, **image_settings: Any) -> tuple[Any, Any]:
    """A model and its processor, loaded with no output but download progress."""
    import transformers
    from huggingface_hub.utils.tqdm import enable_progress_bars

    logging: Any = transformers.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    if "HF_HUB_DISABLE_PROGRESS_BARS" not in os.environ:
        enable_progress_bars()
    cap_hub_timeout()
    pipeline: Any = transformers.pipeline("image-text-to-text", name, device=device)
    if pipeline.device.type == "cpu":
        pipeline.model.float()  # Most processors only emulate half precision.
    vars(pipeline.processor.image_processor).update(image_settings)
    return pipeline.model, pipeline.processor
