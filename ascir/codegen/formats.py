"""Which operands of a torch_npu call might be in a private format that it would refuse."""

from xdsl.ir import OpResult, SSAValue

from ascir.dialects.kernel import LaunchOp
from ascir.dialects.torch import TorchOp, vendor_operator
from ascir.ir import effects


def operands_to_cast(op: TorchOp) -> list[SSAValue]:
    if (vendor := vendor_operator(op.schema.name)) is None or vendor.has_legacy_form:
        return []
    kept = (vendor.nz_weight, *op.schema.written)  # A write to a copy would be lost.
    operands = op.tensors_named([name for name in op.schema.defaults if name not in kept])
    return list(filter(_may_be_private, operands))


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
