"""Moves views down to their users, for kernel fusion."""

from xdsl.dialects.builtin import ModuleOp

from ascir.ir import effects
from ascir.rewrite import Pass, PassContext, current_graphs, launches_of


class SinkViews(Pass):
    """Move each view down to its first use, so that it does not block kernel fusion."""

    name = "sink-views"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        for graph in current_graphs(module, context.target):
            # A moved view takes its user's position, and so comes after the views that it needs.
            places = {op: (position, 0) for op, position in graph.positions.items()}
            for serial, op in enumerate(reversed(list(graph.block.ops)), 1):
                users = [use.operation for result in op.results for use in result.uses]
                if not users or not graph.is_plain(op) or not effects.may_alias(op):
                    continue
                first = min(users, key=places.__getitem__)
                if not graph.is_overwritten_between(op, first) and not launches_of(graph.node(op)):
                    places[op] = (places[first][0], -serial)
                    graph.last_write[op] = graph.last_write[first]
            ordered = sorted(places, key=places.__getitem__)
            if ordered != list(graph.block.ops):
                for op in ordered:
                    graph.block.detach_op(op)
                graph.block.add_ops(ordered)
