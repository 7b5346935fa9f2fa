"""Pins the dtype of each result that could otherwise differ from one process to another."""

from collections.abc import Iterator

from ascir.dialects import host
from ascir.dialects.torch import TorchOp, vendor_operator
from ascir.ir import DType, ModuleOp, ObjectType, SSAValue, TensorType, tensor_type
from ascir.lower.host.stages import editable_functions
from ascir.rewrite import Edit, EditPass, PassContext, Replace, call_like


class PinDtypes(EditPass):
    """Pin each dtype that would follow torch's default dtype, or the release of torch_npu."""

    name = "pin-dtypes"

    def edits(self, context: PassContext, module: ModuleOp) -> Iterator[Edit]:
        for function in editable_functions(module, self):
            for op in function.walk():
                if isinstance(op, TorchOp):
                    yield from _pinned(op)


def _pinned(op: TorchOp) -> Iterator[Edit]:
    vendor, takes_default = vendor_operator(op.schema.name), _takes_default_dtype(op)
    if takes_default and "dtype" in op.schema.defaults:
        yield Replace(op, call_like(op, dtype=tensor_type(op.results[0]).dtype))
        return
    loose = vendor.changed_results if vendor else (0,) if takes_default else ()
    if places := [place for place in loose if _needs_a_cast(op.results[place])]:
        call = call_like(op)
        casts = (
            host.WithDtypeOp.plan(x, x.dtype, gives=x.type).result if x.index in places else x
            for x in call.results
        )
        yield Replace(op, call, list(casts))


def _needs_a_cast(result: SSAValue) -> bool:
    return any(not isinstance(use.operation, host.WithDtypeOp) for use in result.uses)


def _takes_default_dtype(op: TorchOp) -> bool:
    """Return whether the call makes floats out of no floats, with no dtype given."""
    returns = op.schema.returns
    if op.schema.is_foreign or "dtype" in op.properties or len(returns) != 1 or returns[0].is_list:
        return False
    has_floats = any(isinstance(kind, ObjectType) or _is_inexact(kind) for kind in op.operand_types)
    return not has_floats and _is_inexact(op.result_types[0])


def _is_inexact(kind: object) -> bool:
    return isinstance(kind, TensorType) and not (kind.dtype.is_integer or kind.dtype is DType.bool)
