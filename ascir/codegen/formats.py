"""Which operands of a torch_npu call might be in a private format that it would refuse."""

from __future__ import annotations

from xdsl.ir import OpResult, SSAValue

from ascir.dialects.kernel.ops import LaunchOp
from ascir.dialects.torch.ops import TorchOp, tensors_in
from ascir.ir import effects

# torch_npu runs these in their legacy form for such an operand, and the result may be private too.
_TAKE_ANY = frozenset(
    {"npu_add_layer_norm", "npu_add_rms_norm", "npu_fast_gelu", "npu_rms_norm", "npu_rotary_mul"}
)
# NZ is what these are fastest with.
_WEIGHTS = {"npu_grouped_matmul": "weight", "npu_mm_all_reduce_base": "x2"}


def operands_to_cast(op: TorchOp) -> list[SSAValue]:
    if (operator := op.schema.operator) in _TAKE_ANY:
        return []
    arguments = [value for name, value in op.arguments().items() if name != _WEIGHTS.get(operator)]
    return [x for x in tensors_in(arguments) if _may_be_private(x)]


def _may_be_private(value: SSAValue) -> bool:
    while isinstance(value, OpResult) and len(sources := effects.aliased_operands(value.op)) == 1:
        (value,) = sources
    op = value.owner
    if isinstance(op, TorchOp) and op.schema.namespace == "npu" and op.SCHEMA is op.schema:
        return op.schema.operator in _TAKE_ANY
    return not isinstance(op, LaunchOp)
