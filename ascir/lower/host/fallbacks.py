"""Guards each vendor call that may be outside its contract, and gives it a fallback in ATen."""

import inspect
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from ascir.dialects import host
from ascir.dialects.torch import build, collectives, vendor_call
from ascir.errors import AscirError
from ascir.ir import (
    CallOp,
    DType,
    FuncOp,
    ModuleOp,
    Refusal,
    SSAValue,
    Term,
    describe_location,
    effects,
    guards_in,
    leaves,
    main_function,
    require,
    required,
    terms_in,
)
from ascir.ir.call import is_default, literal_attribute
from ascir.ir.terms import Body, Placeholder
from ascir.lower.expand import ExpandNpu
from ascir.lower.host.stages import editable_functions
from ascir.rewrite import Pass, PassContext, Replace, call_like
from ascir.rewrite.cleanup import DCE
from ascir.rewrite.commit import module_of
from ascir.rewrite.edits import apply_edits
from ascir.rewrite.functions import add_private_function
from ascir.targets.catalog import Target

FALLBACK = "_fallback"
"""What follows the operator in the name of its fallback."""
_ATEN_ONLY = Target("aten", "npu", frozenset(DType), series="none")


class GuardCalls(Pass):
    """Put each vendor call that has conditions in a `host.guarded`, with a fallback in ATen."""

    name = "guard-calls"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        fallbacks: dict[Hashable, str] = {}
        functions = editable_functions(module, self)
        for function in functions if context.target.has_vendor_library else ():
            apply_edits(self._edits(function, fallbacks))

    def _edits(self, function: FuncOp, fallbacks: dict[Hashable, str]) -> Iterator[Replace]:
        for op in function.walk():
            if not vendor_call(op) or isinstance(op.parent_op(), host.GuardedOp):
                continue
            assert isinstance(op, CallOp)
            guards, group = guards_in(op.attributes), _group_of(op)
            written = tuple(op.tensors_named(op.schema.written))  # A write to a copy would be lost.
            if not guards and not written and group is None:
                continue
            used = tuple(result.index for result in op.results if result.first_use)
            key = (op.name, *op.properties.items(), op.operand_types, used, group)
            if key not in fallbacks:
                try:
                    fallback = fallback_of(op, used)
                except Refusal as refusal:
                    if not guards and group is None:
                        continue  # It is the model's own call, and runs as it is written.
                    place = describe_location(op)
                    raise AscirError(f"{place}: {op.name} cannot fall back: {refusal}") from None
                name = op.schema.operator + FALLBACK
                fallbacks[key] = add_private_function(fallback, name, function, _operand_names(op))
            yield _guarded(op, used, fallbacks[key], (guards, written, group))


def _group_of(op: CallOp) -> Any:
    return literal_attribute(op.attributes, collectives.GROUP_ATTRIBUTE)


def _operand_names(op: CallOp) -> list[str]:
    return [
        name for name, x in op.arguments().items() for y in leaves(x) if isinstance(y, SSAValue)
    ]


def _guarded(
    op: CallOp, used: Sequence[int], fallback: str, conditions: Sequence[object]
) -> Replace:
    call = call_like(op)
    results = tuple(call.results[place] for place in used)
    body = Body((), [call, host.YieldOp.plan(results)])
    types = [result.type for result in results]
    guarded = host.GuardedOp.plan(op.operands[:], fallback, *conditions, gives=types, body=body)
    given = dict(zip(used, guarded.results, strict=True))
    return Replace(op, guarded, [given.get(result.index) for result in op.results])


def fallback_of(op: CallOp, places: Sequence[int]) -> FuncOp:
    """Return a function of the call's operands that gives the results at these places."""
    vendor = required(vendor_call(op), "it is no operator that ascir knows")
    means = required(vendor.means, "it has no equivalent in ATen")
    arguments = op.arguments(lambda operand: Placeholder(operand.type))
    if (group := _group_of(op)) is not None:
        arguments["hcom"] = group
    names = {*inspect.signature(means).parameters, *vendor.means_options}
    for name, default in op.schema.defaults.items():
        require(name in names or is_default(arguments[name], default), f"'{name}' is set")
    terms = means(**{name: value for name, value in arguments.items() if name in names})
    require(all(place < len(terms) for place in places), "an undefined result is used")
    results = [build.contiguous(terms[place]) for place in places]  # As the vendor's results are.
    return in_aten(terms_in(arguments.values()), results, () if effects.is_pure(op) else terms)


def in_aten(
    parameters: Sequence[Term], results: Sequence[Term], kept: Sequence[Term] = ()
) -> FuncOp:
    """Return a function of ATen calls that gives the results, and makes the calls in `kept`."""
    module = module_of(parameters, results, kept)
    for step in (ExpandNpu(keep_kernels=False), DCE()):
        step.run(PassContext(_ATEN_ONLY), module)
    return main_function(module)
