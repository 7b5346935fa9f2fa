"""Gives a graph's results the order of strides that eager gives them.

After a graph break, code that the compiler has not seen may `view` them.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import torch

from ascir.runtime.calling import Forward
from ascir.runtime.memory import storage_key


def with_eager_layouts(run: Forward, inputs: Sequence[Any], results: Sequence[Any]) -> Forward:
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


def arranged(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    strides, step = tensor.stride(), 1
    for axis in reversed(order):
        if (size := tensor.shape[axis]) != 1 and strides[axis] != step and tensor.numel():
            fresh = torch.empty_permuted(
                tensor.shape, order, dtype=tensor.dtype, device=tensor.device
            )
            return fresh.copy_(tensor)
        step *= size
    return tensor
