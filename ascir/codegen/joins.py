"""The weights that a program concatenates at load. An artifact stores them end to end."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import BlockArgument, Operation

from ascir.ir import arguments_of, main_function, tensor_type
from ascir.rewrite import current_graphs
from ascir.rewrite.graph import Graph
from ascir.targets.catalog import Target


def joined_weights(op: Operation, graph: Graph) -> bool:
    if graph.node(op).key != "aten.cat" or not graph.runs_at_load(op):
        return False
    result = tensor_type(op.results[0])
    kinds = {(tensor_type(x).dtype, len(tensor_type(x).shape)) for x in op.operands}
    are_weights = all(isinstance(x, BlockArgument) for x in op.operands)
    is_distinct = len(set(op.operands)) == len(op.operands)
    return are_weights and is_distinct and kinds == {(result.dtype, len(result.shape))}


def joins_of(module: ModuleOp, target: Target) -> tuple[tuple[tuple[str, ...], int], ...]:
    graph = next(current_graphs(module, target))
    names: dict[object, str] = {
        argument.ssa: argument.name for argument in arguments_of(main_function(module))
    }
    joins = (op for op in graph.block.ops if joined_weights(op, graph))
    return tuple((tuple(names[x] for x in op.operands), graph.node(op).arg("dim")) for op in joins)
