"""Leaves a model's large weights in its checkpoint, until they are saved or needed.

Compiling reads no weight. So the model holds zeros that take no memory, and each real weight is
read in pieces when the artifact is written.
"""

import math
import mmap
from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from torch import Tensor

Pieces = Callable[[], Iterable[Tensor]]
"""A function that reads a weight, as consecutive pieces along its first axis."""
Deferred = Mapping[str, Pieces]
LARGE = 1 << 22
"""The number of elements from which a weight of floats is worth deferring."""


@torch.inference_mode(False)
def lazy_zeros(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Return zeros on the host that take no memory until they are written."""
    if not (size := math.prod(shape) * dtype.itemsize):
        return torch.empty(shape, dtype=dtype)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    return torch.frombuffer(pages, dtype=dtype).view(shape)


@torch.no_grad()
def fill(model: torch.nn.Module, deferred: Deferred) -> None:
    """Read the deferred weights into the model."""
    state = model.state_dict()
    for name, pieces in deferred.items():
        start = 0
        for piece in pieces():
            state[name][start : start + len(piece)] = piece
            start += len(piece)
