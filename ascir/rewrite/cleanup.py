"""ascir has its own CSE and DCE, because its effects depend on arguments as well as traits."""

from collections.abc import Hashable

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ascir.dialects.kernel import LaunchOp
from ascir.ir import effects
from ascir.ir.operands import operands_of, operations_in
from ascir.rewrite.checks import has_observable_identity, may_take_storage
from ascir.rewrite.commit import erase_dead, redirect
from ascir.rewrite.context import PassContext
from ascir.rewrite.graph import Graph, blocks_of
from ascir.rewrite.passes import Pass
from ascir.rewrite.reuse import current_graphs


class DCE(Pass):
    """Erase pure operations whose results are unused."""

    name = "dce"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        for block, _ in blocks_of(module):
            erase_dead(operations_in(block))


class CSE(Pass):
    """Merge equal pure operations, unless a write or an aliased output would expose the change."""

    name = "cse"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        for graph in current_graphs(module, context.target):
            _merge_duplicates(graph)


def _merge_duplicates(graph: Graph) -> None:
    seen: dict[Hashable, Operation] = {}
    merged: dict[SSAValue, SSAValue] = {}
    duplicates = []
    for op in operations_in(graph.block):
        if isinstance(op, LaunchOp) or not effects.is_pure(op):
            continue
        operands = tuple(merged.get(operand, operand) for operand in operands_of(op))
        key = (op.name, operands, op.result_types, frozenset(op.properties.items()))
        first = seen.setdefault(key, op)
        if first is op:
            continue
        pairs = dict(zip(op.results, first.results, strict=True))
        if graph.is_overwritten_between(first, op) or not all(
            _may_merge(graph, duplicate, kept) for duplicate, kept in pairs.items()
        ):
            seen[key] = op
            continue
        for duplicate, kept in pairs.items():
            graph.storage.merge(kept, duplicate)
            merged[duplicate] = kept
        duplicates.append(op)
    redirect(graph, merged)
    graph.end_sweep()
    erase_dead(duplicates)


def _may_merge(graph: Graph, duplicate: SSAValue, kept: SSAValue) -> bool:
    # An in-place view operation changes one of two equal views, and a reshape may be a copy.
    is_delicate = graph.storage.of(duplicate).is_written or duplicate in graph.storage.pinned
    if is_delicate or has_observable_identity(graph, duplicate):
        return False
    return may_take_storage(graph, duplicate, kept)
