"""From a name or a folder to a running encoder."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from mirage_guard.concurrency.process import ProcessLock, uninterrupted
from mirage_guard.encoders.checkpoint import Checkpoint
from mirage_guard.encoders.clip import ClipEncoder
from mirage_guard.encoders.heap import trim_heap
from mirage_guard.encoders.presets import SECOND_LOOK, Preset, cap_hub_timeout, download, preset_for
from mirage_guard.encoders.runner import Encoder, Runner
from mirage_guard.encoders.runtime import Runtime, best_runtime
from mirage_guard.encoders.siglip import SiglipEncoder
from mirage_guard.encoders.vlm_runner import VlmRunner
from mirage_guard.encoders.work_queue import WorkQueue, shared_queue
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
_loading = ProcessLock()


def load_runner(name: str, device: str | None = None) -> Runner:
    """Detectors that name the same encoder and device share one copy of it."""
    preset, runtime = preset_for(name), best_runtime(device)
    with _loading:
        if (runner := _loaded.get((preset, runtime))) is None:
            runner = _loaded[preset, runtime] = start_runner(preset, runtime)
        return runner


def start_runner(preset: Preset, runtime: Runtime, queue: WorkQueue | None = None) -> Runner:
    """A new copy of the encoder, loaded on the thread of `queue` or else of its device."""
    queue = queue or shared_queue(runtime.device, runtime.batch_size)
    with loading_errors(preset):
        encoder = queue.call(partial(_builder(preset), runtime))
    medical = start_runner(Preset(preset.medical), runtime, queue) if preset.medical else None
    return Runner(preset.source, encoder, queue, medical)


def load_vlm_runner(preset: Preset, first: Runner) -> VlmRunner:
    """The second look's model, beside the encoder `first`. Its files are fetched now."""
    runtime, queue = first.encoder.runtime, first.queue
    with _loading, loading_errors(preset):
        if (runner := _loaded_vlms.get((preset, runtime))) is not None:
            return runner
        folder = download(preset) if preset.revision else Path(preset.source).resolve()
        checkpoint = Checkpoint(folder, preset.fingerprint)

        def load() -> SmolVlm:
            with loading_errors(preset):
                with uninterrupted():
                    from mirage_guard.encoders.smolvlm import SmolVlm  # the import takes seconds

                model = queue.call(lambda: SmolVlm(checkpoint, runtime))
            trim_heap()
            # One of its layers takes as long as a first look, which should not wait for them all.
            for layer in model.model.vision_model.encoder.layers:
                layer.register_forward_hook(lambda *_: queue.give_way())
            return model

        fingerprint = queue.call(checkpoint.fingerprint)
        runner = _loaded_vlms[preset, runtime] = VlmRunner(fingerprint, load, runtime, queue)
        return runner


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


def _builder(preset: Preset) -> Callable[[Runtime], Encoder]:
    """Downloads here, not on the work queue, where a fork or the exit would wait for it."""
    source, folder = preset.source, Path(preset.source)
    if source.startswith(("hf-hub:", "local-dir:")):
        return partial(_open_clip, source, None)
    if (folder / "open_clip_config.json").is_file():
        return partial(_open_clip, f"local-dir:{folder}", None)
    if folder.is_dir() and not preset.revision:
        return partial(_transformers, folder, None)
    if _HUB_ID.fullmatch(source):
        return partial(_transformers, download(preset), preset.fingerprint)
    if named := _OPEN_CLIP_NAME.fullmatch(source):
        return partial(_open_clip, named[1], named[2])
    raise EncoderError(
        f'"{source}" is not a folder, "default", "fast", "paper", a Hugging Face id such as '
        '"google/siglip-base-patch16-224", or an OpenCLIP name like "ViT-B-32:laion2b_s34b_b79k".'
    )


def _transformers(folder: Path, fingerprint: str | None, runtime: Runtime) -> Encoder:
    checkpoint = Checkpoint(folder, fingerprint)
    family = checkpoint.config.get("model_type")
    if family not in _FAMILIES:
        raise EncoderError(f'The model is of type "{family}"; use a CLIP or fixed-size SigLIP one.')
    return _FAMILIES[family](checkpoint, runtime)


def _open_clip(name: str, tag: str | None, runtime: Runtime) -> Encoder:
    require("open_clip", "open-clip")
    from mirage_guard.encoders.open_clip import load_open_clip

    cap_hub_timeout()
    return load_open_clip(name, tag, runtime)
