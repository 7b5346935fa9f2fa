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
from ascir.frontend.size_tests import (
    Finding,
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

_AXES_BESIDE_STATISTICS: dict[Any, tuple[int, ...]] = {
    torch.ops.aten.batch_norm.default: (1,),
    torch.ops.aten.instance_norm.default: (0, 1),
}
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
    findings = [*SizeTests(traced, code).findings(), *_views(traced, code), *_norms(traced)]
    findings += ((x, 1, f"{test} tests a layout") for test in layout_tests for x in axes)
    findings += _reductions(traced, code.unread) if code.unread else ()
    for symbol, value, cause in sorted(findings, key=lambda finding: -finding[1]):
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


def _views(traced: Traced, code: ModelCode) -> Iterator[Finding]:
    """A view such as `x[:2]` may raise at a small size, or have another shape than its type."""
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
    """Whether export may have written the view's size, or one made from it, into the graph."""
    if code.unread or code.mentions(*_SIZE_READS) or code.calls("len"):
        return True
    later = {view}
    for node in view.graph.nodes:
        if not later.isdisjoint(node.all_input_nodes):
            later.add(node)
            parameters = getattr(getattr(node.target, "_schema", None), "arguments", ())
            if any(parameter.name in ("size", "shape") for parameter in parameters):
                return True
    return False


def _norms(traced: Traced) -> Iterator[Finding]:
    """torch refuses in Python to take the statistics of one value."""
    for node in nodes_of(traced.graph_module):
        kept = _AXES_BESIDE_STATISTICS.get(node.target)
        if kept and node.args[5] is True:
            shape = shape_of(node.all_input_nodes[0].meta.get("val"))
            pooled = [size for axis, size in enumerate(shape) if axis not in kept]
            if (
                len(symbols := symbols_in(pooled)) == 1
                and max(evaluated(pooled, {symbols[0]: 1})) == 1
            ):
                yield symbols[0], 1, f"{_describe(node)} raises for one value a channel"


def _reductions(traced: Traced, unread: str) -> Iterator[Finding]:
    """Without the source, a model that reduces over an axis is taken to mind how long it is.

    `Dim(min=1)` says that it does not.
    """
    for node in nodes_of(traced.graph_module):
        results = [x for x in leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]
        is_write = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
        if results and not (is_write or getattr(node.target, "is_view", False)):
            given = (shape_of(operand.meta.get("val")) for operand in node.all_input_nodes)
            kept = symbols_in(leaves(list(map(shape_of, results))))
            for symbol in symbols_in(leaves(list(given))):
                if symbol not in kept and getattr(traced.ranges.get(symbol), "lower", 1) == 0:
                    yield (
                        symbol,
                        1,
                        (
                            f"{_describe(node)} reduces over it, and the source of {unread} is not "
                            "here to show that it never tests the size; Dim(min=1) says so"
                        ),
                    )


def _describe(node: Node) -> str:
    line = model_line(node.meta.get("stack_trace"))
    where = f" at {os.path.basename(line.filename.data)}:{line.line.data}" if line else ""
    return f"'{node.name}'{where}"
