"""Loads a program again after a write to a weight from which its `load` computed something.

Other weights are read at each call. Without this, a program would mix old values with new.
"""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ascir.runtime.calling import Forward
from ascir.runtime.memory import extent, has_memory, storage_key

_LAYOUT_QUERIES = ("__get__", "stride", "is_neg")
_PROBED_BYTES = 32
_version = operator.attrgetter("_version")


def _places(tree: Any) -> set[int]:
    return {storage_key(x) or id(x) for x in tree_leaves(tree) if isinstance(x, torch.Tensor)}


class Reads(TorchFunctionMode):
    """Notes the storages whose elements are read while it is active. A view reads none."""

    def __init__(self) -> None:
        super().__init__()
        self._read: set[int] = set()

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = call(*args, **(kwargs or {}))
        if getattr(call, "__name__", "") not in _LAYOUT_QUERIES:
            operands = _places((args, kwargs))
            if _places(result) != operands:
                self._read |= operands
        return result

    def among(self, weights: Mapping[str, Any]) -> list[torch.Tensor]:
        return [x for x in weights.values() if _places(x) & self._read]


def _probes(weight: torch.Tensor) -> list[Any]:
    """Live views of its first and last bytes, if it is in the host's memory."""
    if not (weight.is_cpu and weight.numel() and has_memory(weight)):
        return []
    span = extent(weight) * weight.itemsize
    window = ctypes.c_char * min(span, _PROBED_BYTES)
    return [window.from_address(weight.data_ptr() + n) for n in (0, span - ctypes.sizeof(window))]


class _Watch:
    """torch counts no write through `.data`, nor any to a tensor made in inference mode.

    Such a write is seen all the same if it changes either end of a weight on the host.
    """

    def __init__(self, sources: Sequence[torch.Tensor]) -> None:
        self._sources, self._counted = sources, [x for x in sources if not x.is_inference()]
        self._versions = tuple(map(_version, self._counted))
        self._probes = [probe for x in sources for probe in _probes(x)]
        self._bytes = b"".join(self._probes)

    def saw_a_write(self) -> bool:
        is_counted = tuple(map(_version, self._counted)) != self._versions
        return is_counted or b"".join(self._probes) != self._bytes


def reloading(load: Callable[[], tuple[Forward, Sequence[torch.Tensor]]]) -> Forward:
    """`load` gives a forward, and the weights whose present values it holds on to."""
    first, sources = load()
    if not sources:
        return first
    loaded = _Watch(sources), first
    del first

    def forward(*inputs: Any) -> Sequence[Any]:
        nonlocal loaded
        if loaded[0].saw_a_write():
            loaded = _Watch(sources), load()[0]
        return loaded[1](*inputs)

    return forward
