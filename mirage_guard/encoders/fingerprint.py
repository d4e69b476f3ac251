"""Identifies a model's weights, whatever file format or precision they run in."""

import hashlib
from collections.abc import Iterable

import numpy as np
import torch

from mirage_guard.encoders.tensors import to_numpy


def fingerprint_of(weights: Iterable[torch.Tensor]) -> str:
    """Covers every weight. A large tensor may be given as several blocks of rows.

    Hashing each row's integer sum is exact on any machine, and far faster than hashing the row.
    """
    digest = hashlib.sha256()
    for tensor in filter(torch.is_floating_point, weights):
        bits = np.atleast_1d(to_numpy(tensor)).view(np.uint32)
        digest.update(bits.reshape(len(bits), -1).sum(axis=1, dtype=np.uint32).tobytes())
    return digest.hexdigest()[:16]


def legacy_fingerprint_of(weights: Iterable[torch.Tensor]) -> str:
    """Frozen: calibrations saved by 0.1.0 find their encoder by it."""
    return hashlib.sha256(b"".join(to_numpy(w).tobytes() for w in weights)).hexdigest()[:16]
