"""Gives weights, at load, the form in which the calls read them."""

from collections.abc import Iterator

from ascir.dialects import host
from ascir.dialects.npu.matmul import PackedLinearOp
from ascir.errors import AscirError
from ascir.ir import (
    BlockArgument,
    CallOp,
    ObjectType,
    Operation,
    describe_location,
    sizes,
    tensor_type,
)
from ascir.lower.host.stages import HostPass, Stages
from ascir.rewrite import Edit, Replace
from ascir.targets.catalog import Target


class PrepareWeights(HostPass):
    """Pack the weights of packed matmuls at load, and join weights there without a copy."""

    name = "prepare-weights"

    def edits_of(self, stages: Stages, target: Target) -> Iterator[Edit]:
        for op in stages.function.body.block.ops:
            if isinstance(op, CallOp) and joins_weights(op):
                axis, kind = op.literal("dim"), op.result_types[0]
                yield Replace(op, host.ConcatenatedOp.plan(op.operands[:], axis, gives=kind))
        for op in stages.function.walk():
            if isinstance(op, PackedLinearOp):
                yield from _packed(op, stages, target)


def joins_weights(op: Operation) -> bool:
    """Return whether an operation that runs at load only lays whole weights end to end."""
    if not isinstance(op, CallOp) or op.key != "aten.cat":
        return False
    result = tensor_type(op.results[0])
    kinds = {(tensor_type(x).dtype, len(tensor_type(x).shape)) for x in op.operands}
    are_weights = all(isinstance(x, BlockArgument) for x in op.operands)
    is_distinct = len(set(op.operands)) == len(op.operands)
    return are_weights and is_distinct and kinds == {(result.dtype, len(result.shape))}


def _packed(op: PackedLinearOp, stages: Stages, target: Target) -> Iterator[Edit]:
    given = op.arguments()
    if not (target.has_packed_matmul and all(map(stages.is_constant, op.operands[1:]))):
        place = describe_location(op)
        raise AscirError(f"{place}: {op.name} needs constant weights, and a target that packs them")
    rows = sizes.product(tensor_type(given["x"]).shape[:-1])
    settings = given["activation"], rows if isinstance(rows, int) else None, given["packs"]
    packed, edits = stages.at_load(
        op, host.PackedLinearOp, given["weight"], given["bias"], *settings, gives=ObjectType()
    )
    yield from edits
    yield Replace(op, host.ApplyOp.plan(packed, given["x"], gives=op.result_types[0]))
