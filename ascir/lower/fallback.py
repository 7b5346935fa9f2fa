"""A vendor call's equivalent in ATen, derived from the npu operations that it means."""

from collections.abc import Sequence

from xdsl.dialects.func import FuncOp

from ascir.dialects.torch import vendor_operator
from ascir.dialects.torch.ops import ConstantOp
from ascir.ir import CallOp, DType, ObjectType, main_function
from ascir.ir.terms import Call, Placeholder, Term, terms_in
from ascir.lower.expand import ExpandNpu
from ascir.rewrite import PassContext
from ascir.rewrite.commit import module_of
from ascir.targets.catalog import Target

_ATEN_ONLY = Target("aten", "npu", frozenset(DType), series="none")


def in_aten(parameters: Sequence[Term], results: Sequence[Term]) -> FuncOp:
    module = module_of(parameters, results)
    ExpandNpu(keep_kernels=False).run(PassContext(_ATEN_ONLY), module)
    return main_function(module)


def fallback_of(op: CallOp) -> FuncOp | None:
    """A function of the call's operands. It gives None for a result that has no meaning."""
    if (vendor := vendor_operator(op.schema.name)) is None or vendor.means is None:
        return None
    arguments = op.arguments(lambda operand: Placeholder(operand.type))
    results = list(vendor.means(**arguments))
    if not op.results:
        return in_aten(terms_in(arguments.values()), results)
    results += (Call(ConstantOp, {"value": None}, [ObjectType()]).result for _ in op.results)
    return in_aten(terms_in(arguments.values()), results[: len(op.results)])
