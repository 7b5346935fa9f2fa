"""This pass brings the projections of one input together, where a write lies between them.

They become one matmul only where the last of them stands, and a write cannot wait for that.
"""

from collections.abc import Iterator

from ascir.ir import ModuleOp, Operation
from ascir.rewrite import Edit, EditPass, Move, PassContext, Value, current_graphs
from ascir.rewrite.graph import Graph
from ascir.transforms.matmuls import MATMULS, QUANTIZED, matmul_of

_REACH = 200
"""The most operations that a projection moves across, which is less than a layer has."""


class HoistProjections(EditPass):
    """Move a projection above a cache write, to an earlier projection of the same input."""

    name = "hoist-projections"

    def edits(self, context: PassContext, module: ModuleOp) -> Iterator[Edit]:
        for graph in current_graphs(module, context.target):
            yield from _hoists(graph)


def _hoists(graph: Graph) -> Iterator[Move]:
    firsts: dict[Value, tuple[int, Operation]] = {}
    last_effect = -1
    for place, op in enumerate(graph.block.ops):
        node = graph.node(op)
        if not graph.is_plain(op):
            last_effect = place
        elif node.key in (*MATMULS, *QUANTIZED) and (matmul := matmul_of(node)):
            start, first = firsts.setdefault(matmul.x, (place, op))
            others = [x for x in node.operands if x is not matmul.x]
            is_ready = all(x.is_constant and x.position < graph.positions[first] for x in others)
            is_apart = place - _REACH <= start < last_effect
            if is_apart and is_ready and not graph.is_overwritten_between(first, op):
                yield Move([op], first)
