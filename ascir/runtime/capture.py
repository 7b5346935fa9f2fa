"""Replays a program as a device graph: one for each set of shapes and scalar arguments.

Nothing is run only to warm up. A call that has no graph runs as usual, and the second such call
is captured afterwards, which executes nothing. So every write, guard and random draw happens once.
"""

import struct
import threading
import warnings
import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch

from ascir.errors import AscirError, first_line
from ascir.hosts import settings_against_capture
from ascir.runtime.calling import Forward
from ascir.runtime.capture_facts import CaptureFacts
from ascir.runtime.formats import is_private
from ascir.runtime.host_reads import DeferredChecks
from ascir.runtime.legacy_operators import without_legacy_operators
from ascir.runtime.memory import has_memory
from ascir.runtime.replay import ALIGNMENT, Replay
from ascir.torch_internals.storage import storage_address

_GRAPH_CLASSES = {"npu": "NPUGraph", "cuda": "CUDAGraph"}
_MAX_FIRST_CALLS = 256
_CAPTURING = threading.Lock()
"""Both vendors allow one capture at a time in a process."""


def _scalar_key(value: Any) -> Hashable:
    # 1 == 1.0 == True and 0.0 == -0.0, yet each gives another result; and NaN equals nothing.
    bits = struct.pack("d", value) if isinstance(value, float) else repr(value)
    return type(value).__qualname__, bits


class CapturedForward:
    """A `forward` that replays up to `most_graphs` graphs. Call it with `device` current."""

    def __init__(
        self,
        forward: Forward,
        device: torch.device,
        facts: CaptureFacts,
        weights: Mapping[str, Any],
        most_graphs: int,
    ) -> None:
        facts.check()
        if device.type not in _GRAPH_CLASSES:
            raise AscirError(
                f"graph capture needs an NPU or a GPU, and this program runs on {device}, "
                "as the cpu target and simulation do"
            )
        if device.type == "npu":
            if settings := settings_against_capture():
                raise AscirError(f"graph capture needs {'; and '.join(settings)}")
            forward = without_legacy_operators()(forward)
        self._forward = forward
        self._api = getattr(torch, device.type)
        self._new_graph = getattr(self._api, _GRAPH_CLASSES[device.type])
        self._written = frozenset(facts.written_inputs)
        self._numbers = frozenset(facts.number_inputs)
        dense = (weight for weight in weights.values() if _is_dense(weight) and weight.numel())
        self._weights = {storage_address(weight): weight for weight in dense}
        self._most_graphs = most_graphs

        self._lock = threading.Lock()
        self._replays: dict[Hashable, Replay] = {}
        self._first_calls: dict[Hashable, dict[int, tuple[weakref.ref[Any], int]]] = {}
        self._has_warned = False
        # Replays take turns and their outputs are copied at once, so one pool serves all graphs.
        self._pool = self._api.graph_pool_handle()
        self._capture_stream = self._api.Stream(device)
        self._last_stream: Any = None

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        if self._api.is_current_stream_capturing():
            return self._forward(*inputs)  # It becomes part of the caller's own graph.
        key, tensors, fixed = self._describe(inputs)
        with self._lock:
            # The key holds all that the guards read, so they passed when this was captured.
            if (replay := self._replays.get(key)) is not None and replay.fits(inputs):
                self._order_streams()
                return replay.run(inputs)
        results = self._forward(*inputs)
        with self._lock:
            if (stable := self._stable_inputs(key, inputs, tensors)) is not None:
                self._replays[key] = self._capture(inputs, tensors, stable | fixed)
        return results

    def _describe(self, inputs: Sequence[Any]) -> tuple[Hashable, list[int], set[int]]:
        """Return the call's key, the indices of its tensors, and those that cannot be copied."""
        key: list[Hashable] = []
        tensors: list[int] = []
        fixed: set[int] = set()
        by_storage: dict[int, list[int]] = {}
        for index, value in enumerate(inputs):
            if not isinstance(value, torch.Tensor):
                key.append(_scalar_key(value))
            elif not _is_dense(value):
                raise AscirError(
                    f"graph capture takes only plain dense tensors, and flat input {index} is a "
                    f"{type(value).__name__} with layout {value.layout}"
                )
            elif index in self._numbers and value.is_cpu and value.numel() == 1:
                key.append((value.shape, value.dtype, _scalar_key(value.item())))
            else:
                tensors.append(index)
                storage = storage_address(value)
                group = by_storage.setdefault(storage, []) if storage else []
                group.append(index)
                flags = value.is_conj(), value.is_neg(), is_private(value), storage in self._weights
                if True in flags:
                    fixed.add(index)
                layout = value.shape, value.stride(), value.data_ptr() % ALIGNMENT
                key.append((layout, value.dtype, value.device, group[0], flags))
        for group in by_storage.values():
            if len(group) > 1 and not self._written.isdisjoint(group):
                fixed.update(group)
        key += (inputs[index].data_ptr() for index in sorted(fixed))
        return tuple(key), tensors, fixed

    def _stable_inputs(
        self, key: Hashable, inputs: Sequence[Any], tensors: Sequence[int]
    ) -> set[int] | None:
        """Return the inputs that have not moved since an earlier call, or None not to capture."""
        if (replay := self._replays.get(key)) is not None:
            # Each new capture copies one input more, so this ends.
            return None if replay.fits(inputs) else replay.unmoved(inputs)
        if len(self._replays) >= self._most_graphs:
            if not self._has_warned:
                self._has_warned = True
                warnings.warn(
                    f"ascir has captured {self._most_graphs} graphs, its limit; calls with other "
                    "shapes or scalar arguments run uncaptured. Raise it with capture=<number>",
                    stacklevel=2,
                )
            return None
        addresses = {
            i: (weakref.ref(inputs[i].untyped_storage()), inputs[i].data_ptr()) for i in tensors
        }
        if (earlier := self._first_calls.pop(key, None)) is not None:
            return {
                index
                for index, (storage, address) in addresses.items()
                if earlier[index][0]() is storage() and earlier[index][1] == address
            }
        self._first_calls[key] = addresses
        if len(self._first_calls) > _MAX_FIRST_CALLS:
            del self._first_calls[next(iter(self._first_calls))]
        return None

    def _capture(self, inputs: Sequence[Any], tensors: Sequence[int], stable: set[int]) -> Replay:
        def record(own_inputs: Sequence[Any], checks: DeferredChecks) -> tuple[Any, Sequence[Any]]:
            graph = self._new_graph()
            capturing = self._api.graph(
                graph, self._pool, self._capture_stream, capture_error_mode="thread_local"
            )
            # `graph` leaves its own stream current if the capture fails; the outer one undoes that.
            restoring = self._api.stream(self._api.current_stream())
            with _CAPTURING, restoring, capturing, checks.collecting():
                return graph, self._forward(*own_inputs)

        try:
            return Replay(record, inputs, tensors, stable, self._written, self._weights)
        except RuntimeError as error:
            raise AscirError(
                f"the call ran, but the device refused to capture it: {first_line(error)}"
            ) from error

    def _order_streams(self) -> None:
        """Order replays on the device across callers' streams. The lock orders only the host."""
        stream = self._api.current_stream()
        if self._last_stream is not None and stream != self._last_stream:
            stream.wait_stream(self._last_stream)
        self._last_stream = stream


def _is_dense(value: Any) -> bool:
    is_plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided
    return is_plain and not value.is_nested and (has_memory(value) or not value.numel())
