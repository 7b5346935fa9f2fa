"""This pass reorders a training step, so that fewer kernels take its small operations."""

import math
from collections.abc import Iterator

from ascir.ir import ModuleOp, Operation, OpResult
from ascir.lower.kernels.grouping import has_formula
from ascir.rewrite import Edit, EditPass, Move, Node, PassContext, current_graphs, launches_of
from ascir.rewrite.costs import cost_of_node
from ascir.rewrite.graph import Graph


class ClusterLaunches(EditPass):
    """Move casts and concatenations of weights and gradients together, so they share launches.

    Operations on inputs move earlier, and those that only make results move later. A training step
    has them all through its graph, where they would break chains of fusible operations.
    """

    name = "cluster-launches"

    def edits(self, context: PassContext, module: ModuleOp) -> Iterator[Edit]:
        if (support := context.target.kernels) is None:
            return
        for graph in current_graphs(module, context.target):
            *ops, end = graph.block.ops
            if graph.has_bound_sizes:
                continue
            places, early, late = dict(graph.positions), set[Operation](), {end}
            movable = {op for op in ops if _may_move(op, graph)}
            small = {op for op in movable if support.shares_launches and _is_small(graph.node(op))}
            for op in filter(small.__contains__, ops):
                if all(x.op in early for x in op.operands if isinstance(x, OpResult)):
                    early.add(op)
            next_call = places[end]
            for op in reversed(ops):
                users = [use.operation for result in op.results for use in result.uses]
                if op in movable and late.issuperset(users):
                    late.add(op)
                    latest = min((places[user] for user in users), default=next_call)
                    is_free = op in small or not launches_of(graph.node(op))
                    places[op] = min(latest, (places[end] if is_free else next_call) - 0.5)
                elif launches_of(node := graph.node(op)) and not has_formula(node):
                    next_call = places[op]
            ordered = sorted(ops, key=lambda op: -math.inf if op in early else places[op])
            if ordered != ops:
                yield Move(ordered, end)


def _may_move(op: Operation, graph: Graph) -> bool:
    is_written = any(graph.storage.of(x).is_written for x in (*op.operands, *op.results))
    return graph.is_plain(op) and has_formula(graph.node(op)) and not is_written


def _is_small(node: Node) -> bool:
    return cost_of_node(node).device_us <= node.target.speeds.call_us
