"""Brings small operations on parameters together, so that one kernel can take many.

A training step casts or joins its weights anew, and casts their gradients, all through the graph.
"""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult

from ascir.lower.grouping import has_formula
from ascir.rewrite import Pass, PassContext, current_graphs, launches_of
from ascir.rewrite.costs import cost_of_node
from ascir.rewrite.graph import Graph


class ClusterLaunches(Pass):
    """Move small operations on inputs to the start, and those that only make results to the end."""

    name = "cluster-launches"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        support = context.target.kernels
        if support is None or not support.shares_launches:
            return
        for graph in current_graphs(module, context.target):
            *ops, end = graph.block.ops
            early, late = dict[object, None](), dict[object, None]({end: None})
            for op in ops:
                sources = (x.op for x in op.operands if isinstance(x, OpResult))
                if all(source in early for source in sources) and _may_move(op, graph):
                    early[op] = None
            for op in reversed(ops):
                users = (use.operation for result in op.results for use in result.uses)
                if all(user in late for user in users) and _may_move(op, graph):
                    late[op] = None
            ordered = sorted(ops, key=lambda op: 0 if op in early else 1 + (op in late))
            if ordered != ops:
                for op in ordered:
                    graph.block.detach_op(op)
                graph.block.insert_ops_before(ordered, end)


def _may_move(op: Operation, graph: Graph) -> bool:
    node = graph.node(op)
    if not (graph.is_plain(op) and has_formula(node)) or graph.has_bound_sizes:
        return False
    if any(graph.storage.of(x).is_written for x in (*op.operands, *op.results)):
        return False
    return not launches_of(node) or cost_of_node(node).device_us <= node.target.speeds.call_us
