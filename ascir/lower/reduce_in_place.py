"""An all-reduce of a temporary overwrites it, where torch's out-of-place form would first copy."""

from collections.abc import Iterator

from ascir.dialects.torch import collectives
from ascir.dialects.torch.ops import SCHEMA_ATTRIBUTE, overload_class
from ascir.ir import Call, CallOp, ModuleOp, OpResult, SSAValue, effects, layouts
from ascir.rewrite import Edit, EditPass, PassContext, Replace, current_graphs
from ascir.rewrite.graph import Graph


class ReduceInPlace(EditPass):
    """Let an all-reduce overwrite an operand that nothing else reads."""

    name = "reduce-in-place"

    def edits(self, context: PassContext, module: ModuleOp) -> Iterator[Edit]:
        kind = overload_class(f"{collectives.ALL_REDUCE}_")
        schema = {SCHEMA_ATTRIBUTE: collectives.SCHEMAS["all_reduce_"]}
        for graph in current_graphs(module, context.target):
            for op in graph.block.ops:
                is_reduction = isinstance(op, CallOp) and op.key == collectives.ALL_REDUCE
                if is_reduction and _is_spare(graph, op.operands[0]):
                    assert isinstance(op, CallOp)
                    yield Replace(
                        op, Call(kind, op.arguments(), op.result_types, attributes=schema)
                    )


def _is_spare(graph: Graph, ssa: SSAValue) -> bool:
    """Return whether the tensor is dense and new, and no other view of it is read."""
    while isinstance(ssa, OpResult) and ssa.has_one_use():
        value = graph.value(ssa)
        if value.is_constant or not layouts.is_contiguous(value):
            return False
        if not (sources := effects.sources_of(ssa)):
            return True
        if len(sources) > 1 or len(ssa.op.results) > 1:
            return False
        ssa = sources[0]
    return False
