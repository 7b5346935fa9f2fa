"""A vendor call's equivalent in ATen, derived from the npu operations that it means."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from ascir.dialects.torch import VendorOperator, build, vendor_operator
from ascir.dialects.torch.collectives import GROUP_ATTRIBUTE
from ascir.dialects.torch.ops import ConstantOp
from ascir.errors import AscirError
from ascir.ir import (
    CallOp,
    DType,
    FuncOp,
    ObjectType,
    Refusal,
    describe_location,
    guards_in,
    main_function,
    require,
    required,
)
from ascir.ir.call import is_default, literal_attribute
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


def _meaning(vendor: VendorOperator, op: CallOp, arguments: Mapping[str, Any]) -> list[Term]:
    """Plan what replaces each result of the call or, if it has none, what it writes."""
    means = required(vendor.means, "it has no equivalent in ATen")
    names = {*inspect.signature(means).parameters, *vendor.means_options}
    for name, default in op.schema.defaults.items():
        require(name in names or is_default(arguments[name], default), f"'{name}' is set")
    terms = list(means(**{name: value for name, value in arguments.items() if name in names}))
    if not op.results:
        return terms
    require(not any(x.first_use for x in op.results[len(terms) :]), "an undefined result is used")
    terms = list(map(build.contiguous, terms))  # As the vendor's results are.
    unused = Call(ConstantOp, {"value": None}, [ObjectType()]).result
    # The first is kept in any case, since a collective must run even if nothing reads it.
    return [terms[n] if x.first_use or n == 0 else unused for n, x in enumerate(op.results)]


def fallback_of(op: CallOp) -> FuncOp | None:
    """Return the call as a function of its operands, which gives None for unused later results.

    Raise if the call has guards or a group, and no such function. Any other call that has none is
    the model's own, and runs as it is written.
    """
    if (vendor := vendor_operator(op.schema.name)) is None:
        return None
    arguments = op.arguments(lambda operand: Placeholder(operand.type))
    if (group := literal_attribute(op.attributes, GROUP_ATTRIBUTE)) is not None:
        arguments = {**arguments, "hcom": group}
    try:
        return in_aten(terms_in(arguments.values()), _meaning(vendor, op, arguments))
    except Refusal as refusal:
        if group is None and not guards_in(op.attributes):
            return None
        raise AscirError(
            f"{describe_location(op)}: {op.name} cannot fall back: {refusal}"
        ) from None
