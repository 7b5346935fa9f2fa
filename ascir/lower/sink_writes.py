"""Moves each write of a cache down to the cache's first reader, for kernel fusion."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ascir.dialects.npu.caches import CacheWriteOp
from ascir.ir import effects
from ascir.rewrite import Pass, PassContext, current_graphs, launches_of
from ascir.rewrite.graph import Graph

_LOOK_AHEAD = 32


class SinkWrites(Pass):
    """Move a cache write below the work on the query, so that the two can share a launch."""

    name = "sink-writes"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        for graph in current_graphs(module, context.target):
            for write in [op for op in graph.block.ops if isinstance(op, CacheWriteOp)]:
                if launch := _last_launch_before_a_read(graph, write):
                    graph.block.detach_op(write)
                    graph.block.insert_op_after(write, launch)


def _last_launch_before_a_read(graph: Graph, write: Operation) -> Operation | None:
    caches, op = set(map(graph.storage.of, effects.written_operands(write))), write.next_op
    found = None
    for _ in range(_LOOK_AHEAD):
        if op is not None and not caches.isdisjoint(map(graph.storage.of, op.operands)):
            return found
        if op is None or not graph.is_plain(op):
            break
        found = op if launches_of(graph.node(op)) and not graph.runs_at_load(op) else found
        op = op.next_op
    return None
