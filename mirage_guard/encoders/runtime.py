"""Where an encoder runs, and in what precision."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from mirage_guard.errors import EncoderError

_GPU_BATCH = 64


@dataclass(frozen=True)
class Runtime:
    """`onednn` allows packed weights, and int8 for the layer read-out. The default is exact."""

    device: torch.device = torch.device("cpu")  # noqa: RUF009
    dtype: torch.dtype = torch.float32
    onednn: bool = False

    @property
    def batch_size(self) -> int:
        # One image already fills a CPU's cores, and then no result depends on its batch.
        return 1 if self.device.type == "cpu" else _GPU_BATCH

    def place(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.detach().to(self.device, self.dtype).contiguous()


def best_runtime(device: str | None = None) -> Runtime:
    """The fastest precision on `device`, or on the best device present."""
    present: dict[str, Callable[[], bool]] = {
        "cuda": torch.cuda.is_available,
        "mps": torch.backends.mps.is_available,
    }
    try:
        chosen = torch.device(device or next((name for name in present if present[name]()), "cpu"))
    except RuntimeError as error:
        raise EncoderError(f'"{device}" is not a device. Try "cpu", "cuda:0" or "mps".') from error
    if chosen.type != "cpu":
        if chosen.type in present and not present[chosen.type]():
            raise EncoderError(f'This machine, or this build of torch, has no "{chosen}" device.')
        return Runtime(chosen, torch.float16)
    onednn = torch.backends.mkldnn.is_available() and _cpu_level() in ("AVX2", "AVX512")
    return Runtime(chosen, torch.bfloat16 if onednn and _has_bfloat16() else torch.float32, onednn)


def _cpu_level() -> str:
    return torch.backends.cpu.get_cpu_capability()


def _has_bfloat16() -> bool:
    """Emulated bfloat16 is slower than float32, so only the native instructions count."""
    try:
        native = torch.cpu._is_avx512_bf16_supported() and _cpu_level() == "AVX512"
        return bool(native and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    except AttributeError, RuntimeError, TypeError:  # both functions are private to torch
        return False
