"""Casts the operands of torch_npu calls into the formats that each takes, or is fastest with."""

from collections.abc import Iterator

from ascir.dialects import host
from ascir.dialects.torch import vendor_call
from ascir.dialects.torch.schemas import VendorOperator
from ascir.hosts import LONGEST_AXIS
from ascir.ir import (
    CallOp,
    DType,
    Operation,
    OpResult,
    SSAValue,
    Term,
    effects,
    sizes,
    tensor_type,
)
from ascir.lower.host.stages import HostPass, Stages
from ascir.rewrite import Edit, Replace, call_like
from ascir.targets.catalog import Target


class CastFormats(HostPass):
    """Cast operands out of private formats where a vendor call needs that, and weights to NZ."""

    name = "cast-formats"

    def edits_of(self, stages: Stages, target: Target) -> Iterator[Edit]:
        for op in stages.function.walk() if target.has_private_formats else ():
            if isinstance(op, CallOp) and (vendor := vendor_call(op)):
                yield from _with_casts(op, vendor, stages)


def _with_casts(op: CallOp, vendor: VendorOperator, stages: Stages) -> Iterator[Edit]:
    kinds: dict[SSAValue, type[host.HostOp]] = {}
    kinds |= dict.fromkeys(_maybe_private_operands(op, vendor), host.BaseFormatOp)
    kinds |= dict.fromkeys(filter(stages.is_constant, nz_weights(op)), host.FractalNzOp)
    casts: dict[object, Term] = {}
    for x, kind in kinds.items():
        if stages.is_constant(x):
            casts[x], edits = stages.at_load(op, kind, x, gives=x.type)
            yield from edits
        else:
            casts[x] = kind.plan(x, gives=x.type).result
    if casts:
        given = op.arguments(lambda x: casts.get(x, x))
        kept = {name: x for name, x in op.arguments().items() if name in op.schema.written}
        yield Replace(op, call_like(op, **given | kept))


def _maybe_private_operands(op: CallOp, vendor: VendorOperator) -> list[SSAValue]:
    if vendor.has_legacy_form:
        return []
    kept = (vendor.nz_weight, *op.schema.written)  # A write to a copy would be lost.
    operands = op.tensors_named([name for name in op.schema.defaults if name not in kept])
    return list(filter(_may_be_private, operands))


def nz_weights(op: Operation) -> list[SSAValue]:
    """Return the weights to cast to NZ, which on these chips has been seen to pay only for int8."""
    if not isinstance(op, CallOp) or not (vendor := vendor_call(op)) or vendor.nz_weight is None:
        return []
    inputs, weights = (
        op.tensors_named([x]) for x in (op.schema.parameters[0].name, vendor.nz_weight)
    )
    if any(tensor_type(x).dtype is not DType.i8 for x in (*inputs, *weights)):
        return []
    # NZ stores the columns last, however the weight was stored.
    return [x for x in weights if sizes.typical(tensor_type(x).shape[-1]) <= LONGEST_AXIS]


def _may_be_private(value: SSAValue) -> bool:
    while isinstance(value, OpResult) and not isinstance(value.op, host.BaseFormatOp):
        if len(sources := effects.sources_of(value)) != 1:
            break
        (value,) = sources
    if vendor := vendor_call(value.owner):
        return vendor.has_legacy_form
    return not isinstance(value.owner, host.EmptyOp | host.BaseFormatOp)
