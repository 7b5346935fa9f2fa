"""Loads a program again after a write to a weight from which its `load` computed something.

Other weights are read at each call. Without this, a program would mix old values with new.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ascir.runtime.calling import Forward
from ascir.runtime.memory import storage_key

_LAYOUT_QUERIES = ("__get__", "stride", "is_neg")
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
        """torch counts no writes to a tensor that was made in inference mode."""
        return [x for x in weights.values() if _places(x) & self._read and not x.is_inference()]


def reloading(load: Callable[[], tuple[Forward, Sequence[torch.Tensor]]]) -> Forward:
    """`load` gives a forward, and the weights whose present values it holds on to."""
    first, sources = load()
    if not sources:
        return first
    loaded = tuple(map(_version, sources)), first

    def forward(*inputs: Any) -> Sequence[Any]:
        nonlocal loaded
        if (versions := tuple(map(_version, sources))) != loaded[0]:
            loaded = versions, load()[0]
        return loaded[1](*inputs)

    return forward
