"""Checks what Dynamo would guard, for a graph that is compiled with no frame.

The program itself checks shapes, dtypes and numbers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from ascir.errors import AscirError
from ascir.frontend.example_inputs import hint, on_meta
from ascir.frontend.modes import autocast_dtype
from ascir.runtime.calling import Forward
from ascir.runtime.output_layouts import lies_in_order, order_of


class GuardFailure(AscirError):
    """A call differs from the one that was traced. Nothing of it has run."""


def guarding(run: Forward, what: str, read: Callable[[], object]) -> Forward:
    """Refuse a call during which `read` returns anything else than it does now."""
    traced = read()

    def check_and_run(*inputs: Any) -> Sequence[Any]:
        if (now := read()) != traced:
            raise GuardFailure(f"{what} is {now!s:.60}, but was {traced!s:.60} in compiling")
        return run(*inputs)

    return check_and_run


def guarding_modes(run: Forward, device: str) -> Forward:
    run = guarding(run, "the default dtype", torch.get_default_dtype)
    return guarding(run, "autocast", lambda: autocast_dtype(device) or "off")


def guarding_layouts(run: Forward, graph: GraphModule, examples: Sequence[Any]) -> Forward:
    """Refuse other strides, since tracing has folded each `stride` and `contiguous` away."""
    names = [node.name for node in graph.graph.find_nodes(op="placeholder")]
    reads_offset = any("storage_offset" in str(node.target) for node in graph.graph.nodes)
    tests = {n: _layout_test(x, reads_offset) for n, x in enumerate(examples) if _is_strided(x)}

    def check_and_run(*inputs: Any) -> Sequence[Any]:
        for place, fits in tests.items():
            if _is_strided(x := inputs[place]) and not fits(x):
                raise GuardFailure(
                    f"input '{names[place]}' has strides {list(x.stride())} and offset "
                    f"{x.storage_offset()}; lay it out as the example was, or compile for it"
                )
        return run(*inputs)

    return check_and_run


def _is_strided(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.layout is torch.strided and not x.is_nested


def _layout_test(example: torch.Tensor, reads_offset: bool) -> Callable[[torch.Tensor], bool]:
    """Return a test for the example's order if it is dense, and else for its constant strides."""
    offset, order = hint(example.storage_offset()), order_of(example) or range(example.dim())
    rank, is_dense = example.dim(), lies_in_order(on_meta(example), order)
    constants = {axis: n for axis, n in enumerate(example.stride()) if isinstance(n, int)}

    def fits(x: torch.Tensor) -> bool:
        if x.dim() != rank:
            return True  # The program names that fault.
        if reads_offset and x.storage_offset() != offset:
            return False
        if is_dense:
            return lies_in_order(x, order)
        return all(x.stride(axis) == n or x.shape[axis] == 1 for axis, n in constants.items())

    return fits
