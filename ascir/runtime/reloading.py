"""Loads a program again after a weight that it shares has changed.

That is after any weight is replaced or moved, since `load` keeps addresses, and after a write to
a source: a weight from which `load` computed something. Other weights are read at each call.
"""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ascir.runtime.calling import Forward
from ascir.runtime.memory import has_memory, storage_key
from ascir.runtime.shared_tensors import SharedTensors
from ascir.runtime.write_watch import WriteWatch
from ascir.torch_internals.pytree import tree_leaves

Load = Callable[[Mapping[str, Any]], tuple[Forward, list[str]]]
"""A function that returns a `forward` over the weights, and the names of the sources."""

_LAYOUT_QUERIES = {
    *("__get__", "__len__", "dim", "numel", "size", "stride", "storage_offset", "element_size"),
    *("untyped_storage", "is_neg", "is_conj", "is_contiguous", "is_floating_point"),
    "get_npu_format.default",
}
_NOTICEABLE_BYTES = 16 << 20
OWN_WEIGHTS = "a saved artifact or a deep copy has weights of its own, and is spared that"


def _storages(tree: Any) -> set[int]:
    return {storage_key(x) or id(x) for x in tree_leaves(tree) if isinstance(x, torch.Tensor)}


class ReadRecorder(TorchFunctionMode):
    """A mode that records the storages whose elements are read. A view reads none."""

    def __init__(self) -> None:
        super().__init__()
        self._read: set[int] = set()

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = call(*args, **(kwargs or {}))
        if getattr(call, "__name__", "") not in _LAYOUT_QUERIES:
            operands = _storages((args, kwargs))
            if _storages(result) != operands:
                self._read |= operands
        return result

    def among(self, weights: Mapping[str, Any]) -> list[str]:
        read = (name for name, x in weights.items() if _storages(x) & self._read)
        return [name for name in read if weights[name].numel()]


def can_be_watched(weight: torch.Tensor) -> bool:
    """Return whether every write can be seen. torch_npu's operators bypass torch's marks."""
    return weight.is_cpu and has_memory(weight)


def aliases_of(weights: Mapping[str, Any]) -> dict[str, Any]:
    """Return tensors over the same memory, which keep their layout if the originals change."""
    with torch.inference_mode(False):
        return {n: x.detach() if isinstance(x, torch.Tensor) else x for n, x in weights.items()}


@dataclass(frozen=True)
class _Loaded:
    forward: Forward
    are_unmoved: Callable[[], bool]
    sources: Mapping[str, torch.Tensor]
    watch: WriteWatch


class ReloadingForward:
    """A `forward` that checks the shared weights before each call, and reloads if they changed."""

    def __init__(
        self,
        weights: SharedTensors,
        written: Collection[str],
        load: Load,
        warn: Callable[[str], None],
    ) -> None:
        self._weights, self._written, self._load, self._warn = weights, written, load, warn
        self._lock, self._has_warned = threading.Lock(), False
        self._loaded = self._load_anew(())

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        loaded = self._loaded
        # The watch reads through addresses, so it is asked only if those still hold.
        if not (loaded.are_unmoved() and (not loaded.sources or loaded.watch.is_unwritten())):
            with self._lock:
                loaded = self._loaded = self._refreshed(self._loaded)
        return loaded.forward(*inputs)

    def _refreshed(self, loaded: _Loaded) -> _Loaded:
        if not loaded.are_unmoved():
            return self._load_anew(loaded.sources)
        watch = self._watch(loaded.sources.values())
        if watch.checksums == loaded.watch.checksums:
            return replace(loaded, watch=watch)
        return self._load_anew(loaded.sources, watch)

    def _load_anew(self, expected: Collection[str], watch: WriteWatch | None = None) -> _Loaded:
        """Load again. The watch starts first, to see what other threads write during the load."""
        self._weights.check_ties(self._written)
        are_unmoved, values = self._weights.watch_addresses(), aliases_of(self._weights)
        watch = watch or self._watch([values[name] for name in expected])
        forward, names = self._load(values)
        sources = {name: values[name] for name in names}
        if names != list(expected):
            watch = self._watch(sources.values())
        return _Loaded(forward, are_unmoved, sources, watch)

    def _watch(self, sources: Collection[torch.Tensor]) -> WriteWatch:
        watch = WriteWatch(sources)
        if watch.bytes_read >= _NOTICEABLE_BYTES and not self._has_warned:
            self._has_warned = True
            self._warn(
                f"each call reads {watch.bytes_read >> 20} MB of weights to see if they changed, "
                f"since NumPy or another process may write them; {OWN_WEIGHTS}"
            )
        return watch
