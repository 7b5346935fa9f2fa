"""Which operands of a torch_npu call might be in a private format that it would refuse."""

from xdsl.ir import OpResult, SSAValue

from ascir.dialects.kernel import LaunchOp
from ascir.dialects.torch import TorchOp, vendor_operator
from ascir.hosts import LONGEST_AXIS
from ascir.ir import DType, effects, is_tensor, sizes, tensor_type


def operands_to_cast(op: TorchOp) -> list[SSAValue]:
    if (vendor := vendor_operator(op.schema.name)) is None or vendor.has_legacy_form:
        return []
    kept = (vendor.nz_weight, *op.schema.written)  # A write to a copy would be lost.
    operands = op.tensors_named([name for name in op.schema.defaults if name not in kept])
    return list(filter(_may_be_private, operands))


def weights_for_nz(op: TorchOp) -> list[SSAValue]:
    """Only for int8 has NZ been seen to pay on these chips."""
    if (vendor := vendor_operator(op.schema.name)) is None or vendor.nz_weight is None:
        return []
    x = next(iter(op.arguments().values()))
    is_int8 = is_tensor(x) and tensor_type(x).dtype is DType.i8
    weights = filter(is_tensor, op.tensors_named([vendor.nz_weight]) if is_int8 else [])
    # NZ stores the columns last, however the weight was stored.
    return [x for x in weights if sizes.typical(tensor_type(x).shape[-1]) <= LONGEST_AXIS]


def _may_be_private(value: SSAValue) -> bool:
    while isinstance(value, OpResult) and len(sources := effects.sources_of(value)) == 1:
        (value,) = sources
    op = value.owner
    if (
        isinstance(op, TorchOp)
        and op.SCHEMA is op.schema
        and (vendor := vendor_operator(op.schema.name))
    ):
        return vendor.has_legacy_form
    return not isinstance(op, LaunchOp)
