"""Finds the dynamic sizes at which a program is not its model for a value of 0 or 1.

Export traces as if each were at least 2, and keeps no guard for what follows from that.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg

from ascir.frontend.model_code import ModelCode, nodes_of
from ascir.frontend.operators import bound_arguments
from ascir.frontend.size_tests import (
    Hazard,
    Shape,
    SizeTests,
    evaluated,
    expression_of,
    shape_of,
    symbols_in,
)
from ascir.frontend.traced import Traced
from ascir.frontend.values import model_line
from ascir.ir import leaves
from ascir.runtime.assumptions import LeastSize
from ascir.torch_internals.operators import OpOverload, schema_of

_NORMS: dict[Any, tuple[str, tuple[int, ...]]] = {
    torch.ops.aten.batch_norm.default: ("training", (1,)),
    torch.ops.aten.instance_norm.default: ("use_input_stats", (0, 1)),
}
"""For each norm, the flag that makes it take statistics, and the axes that those keep."""
_SIZE_READS = ("shape", "size", "numel", "nelement", "dim", "ndim", "ndimension")


def least_sizes(
    traced: Traced, code: ModelCode, layout_tests: Iterable[str]
) -> Iterator[LeastSize]:
    axes = {}
    for place, given in reversed(list(enumerate(traced.user_inputs))):
        for axis, size in enumerate(shape_of(given.example)):
            if len(symbols := symbols_in([size])) == 1:
                axes[symbols[0]] = place, axis, size
    if not axes:
        return
    hazards = [
        *SizeTests(traced, code).hazards(),
        *_in_views(traced, code),
        *_in_norms(traced),
    ]
    hazards += ((x, 1, f"{test} tests a layout") for test in layout_tests for x in axes)
    hazards += _in_reductions(traced, code.unread) if code.unread else ()
    for symbol, value, cause in sorted(hazards, key=lambda hazard: -hazard[1]):
        if symbol in axes and value >= getattr(traced.ranges.get(symbol), "lower", 0):
            place, axis, size = axes.pop(symbol)
            yield LeastSize(place, axis, evaluated([size], {symbol: value + 1})[0], cause)


@dataclass(frozen=True)
class _Tensor:
    shape: Shape


def _described(node: Node) -> Any:
    example = node.meta.get("val")
    return (
        _Tensor(shape_of(example)) if isinstance(example, torch.Tensor) else expression_of(example)
    )


def _in_views(traced: Traced, code: ModelCode) -> Iterator[Hazard]:
    """Find views such as `x[:2]` that raise at a small size, or differ from their type."""
    known: dict[Any, list[tuple[Any, int, bool]]] = {}
    for node in nodes_of(traced.graph_module):
        if getattr(node.target, "is_view", False) and not node.kwargs:
            args = map_arg(node.args, _described)
            if (key := (node.target, args)) not in known:
                known[key] = list(_faults_of_view(node, args))
            for symbol, value, raises in known[key]:
                # At size 1, what follows the view runs unfused on the shape that it really has.
                if raises or value == 0 or _may_be_read_later(node, code):
                    fault = "raises" if raises else "has another shape than export gave it"
                    yield symbol, value, f"{_describe(node)} {fault}"


def _faults_of_view(node: Node, args: Any) -> Iterator[tuple[Any, int, bool]]:
    """Yield each symbol and value at which the view is wrong, and whether it raises."""
    declared = list(map(shape_of, leaves(node.meta.get("val"))))
    sizes = [n for x in leaves(args) for n in (x.shape if isinstance(x, _Tensor) else [x])]
    symbols = symbols_in([*sizes, *leaves(declared)])

    def is_right(values: Mapping[Any, int]) -> bool | None:
        def concrete(x: Any) -> Any:
            if isinstance(x, _Tensor):
                return torch.empty(evaluated(x.shape, values), device="meta")
            return evaluated([x], values)[0] if hasattr(x, "free_symbols") else x

        try:
            results = leaves(node.target(*map_aggregate(args, concrete)))  # type: ignore[operator]
            return [x.shape for x in results] == [evaluated(x, values) for x in declared]
        except (RuntimeError, IndexError, ArithmeticError, TypeError):
            return None

    # A view that is wrong at 2 as well rests on some other assumption, which is checked.
    if not symbols or not is_right(twos := dict.fromkeys(symbols, 2)):
        return
    for value in (1, 0):
        if not (outcome := is_right(dict.fromkeys(symbols, value))):
            culprits = [x for x in symbols if not is_right(twos | {x: value})]
            yield from ((x, value, outcome is None) for x in culprits or symbols)


def _may_be_read_later(view: Node, code: ModelCode) -> bool:
    """Return whether export may have put the view's size, or one made from it, in the graph."""
    if code.unread or code.mentions(*_SIZE_READS) or code.calls("len"):
        return True
    later = {view}
    for node in view.graph.nodes:
        if not later.isdisjoint(node.all_input_nodes):
            later.add(node)
            is_operator = isinstance(node.target, OpOverload)
            parameters = schema_of(node.target).arguments if is_operator else ()
            if any(parameter.name in ("size", "shape") for parameter in parameters):
                return True
    return False


def _in_norms(traced: Traced) -> Iterator[Hazard]:
    """Find norms that may take the statistics of one value, which torch refuses in Python."""
    for node in nodes_of(traced.graph_module):
        flag, kept = _NORMS.get(node.target, (None, ()))
        if flag and (arguments := bound_arguments(node))[flag] is True:
            shape = shape_of(arguments["input"].meta.get("val"))
            pooled = [size for axis, size in enumerate(shape) if axis not in kept]
            symbols = symbols_in(pooled)
            if len(symbols) == 1 and max(evaluated(pooled, {symbols[0]: 1})) == 1:
                yield symbols[0], 1, f"{_describe(node)} raises for one value a channel"


def _in_reductions(traced: Traced, unread: str) -> Iterator[Hazard]:
    """Take each size that is reduced over as a hazard, for a model whose source is missing.

    `Dim(min=1)` says that the model never tests the size.
    """
    for node in nodes_of(traced.graph_module):
        results = [x for x in leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]
        is_write = isinstance(node.target, OpOverload) and schema_of(node.target).is_mutable
        if results and not (is_write or getattr(node.target, "is_view", False)):
            given = (shape_of(operand.meta.get("val")) for operand in node.all_input_nodes)
            kept = symbols_in(leaves(list(map(shape_of, results))))
            for symbol in symbols_in(leaves(list(given))):
                if symbol not in kept and getattr(traced.ranges.get(symbol), "lower", 1) == 0:
                    cause = (
                        f"{_describe(node)} reduces over it, and the source of {unread} is not "
                        "here to show that it never tests the size; Dim(min=1) says so"
                    )
                    yield symbol, 1, cause


def _describe(node: Node) -> str:
    line = model_line(node.meta.get("stack_trace"))
    where = f" at {os.path.basename(line.filename.data)}:{line.line.data}" if line else ""
    return f"'{node.name}'{where}"
