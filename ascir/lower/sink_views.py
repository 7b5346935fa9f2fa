"""This pass moves views down to their users, for kernel fusion."""

from collections.abc import Iterator

from ascir.ir import ModuleOp, Operation, effects
from ascir.rewrite import Edit, EditPass, Move, PassContext, current_graphs, launches_of


class SinkViews(EditPass):
    """Move each view down to its first use, so that it does not block kernel fusion."""

    name = "sink-views"

    def edits(self, context: PassContext, module: ModuleOp) -> Iterator[Edit]:
        for graph in current_graphs(module, context.target):
            *ops, end = graph.block.ops
            # A moved view takes its user's position, and so comes after the views that it needs.
            places = {op: (position, 0) for op, position in graph.positions.items()}
            destinations = dict[Operation, Operation]()
            for serial, op in enumerate(reversed(ops), 1):
                users = [use.operation for result in op.results for use in result.uses]
                if not users or not graph.is_plain(op) or not effects.may_alias(op):
                    continue
                first = min(users, key=places.__getitem__)
                first = destinations.get(first, first)
                if not graph.is_overwritten_between(op, first) and not launches_of(graph.node(op)):
                    places[op], destinations[op] = (places[first][0], -serial), first
            if (ordered := sorted(ops, key=places.__getitem__)) != ops:
                yield Move(ordered, end)
