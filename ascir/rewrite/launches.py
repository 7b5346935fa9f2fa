"""This module estimates the device launches of a program from its IR.

Views and allocations are free. On Ascend, `cat` and `stack` first copy each operand that is not
contiguous. An ATen operator that is itself several launches counts as one.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp

from ascir.dialects.npu.embedding import NumbersOnOp
from ascir.dialects.torch import Fact, HigherOrderOp, facts_of
from ascir.ir import Call, CallOp, Term, ancestor_calls, effects, is_tensor, layouts
from ascir.rewrite.graph import Node
from ascir.rewrite.reuse import current_graphs
from ascir.targets.catalog import Target
from ascir.targets.recurrences import IN_PYTORCH


def launches_of(node: Node) -> int:
    op = node._op
    if not isinstance(op, CallOp) or isinstance(op, HigherOrderOp):
        return 0
    if not any(map(is_tensor, op.results)):
        return int(bool(effects.written_operands(op)))
    if Fact.ALLOCATES in facts_of(op.schema.name) or isinstance(op, NumbersOnOp):
        return 0
    if node.key in IN_PYTORCH:
        return IN_PYTORCH[node.key](node._bound()).launches
    if node.key in ("aten.cat", "aten.stack") and node.target.copies_strided_operands:
        return 1 + sum(not layouts.is_contiguous(x) for x in node.operands if is_tensor(x))
    if not effects.may_alias(op) or effects.written_operands(op):
        return 1
    return _copies(node.key, node.operands[0], node.result)


def _copies(key: str, source: Term, result: Term) -> bool:
    """Return whether an operation that may give a view has to copy here."""
    if Fact.RESHAPES in facts_of(key):
        return layouts.view_strides(source.shape, source.strides, result.shape) is None
    return key == "aten.contiguous" and not layouts.same_strides(
        source.shape, source.strides, result.strides
    )


def planned_launches(terms: Sequence[Term]) -> list[Call]:
    """Return the terms' ancestor calls that would be launches."""
    return [
        call
        for call in ancestor_calls(terms)
        if call.written
        or (
            is_tensor(call.results[0])
            and not call.results[0].is_constant
            and (not call.aliased or _copies(call.key, call.operands[0], call.results[0]))
        )
    ]


def count_launches(module: ModuleOp, target: Target, *, with_constants: bool) -> int:
    """Count the launches of one call. Each region of control flow counts once."""
    return sum(
        launches_of(graph.node(op))
        for graph in current_graphs(module, target)
        for op in graph.block.ops
        if with_constants or not graph.runs_at_load(op)
    )
