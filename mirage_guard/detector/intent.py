"""What a text wants of an image, in any language. Importing this loads no model, nor torch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from mirage_guard.concurrency.process import ProcessLock, uninterrupted
from mirage_guard.data import DATA
from mirage_guard.detector.excerpt import Excerpts, ends_of
from mirage_guard.encoders.presets import INTENT, Preset, download

WEIGHTS = DATA / "intent.safetensors"
# One for each output of the model, in order. `python -m training.intent` prints what they give.
THRESHOLDS = {
    "may_need_image": 0.5,
    "needs_image": 0.97,
    "may_retry": 0.03,
    "retries": 0.97,
    "asks_content": 0.9,
}
_CACHED_TEXTS = 256
_READ_WHOLE = 300  # Characters.


@dataclass(frozen=True)
class Intent:
    may_need_image: bool
    """With nothing attached, it seems to ask about an image. Worth a probe."""
    needs_image: bool
    """The same, unmistakably."""
    may_retry: bool
    """After an image was refused, it may retry, push or still ask about it. Worth a probe."""
    retries: bool
    """The same, unmistakably."""
    asks_content: bool
    """It plainly asks what its image shows, so a blank image can't answer it."""
    needs_refusal: bool = False
    """It is a retry only if the turn before is known to have been refused."""


# With no text model, a blank is refused, and a follow-up to a refusal is worth a probe.
UNREAD = Intent(
    may_need_image=False, needs_image=False, may_retry=True, retries=False, asks_content=True
)
FAKED = replace(UNREAD, retries=True, needs_refusal=True)


class IntentModel:
    """Safe to share between threads."""

    def __init__(self, probabilities: Callable[[str], list[float]]) -> None:
        self._probabilities = lru_cache(_CACHED_TEXTS)(probabilities)

    def read(self, text: str) -> Intent:
        """Of a long text, only the ends are read."""
        scores = zip(THRESHOLDS.items(), self._probabilities(ends_of(text)), strict=True)
        flags = {name: score >= threshold for (name, threshold), score in scores}
        # The unread part may hold what the text speaks of.
        is_whole = len(text.strip()) <= _READ_WHOLE
        flags["needs_image"] &= flags["may_need_image"] and is_whole
        flags["retries"] &= flags["may_retry"] and is_whole
        return Intent(**flags)


_loaded: dict[Path | None, IntentModel] = {}
_loading = ProcessLock()


def load_intent_model(folder: Path | None = None) -> IntentModel:
    """The process's one copy, from `folder` or else the Hugging Face cache."""
    with _loading:
        if folder not in _loaded:
            _loaded[folder] = _load(folder)
        return _loaded[folder]


def _load(folder: Path | None) -> IntentModel:
    with uninterrupted():
        from safetensors.torch import load_file

        from mirage_guard.encoders.checkpoint import Checkpoint
        from mirage_guard.encoders.loading import loading_errors
        from mirage_guard.encoders.minilm import MiniLmClassifier
        from mirage_guard.encoders.runtime import best_runtime
        from mirage_guard.encoders.work_queue import shared_queue

    runtime = best_runtime("cpu")  # it is too small to gain from a GPU
    queue = shared_queue(runtime.device, runtime.batch_size)
    with loading_errors(Preset(str(folder)) if folder else INTENT):
        files = folder or download(INTENT)
        model = queue.call(lambda: MiniLmClassifier(Checkpoint(files), load_file(WEIGHTS), runtime))
        excerpts = Excerpts(files)
    return IntentModel(lambda ends: queue.map(model.probabilities, [excerpts.ids(ends)])[0])
