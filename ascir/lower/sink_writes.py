"""This pass moves each write of a cache down to the cache's first reader, for kernel fusion."""

from collections.abc import Iterator

from ascir.dialects.npu.caches import CacheWriteOp
from ascir.ir import ModuleOp, Operation, effects
from ascir.rewrite import Edit, EditPass, Move, PassContext, current_graphs, launches_of
from ascir.rewrite.graph import Graph

_LOOK_AHEAD = 32


class SinkWrites(EditPass):
    """Move a cache write below the work on the query, so that the two can share a launch."""

    name = "sink-writes"

    def edits(self, context: PassContext, module: ModuleOp) -> Iterator[Edit]:
        for graph in current_graphs(module, context.target):
            for op in graph.block.ops:
                if isinstance(op, CacheWriteOp) and (place := _destination(graph, op)):
                    yield Move([op], place)


def _destination(graph: Graph, write: Operation) -> Operation | None:
    """Return the operation that follows the last launch before the cache is read."""
    caches, op = set(map(graph.storage.of, effects.written_operands(write))), write.next_op
    found = None
    for _ in range(_LOOK_AHEAD):
        if op is not None and not caches.isdisjoint(map(graph.storage.of, op.operands)):
            return found
        if op is None or not graph.is_plain(op):
            break
        found = op.next_op if launches_of(graph.node(op)) and not graph.runs_at_load(op) else found
        op = op.next_op
    return None
