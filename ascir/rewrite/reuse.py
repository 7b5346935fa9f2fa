"""The sweeps of one compilation share a graph, which is analysed again only after a change."""

import contextlib
import operator
from collections.abc import Iterator
from contextvars import ContextVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from ascir.dialects.torch import HigherOrderOp
from ascir.ir import Bounds
from ascir.ir.operands import operands_of, operations_in
from ascir.rewrite.graph import Graph, blocks_of
from ascir.targets.catalog import Target

_Kept = dict[Block, tuple[list[object], Bounds, Graph]]
_kept: ContextVar[_Kept | None] = ContextVar("kept graphs", default=None)


@contextlib.contextmanager
def reusing_graphs() -> Iterator[None]:
    """Share graphs for one compilation, during which no function's attributes change."""
    kept: _Kept = {}
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)
        for *_, graph in kept.values():
            graph.release()


def _state_of(block: Block) -> list[object]:
    """Return the operations and their operands, with those in control flow, whose writes count."""
    ops = operations_in(block)
    ops += [x for op in ops if isinstance(op, HigherOrderOp) for x in op.walk()]
    return [*ops, *map(operands_of, ops)]


def current_graph(block: Block, bounds: Bounds, target: Target) -> Graph:
    """Return a graph of the block that is as current as a new one."""
    if (kept := _kept.get()) is None:
        return Graph(block, bounds, target)
    state = _state_of(block)
    if block not in kept or kept[block][2].target != target:
        graph = Graph(block, bounds, target)
    else:
        old_state, old_bounds, graph = kept[block]
        graph.end_sweep()
        is_same = len(state) == len(old_state) and all(map(operator.is_, state, old_state))
        if bounds != old_bounds or not is_same:
            graph.analyse(bounds)
    kept[block] = (state, bounds, graph)
    return graph


def current_graphs(module: ModuleOp, target: Target) -> Iterator[Graph]:
    return (current_graph(block, bounds, target) for block, bounds in blocks_of(module))
