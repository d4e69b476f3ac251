"""Keeps the heap small. Freed blocks that lie between lasting ones stay in the process's memory."""

import ctypes
import math
import mmap
import platform
from collections.abc import Sequence
from contextlib import suppress

import torch


def off_heap(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """An empty tensor in pages of its own, which go back to the system when it is freed."""
    pages = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # Linux only. Small pages each cost a fault.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(pages, dtype=dtype).view(*shape)


def trim_heap() -> None:
    """For after a load, whose freed blocks are of little use to a check."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
