"""Cuts a joint function into a forward and a backward.

The forward returns the roots, the other results, the symbolic sizes and then the values that it
saves. The backward takes the tangents, the saved inputs, those sizes and values, and the weights.
"""

import itertools
from typing import Any

from ascir.dialects.torch.ops import ConstantOp, overload_class
from ascir.ir import (
    Call,
    FuncOp,
    IntType,
    ModuleOp,
    ObjectType,
    OpResult,
    SSAValue,
    functions_of,
    sizes,
)
from ascir.ir.function import RANGES, VALUE, argument_attributes
from ascir.ir.types import BoolType, FloatType
from ascir.rewrite import Pass, PassContext
from ascir.rewrite.extraction import FunctionBuilder, literals, replace_function
from ascir.transforms.autograd.joint import JointFunction, boundaries_of
from ascir.transforms.autograd.saving import SavingPlan

TANGENT = "torch.tangent"
"""On an argument of a backward: the number of the root whose tangent it is."""
SAVED = "torch.saved"
"""On an argument of a backward: its number among the saved values."""
SAVED_INPUT = "torch.saved_input"
"""On a saved value: the number of the forward's input that it is."""
COPIED_INPUT = "torch.copied_input"
"""On a saved value: the number of the forward's input that it is a copy of."""
SAVED_BYTES = "torch.saved_bytes"
"""On a forward: the bytes that it saves besides its inputs, at the hinted sizes."""
_LITERAL_TYPES = {bool: BoolType, int: IntType, sizes.Polynomial: IntType, float: FloatType}


class Partition(Pass):
    """Cut a joint function into a forward and a backward, and choose what the forward saves."""

    name = "partition"

    def run(self, context: PassContext, module: ModuleOp) -> None:
        for function in filter(boundaries_of, functions_of(module)):
            plan = SavingPlan(joint := JointFunction(function))
            values = (*joint.inputs, *(result for op in joint.forward for result in op.results))
            saved = [x for x in values if x in plan.saved]
            direct = {x for x in joint.inputs if not plan.is_copied(x)}
            returned = [x for x in saved if x not in direct]
            halves = _forward(joint, plan, returned), _backward(joint, plan, returned)
            replace_function(function, halves)


def constant(value: Any) -> Call:
    return Call(ConstantOp, {"value": value}, [_LITERAL_TYPES.get(type(value), ObjectType)()])


def _forward(joint: JointFunction, plan: SavingPlan, returned: list[SSAValue]) -> FuncOp:
    builder, function = FunctionBuilder(), joint.function
    for argument, attributes in argument_attributes(function).items():
        builder.take(argument, attributes)
    for op in joint.forward:
        builder.copy(op)

    def result(x: Any) -> SSAValue:
        is_literal = not isinstance(x, SSAValue)
        return builder.build(constant(x), joint.boundary) if is_literal else builder.values[x]

    def copy(x: SSAValue) -> SSAValue:
        clone = Call(overload_class("torch.aten.clone"), {"self": x}, [x.type])
        return builder.build(clone, x.op if isinstance(x, OpResult) else joint.boundary)

    symbols = map(sizes.symbol, joint.bounds.ranges)
    results = [result(x) for x in (*joint.roots, *joint.others, *symbols)]
    results += (copy(x) if plan.is_copied(x) else result(x) for x in returned)
    attributes = {**function.attributes, **literals({SAVED_BYTES: plan.bytes})}
    return builder.finish(f"{function.sym_name.data}_forward", results, attributes)


def _backward(joint: JointFunction, plan: SavingPlan, returned: list[SSAValue]) -> FuncOp:
    builder, described = FunctionBuilder(), argument_attributes(joint.function)
    inputs, numbers = {x: n for n, x in enumerate(joint.inputs)}, itertools.count()
    for number, tangent in enumerate(joint.boundary.results):
        builder.take(tangent, literals({TANGENT: number}), "tangent")
    for x, place in inputs.items():
        if x in plan.saved and not plan.is_copied(x):
            builder.take(
                x, {**described[x], **literals({SAVED: next(numbers), SAVED_INPUT: place})}
            )
    for name in joint.bounds.ranges:
        attributes = literals({SAVED: next(numbers), VALUE: sizes.symbol(name)})
        builder.add_argument(IntType(), "size", attributes)
    for x in returned:
        origin = {COPIED_INPUT: inputs[x]} if x in inputs else {}
        builder.take(x, literals({SAVED: next(numbers), **origin}))
    for weight in joint.weights:
        builder.take(weight, described[weight])

    for op in joint.forward:
        if op in plan.recomputed:
            builder.copy(op)
        for result in filter(plan.substitutes.__contains__, op.results):
            builder.values[result] = builder.build(plan.substitutes[result], op)
    for op in joint.backward:
        builder.copy(op)
    ranges = tuple((name, *limits) for name, limits in sorted(joint.bounds.ranges.items()))
    gradients = (builder.values[x] for x in joint.end.operands)
    name = f"{joint.function.sym_name.data}_backward"
    return builder.finish(name, gradients, literals({RANGES: ranges} if ranges else {}))
