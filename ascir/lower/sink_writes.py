"""This pass moves each write of a cache to where it can share a launch, for kernel fusion."""

import itertools
from collections.abc import Iterator

from ascir.dialects.npu.caches import CacheWriteOp
from ascir.ir import ModuleOp, Operation, effects
from ascir.lower.kernels.grouping import has_formula
from ascir.rewrite import Edit, EditPass, Move, PassContext, current_graphs, launches_of
from ascir.rewrite.graph import Graph

_LOOK_AHEAD = 32
_LOOK_BACK = 96


class SinkWrites(EditPass):
    """Move a cache write next to the work on the query, so that the two can share a launch."""

    name = "sink-writes"

    def edits(self, context: PassContext, module: ModuleOp) -> Iterator[Edit]:
        for graph in current_graphs(module, context.target):
            writes = [op for op in graph.block.ops if isinstance(op, CacheWriteOp)]
            ups, at = [_up(graph, op) for op in writes], graph.positions.__getitem__
            for op, up, next_up in itertools.zip_longest(writes, ups, ups[1:]):
                if (move := up or _down(graph, op)) is None:
                    continue
                # A write must not sink below the next one, or a reader that rises with that.
                if up or not next_up or at(move.before) <= at(next_up.before):
                    yield move


def _is_launched(graph: Graph, op: Operation) -> bool:
    return launches_of(graph.node(op)) > 0 and not graph.runs_at_load(op)


def _down(graph: Graph, write: Operation) -> Move | None:
    """Put the write after the last launch before the cache is read, or a prompt attends."""
    caches, op = set(map(graph.storage.of, effects.written_operands(write))), write.next_op
    found = None
    for _ in range(_LOOK_AHEAD):
        if op is None:
            break
        reads = not caches.isdisjoint(map(graph.storage.of, op.operands))
        if reads or "attention" in graph.node(op).key:
            return None if found is None else Move([write], found)
        if not graph.is_plain(op):
            break
        found = op.next_op if _is_launched(graph, op) else found
        op = op.next_op
    return None


def _up(graph: Graph, write: Operation) -> Move | None:
    """Put the write and the work on its rows above a library call that they do not depend on.

    That pays if other fusible work waits there, as the norm of a low-rank query does.
    """
    caches = set(map(graph.storage.of, effects.written_operands(write)))
    needed, cone = set(write.operands), [write]
    above, found = None, None
    for op in itertools.islice(_preceding(write), _LOOK_BACK):
        node, is_launched = graph.node(op), _is_launched(graph, op)
        is_view = effects.may_alias(op) and not (is_launched or op in graph.storage.undecided)
        reads = not is_view and not caches.isdisjoint(map(graph.storage.of, op.operands))
        if reads or not graph.is_plain(op):
            break
        is_work = is_launched and node.result.dtype.is_float  # Indices and masks are shared.
        if not needed.isdisjoint(op.results):
            if is_work and not has_formula(node):
                break
            needed.update(op.operands)
            cone.append(op)
        elif is_work and not has_formula(node):
            above = Move(cone[::-1], op)
        elif is_work:
            found = above
    return found


def _preceding(op: Operation) -> Iterator[Operation]:
    while (earlier := op.prev_op) is not None:
        yield (op := earlier)
