"""Gives a graph's results the order of strides that eager gives them.

Code that the compiler has not seen may `view` them.
"""

import collections
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ascir.runtime.memory import storage_key


class ResultLayout(NamedTuple):
    """The layout that eager gives a flat result of an exported program."""

    place: int
    order: tuple[int, ...]
    """The result's axes at export, outermost first."""
    source: int | None = None
    """The flat input whose layout it follows, if any."""
    source_order: tuple[int, ...] = ()
    axes: tuple[int | None, ...] = ()
    """The input's axis for each of the result's."""
    is_by_format: bool = False
    """Whether it follows the input only if that is channels-last, as a convolution does."""
    merged: tuple[tuple[int, ...], ...] = ()
    """The runs of the input's axes that a reshape merges. It copies unless they are adjacent."""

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
    """Wrap `run` to lay out its results like the examples, except those that share storage."""
    users = collections.Counter(map(storage_key, (*inputs, *results)))
    layouts = [
        (place, tuple(order), tuple(n if isinstance(n, int) else None for n in result.stride()))
        for place, result in enumerate(results)
        if storage_key(result) and users[storage_key(result)] == 1 and (order := order_of(result))
    ]

    def run_and_arrange(*args: Any) -> Sequence[Any]:
        made = list(run(*args))
        for place, order, strides in layouts:
            # A slice has gaps in eager too, and is not copied to close them.
            if not (lies_in_order(x := made[place], order) or _has_strides(x, strides)):
                made[place] = arranged(x, order)
        return made

    return run_and_arrange if layouts else run


def _has_strides(x: torch.Tensor, strides: Sequence[int | None]) -> bool:
    axes = zip(x.shape, x.stride(), strides, strict=True)
    return all(size == 1 or stride == wanted for size, stride, wanted in axes)


def order_of(example: torch.Tensor) -> list[int] | None:
    """Return the axes, outermost first, or None for a broadcast, which a copy would blow up."""
    strides = [s.node.hint if isinstance(s, torch.SymInt) else s for s in example.stride()]
    if 0 in strides:
        return None
    # A stride that depends on data has no hint, and lies outside those that have.
    return sorted(range(example.dim()), key=lambda axis: -(strides[axis] or float("inf")))


_PLAIN_ORDERS = frozenset(tuple(range(rank)) for rank in range(9))


def lies_in_order(tensor: torch.Tensor, order: Sequence[int]) -> bool:
    """Return whether the tensor is dense, with its axes in this order, outermost first."""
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
