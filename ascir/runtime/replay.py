"""Replays one captured graph, and copies the caller's tensors to and from its fixed addresses."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from ascir.runtime.host_reads import DeferredChecks
from ascir.runtime.memory import Layout, extent, without_broadcast
from ascir.torch_internals.operators import foreach_copy_
from ascir.torch_internals.storage import storage_address

ALIGNMENT = 16
"""Triton builds another kernel for a pointer that is not a multiple of this."""
_View = Callable[[Sequence[Any]], torch.Tensor]


def _static_buffer(tensor: torch.Tensor) -> torch.Tensor:
    """Return new memory with the same strides and alignment, so that the same kernels run on it."""
    lead = tensor.data_ptr() % ALIGNMENT // tensor.itemsize
    with torch.inference_mode(False):  # Later calls write to it, in either mode.
        memory = torch.empty(lead + extent(tensor), dtype=tensor.dtype, device=tensor.device)
        return memory.as_strided(tensor.shape, tensor.stride(), lead)


def _view_of(output: torch.Tensor, source: int, origin: torch.Tensor) -> _View:
    """Return a function that makes the output again, over whichever memory the source has then."""
    layout, distance = Layout.of(output), _start(output) - _start(origin)

    def view(values: Sequence[Any]) -> torch.Tensor:
        start = (_start(values[source]) + distance) // layout.dtype.itemsize
        return replace(layout, offset=start).over(values[source])

    return view


def _start(tensor: torch.Tensor) -> int:
    return int(tensor.storage_offset()) * tensor.itemsize


def _covered_bytes(views: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return the part of their common storage that the views cover."""
    start = min(map(_start, views)) // ALIGNMENT * ALIGNMENT
    end = max(_start(view) + extent(view) * view.itemsize for view in views)
    memory = torch.empty(0, dtype=torch.uint8, device=views[0].device)
    return memory.set_(views[0].untyped_storage(), start, (end - start,), (1,))


class Replay:
    """A graph that reads and writes `stable` inputs in place, and its own copies of the rest.

    It keeps no input alive: a tensor with the same address and layout is the same memory.
    """

    def __init__(
        self,
        record: Callable[[Sequence[Any], DeferredChecks], tuple[Any, Sequence[Any]]],
        inputs: Sequence[Any],
        tensors: Sequence[int],
        stable: Collection[int],
        written: Collection[int],
        weights: Mapping[int, torch.Tensor],
    ) -> None:
        self._addresses = {index: inputs[index].data_ptr() for index in stable}
        self._copies = {i: _static_buffer(inputs[i]) for i in tensors if i not in stable}
        self._written = [index for index in tensors if index in written]
        # One launch fills many copies, if they have one dtype.
        self._batches: dict[torch.dtype, dict[int, torch.Tensor]] = {}
        for index, copy in self._copies.items():
            self._batches.setdefault(copy.dtype, {})[index] = without_broadcast(copy)
        own_inputs = [self._copies.get(index, value) for index, value in enumerate(inputs)]
        self._checks = DeferredChecks()
        self._graph, outputs = record(own_inputs, self._checks)

        # Each output is, or is a view of, a source: an input, or one of these after the inputs.
        self._sources: list[tuple[Any, bool]] = []
        """The other sources, each with whether the next replay overwrites it."""
        self._views: list[_View] = []
        self._outputs: list[int] = []
        """The index of each output among the inputs, the other sources and then the views."""
        self._plan_outputs(outputs, own_inputs, tensors, weights)

    def _plan_outputs(
        self,
        outputs: Sequence[Any],
        inputs: Sequence[Any],
        tensors: Sequence[int],
        weights: Mapping[int, torch.Tensor],
    ) -> None:
        values = list(inputs)
        indices = {id(inputs[index]): index for index in tensors}
        owners = {storage_address(inputs[index]): index for index in tensors}

        def add_source(value: Any, is_overwritten: bool) -> int:
            self._sources.append((value, is_overwritten))
            values.append(value)
            return len(values) - 1

        groups: dict[int, list[torch.Tensor]] = {}
        for key, output in {id(x): x for x in outputs if id(x) not in indices}.items():
            if isinstance(output, torch.Tensor) and storage_address(output):
                groups.setdefault(storage_address(output), []).append(output)
            else:
                indices[key] = add_source(output, isinstance(output, torch.Tensor))
        viewed: list[tuple[torch.Tensor, int]] = []
        for storage, group in groups.items():
            if storage in weights:
                indices |= {id(output): add_source(output, False) for output in group}
            elif storage in owners:
                viewed += ((output, owners[storage]) for output in group)
            elif len(group) == 1:
                indices[id(group[0])] = add_source(group[0], True)
            else:
                source = add_source(_covered_bytes(group), True)
                viewed += ((output, source) for output in group)
        for output, source in viewed:
            indices[id(output)] = len(values) + len(self._views)
            self._views.append(_view_of(output, source, values[source]))
        self._outputs = [indices[id(output)] for output in outputs]

    def unmoved(self, inputs: Sequence[Any]) -> set[int]:
        return {i for i, address in self._addresses.items() if inputs[i].data_ptr() == address}

    def fits(self, inputs: Sequence[Any]) -> bool:
        return len(self.unmoved(inputs)) == len(self._addresses)

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        for batch in self._batches.values():
            foreach_copy_(list(batch.values()), [without_broadcast(inputs[i]) for i in batch])
        self._graph.replay()
        for index in self._written:
            if index in self._copies:
                without_broadcast(inputs[index]).copy_(without_broadcast(self._copies[index]))
            else:
                torch.autograd.graph.increment_version(inputs[index])
        values = [*inputs, *(x.clone() if overwritten else x for x, overwritten in self._sources)]
        values += [view(values) for view in self._views]
        self._checks.check()  # Last, so that the host has queued all its work before it waits.
        return tuple(values[index] for index in self._outputs)
