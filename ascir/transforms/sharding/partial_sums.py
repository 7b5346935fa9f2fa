"""Decides how far each rank carries its partial sum before the all-reduce.

An all-reduce waits while the operations that follow are linear, if they lead to a smaller tensor
or to another partial sum. So routed and shared experts have one all-reduce between them.
"""

from collections.abc import Collection, Container

from ascir.analysis.views import base_of
from ascir.ir import CallOp, Operation, SSAValue, is_tensor
from ascir.rewrite import Value
from ascir.rewrite.costs import bytes_of
from ascir.rewrite.graph import Graph
from ascir.transforms.helpers import operand_of

_LINEAR_IN = {
    **dict.fromkeys(("reshape", "permute", "clone", "contiguous", "_to_copy", "neg"), ("self",)),
    **dict.fromkeys(("slice.Tensor", "select.int", "index_select", "index.Tensor"), ("self",)),
    **dict.fromkeys(("sum.dim_IntList", "mean.dim", "div.Tensor"), ("self",)),
    "mul.Tensor": ("self", "other"),
    "index_copy": ("source",),
}
"""The arguments of which one may be a partial sum, if all others are whole."""
SUMS = ("aten.add.Tensor", "aten.sub.Tensor")
READS_NO_ELEMENT = "torch.aten.empty_like"
_FEWEST_LEVELS = 127


def table_of(x: Value) -> Value | None:
    """Return the weight from which the tensor's rows are looked up, if they are."""
    lookup = x.made_by("aten.index.Tensor", "aten.index_select")
    is_steady = lookup and not any(y.is_observed for y in (x, *lookup.operands))
    return lookup.operands[0] if lookup and is_steady and lookup.operands[0].is_constant else None


def _takes_partials(graph: Graph, op: Operation, partials: Container[SSAValue]) -> bool:
    if not (isinstance(op, CallOp) and graph.is_plain(op) and len(op.results) == 1):
        return False
    given, result = op.arguments(), graph.value(op.results[0])
    own = [name for name, x in given.items() if is_tensor(x) and x in partials]
    if not result.dtype.is_float or result.is_pinned:
        return False
    if op.key in SUMS:
        # What is known at load can be zero on all ranks but one, at no cost.
        others = (graph.value(x) for x in op.operands if x not in partials)
        return len(op.operands) == 2 and all(x.is_constant or table_of(x) for x in others)
    if op.key == "aten.index_copy" and not graph.value(given["self"]).made_by("aten.empty_like"):
        return False
    if op.key == "aten.div.Tensor" and (is_tensor(given["other"]) or given["other"] == 0):
        return False  # Partial sums of both signs would give infinities that cancel.
    is_alone = len(own) == sum(x in partials for x in op.operands) == 1
    return is_alone and own[0] in _LINEAR_IN.get(op.key.removeprefix("aten."), ())


def _user(graph: Graph, ssa: SSAValue) -> Operation | None:
    """Return the only operation that reads the tensor's elements, if there is one."""
    users = [x.operation for x in ssa.uses if x.operation.name != READS_NO_ELEMENT]
    return users[0] if len(users) == 1 else None


def carried_partials(
    graph: Graph, starts: Collection[SSAValue], split: Container[Operation]
) -> set[SSAValue]:
    """Return the partial sums that go on unreduced, where `starts` are the first ones."""
    partials, linear = {x for x in starts if _user(graph, x)}, []
    for op in graph.block.ops:
        takes_one = (
            op not in split
            and op.name != READS_NO_ELEMENT
            and any(x in partials for x in op.operands)
        )
        if takes_one and _takes_partials(graph, op, partials):
            linear.append(op)
            partials.update(x for x in op.results if _user(graph, x))
    worthwhile = set[Operation]()
    for op in reversed(linear):
        given = sum(bytes_of(graph.value(x)) for x in op.operands if x in partials)
        is_smaller = bytes_of(graph.value(op.results[0])) < given
        if is_smaller or _user(graph, op.results[0]) in worthwhile:
            worthwhile.add(op)
    return {x for x in partials if _user(graph, x) in worthwhile}


def scales_a_rounding(largest: Value) -> bool:
    """Return whether this maximum of a row in half precision only scales its rounding to int8.

    A rank then scales its own part of the row, as vLLM does. That rounds no more coarsely, and
    changes the result about as much as the half precision does.
    """
    maximum = largest.made_by("aten.amax")
    row = maximum and operand_of(maximum.operands[0], "aten.abs")
    if not row or not base_of(row, "aten._to_copy", where=lambda x: x is row).dtype.is_half:
        return False
    step, *others = largest.users
    levels = step.arg("other") if step.key == "aten.div.Tensor" else None
    if others or not isinstance(levels, int | float) or levels < _FEWEST_LEVELS:
        return False
    while [user.key for user in step.result.users] == ["aten.clamp"]:
        step = step.result.users[0]
    users = {user.key: user for user in step.result.users}
    if len(step.result.users) != 2 or users.keys() != {"aten.div.Tensor", "aten.mul.Tensor"}:
        return False
    division, product = users["aten.div.Tensor"], users["aten.mul.Tensor"]
    rounded = base_of(
        product.operands[0], "aten._to_copy", "aten.clamp", where=lambda x: x.is_only_used_once
    )
    is_undone = operand_of(rounded, "aten.round") is division.result
    return is_undone and division.result.is_only_used_once and division.operands[0] is row
