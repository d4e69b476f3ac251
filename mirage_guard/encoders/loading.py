"""From a name or a folder to a running encoder."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from mirage_guard.encoders.checkpoint import Checkpoint
from mirage_guard.encoders.clip import ClipEncoder
from mirage_guard.encoders.presets import SECOND_LOOK, Preset, download, preset_for
from mirage_guard.encoders.runner import Encoder, Runner
from mirage_guard.encoders.runtime import Runtime, best_runtime
from mirage_guard.encoders.siglip import SiglipEncoder
from mirage_guard.encoders.vlm_runner import VlmRunner
from mirage_guard.encoders.work_queue import WorkQueue
from mirage_guard.errors import EncoderError, MirageGuardError, require

if TYPE_CHECKING:
    from mirage_guard.encoders.smolvlm import SmolVlm

_FAMILIES: dict[str, type[SiglipEncoder | ClipEncoder]] = {
    "siglip": SiglipEncoder,
    "clip": ClipEncoder,
}
_HUB_ID = re.compile(r"(?!ViT-)\w[\w.-]*/[\w.-]+")
_OPEN_CLIP_NAME = re.compile(r"(\w[\w.-]+)[:/]([\w.-]+)")

_loaded: WeakValueDictionary[tuple[Preset, Runtime], Runner] = WeakValueDictionary()
_loaded_vlms: WeakValueDictionary[tuple[Preset, Runtime], VlmRunner] = WeakValueDictionary()
_loading = threading.Lock()


def load_runner(name: str, device: str | None = None) -> Runner:
    """Detectors that name the same encoder and device share one copy of it."""
    preset, runtime = preset_for(name), best_runtime(device)
    with _loading:
        if (runner := _loaded.get((preset, runtime))) is None:
            runner = _loaded[preset, runtime] = start_runner(preset, runtime)
        return runner


def start_runner(preset: Preset, runtime: Runtime, queue: WorkQueue | None = None) -> Runner:
    """A new copy of the encoder, loaded on the thread of `queue` or of a new one."""
    queue = queue or WorkQueue(runtime.batch_size)
    encoder = queue.call(lambda: load_encoder(preset, runtime))
    medical = start_runner(Preset(preset.medical), runtime, queue) if preset.medical else None
    return Runner(preset.source, encoder, queue, medical)


def load_vlm_runner(preset: Preset, first: Runner) -> VlmRunner:
    """The second look's model, beside the encoder `first`. Its files are fetched now."""
    runtime = first.encoder.runtime
    with _loading, loading_errors(preset):
        if (runner := _loaded_vlms.get((preset, runtime))) is not None:
            return runner
        folder = download(preset) if preset.revision else Path(preset.source).resolve()

        def load() -> SmolVlm:
            with loading_errors(preset):
                from mirage_guard.encoders.smolvlm import SmolVlm  # the import takes seconds

                return SmolVlm(folder, runtime)

        fingerprint = first.queue.call(lambda: Checkpoint(folder, preset.fingerprint).fingerprint())
        runner = _loaded_vlms[preset, runtime] = VlmRunner(fingerprint, load, runtime, first.queue)
        return runner


def load_encoder(preset: Preset, runtime: Runtime) -> Encoder:
    with loading_errors(preset):
        return _load(preset, runtime)


@contextmanager
def loading_errors(preset: Preset) -> Iterator[None]:
    try:
        yield
    except MirageGuardError:
        raise
    except Exception as error:
        advice = " Run `mirage-guard download` while online." if preset.revision else ""
        if preset == SECOND_LOOK:
            advice += ' The encoder "fast" goes without this model.'
        cause = str(error).strip().partition("\n")[0].partition("?")[0]  # a URL may be signed
        raise EncoderError(
            f'Could not load the encoder "{preset.source}" '
            f"({type(error).__name__}: {cause}).{advice}"
        ) from error


def _load(preset: Preset, runtime: Runtime) -> Encoder:
    source, folder = preset.source, Path(preset.source)
    if source.startswith(("hf-hub:", "local-dir:")):
        return _open_clip(source, None, runtime)
    if (folder / "open_clip_config.json").is_file():
        return _open_clip(f"local-dir:{folder}", None, runtime)
    if folder.is_dir() and not preset.revision:
        return _transformers(Checkpoint(folder), runtime)
    if _HUB_ID.fullmatch(source):
        return _transformers(Checkpoint(download(preset), preset.fingerprint), runtime)
    if named := _OPEN_CLIP_NAME.fullmatch(source):
        return _open_clip(named[1], named[2], runtime)
    raise EncoderError(
        f'"{source}" is not a folder, "default", "fast", "paper", a Hugging Face id such as '
        '"google/siglip-base-patch16-224", or an OpenCLIP name like "ViT-B-32:laion2b_s34b_b79k".'
    )


def _transformers(checkpoint: Checkpoint, runtime: Runtime) -> Encoder:
    family = checkpoint.config.get("model_type")
    if family not in _FAMILIES:
        raise EncoderError(f'The model is of type "{family}"; use a CLIP or fixed-size SigLIP one.')
    return _FAMILIES[family](checkpoint, runtime)


def _open_clip(name: str, tag: str | None, runtime: Runtime) -> Encoder:
    require("open_clip", "open-clip")
    from mirage_guard.encoders.open_clip import load_open_clip

    return load_open_clip(name, tag, runtime)
