"""Gives a graph's results the order of strides that eager gives them.

Code that the compiler has not seen may `view` them.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ascir.runtime.memory import storage_key


class ResultLayout(NamedTuple):
    """How eager lays out a flat result of an exported program."""

    place: int
    order: tuple[int, ...]
    """Its axes at export, outermost first."""
    source: int | None = None
    """The flat input whose layout it follows, if any."""
    source_order: tuple[int, ...] = ()
    axes: tuple[int | None, ...] = ()
    """For each of its axes, that of the input."""
    is_by_format: bool = False
    """Whether it follows the input only if that is channels-last, as a convolution does."""
    merged: tuple[tuple[int, ...], ...] = ()
    """Runs of the input's axes that a reshape makes one. It copies unless they lie in a row."""

    def order_for(self, inputs: Sequence[Any]) -> Sequence[int]:
        if self.source is None or lies_in_order(x := inputs[self.source], self.source_order):
            return self.order
        if (given := order_of(x)) is None:
            return self.order
        if self.is_by_format:
            last = [0, *range(2, len(given)), 1]
            is_last = [a for a in given if x.shape[a] != 1] == [a for a in last if x.shape[a] != 1]
            given = last if is_last else sorted(given)
        places = ([given.index(axis) for axis in run] for run in self.merged)
        if any(run != [*range(run[0], run[0] + len(run))] for run in places):
            return self.order
        ranks = [-1 if axis is None else given.index(axis) for axis in self.axes]
        return sorted(self.order, key=ranks.__getitem__)


def laid_out(
    layouts: Sequence[ResultLayout], inputs: Sequence[Any], results: Sequence[Any]
) -> Sequence[Any]:
    """Return the results, each copied if it does not lie as eager's does for these inputs."""
    for layout in layouts:
        result = results[layout.place]
        order = layout.order if layout.source is None else layout.order_for(inputs)
        if not lies_in_order(result, order) and result.dim() == len(order):
            results = [*results]
            results[layout.place] = arranged(result, order)
    return results


def with_eager_layouts(
    run: Callable[..., Sequence[Any]], inputs: Sequence[Any], results: Sequence[Any]
) -> Callable[..., Sequence[Any]]:
    """`inputs` and `results` are examples. A result that shares storage cannot be copied."""
    users = collections.Counter(map(storage_key, (*inputs, *results)))
    orders = {
        place: order
        for place, result in enumerate(results)
        if storage_key(result) and users[storage_key(result)] == 1 and (order := order_of(result))
    }
    if not orders:
        return run

    def run_and_arrange(*args: Any) -> Sequence[Any]:
        values = list(run(*args))
        for place, order in orders.items():
            values[place] = arranged(values[place], order)
        return values

    return run_and_arrange


def order_of(example: torch.Tensor) -> list[int] | None:
    """The axes, outermost first. None for a broadcast, which a copy would blow up."""
    strides = [s.node.hint if isinstance(s, torch.SymInt) else s for s in example.stride()]
    if 0 in strides:
        return None
    # A stride that depends on data has no hint, and lies outside those that have.
    return sorted(range(example.dim()), key=lambda axis: -(strides[axis] or float("inf")))


_PLAIN_ORDERS = frozenset(tuple(range(rank)) for rank in range(9))


def lies_in_order(tensor: torch.Tensor, order: Sequence[int]) -> bool:
    """Whether it has neither gaps nor repeats, and its axes lie so, outermost first."""
    if tuple(order) in _PLAIN_ORDERS:
        return tensor.is_contiguous()
    shape, strides, step = tensor.shape, tensor.stride(), 1
    for axis in reversed(order) if len(order) == len(shape) else ():
        if shape[axis] != 1 and strides[axis] != step:
            return not tensor.numel()
        step *= shape[axis]
    return True


def arranged(tensor: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    if lies_in_order(tensor, order):
        return tensor
    fresh = torch.empty_permuted(tensor.shape, [*order], dtype=tensor.dtype, device=tensor.device)
    return fresh.copy_(tensor)
