"""Finds the matmuls that have a weight, from which tensor parallelism starts."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ascir.ir import CallOp, Operation, Refusal, SSAValue
from ascir.ir.function import Argument
from ascir.rewrite.graph import Graph
from ascir.transforms.sharding.links import Axis
from ascir.transforms.sharding.propagation import Programs
from ascir.transforms.sharding.rows import MATMULS

_LOOKUPS = ("aten.index.Tensor", "aten.index_select")
_Sources = Mapping[SSAValue, frozenset[Argument]]


class Projection(NamedTuple):
    rows: Axis
    """The axis of the weight that it sums over."""
    columns: Axis
    """The other axis of the weight's matrix."""
    weights: frozenset[str]
    plan: str | None
    """Which of the two axes the model's own plan splits."""
    is_head: bool
    """Whether no other projection follows it."""


def _made_from_weights(graph: Graph) -> _Sources:
    """Return the weights that each tensor is made from, if only experts' ids go into it besides."""
    sources: dict[SSAValue, frozenset[Argument]] = {
        x.ssa: frozenset([x]) for x in graph.arguments if graph.value(x.ssa).is_constant
    }
    for op in (op for op in graph.block.ops if isinstance(op, CallOp)):
        picks_experts = op.key in _LOOKUPS and graph.value(op.operands[0]).rank == 3
        operands = op.operands[:1] if picks_experts else op.operands
        if all(x in sources for x in operands):
            made_from = frozenset[Argument]().union(*(sources[x] for x in operands))
            sources |= dict.fromkeys(op.results, made_from)
    return sources


def _projection(
    programs: Programs, op: Operation, sources: _Sources, is_head: bool
) -> Projection | None:
    if getattr(op, "key", None) not in MATMULS or op.results[0] in sources:
        return None
    try:
        row = programs.row(op)
    except Refusal:
        return None
    linked = (link.target[0] for link in row.links if link.source[0] in row.summed)
    for slot, axis in (*row.summed, *linked):
        if own := sources.get(slot.ssa):
            columns = slot, slot.rank - (2 if axis == slot.rank - 1 else 1)
            names, plan = (
                frozenset(x.name for x in own),
                min(filter(None, (x.seed for x in own)), default=None),
            )
            return Projection((slot, axis), columns, names, plan, is_head)
    return None


def projections_of(programs: Programs, graph: Graph) -> Iterator[tuple[Operation, Projection]]:
    sources, feeding, found = _made_from_weights(graph), set[SSAValue](), {}
    for op in reversed(graph.block.ops):
        is_inner = not feeding.isdisjoint(op.results)
        if projection := _projection(programs, op, sources, not is_inner):
            found[op] = projection
        if is_inner or projection:
            feeding.update(op.operands)
    return reversed(found.items())
