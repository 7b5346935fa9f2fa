"""Follows the tangents through a backward, and drops those of roots that the loss does not use."""

import collections
from collections.abc import Collection
from dataclasses import dataclass

from ascir.analysis.storage import StorageAnalysis, with_separate_arguments
from ascir.dialects.torch.ops import overload_class
from ascir.errors import AscirError
from ascir.ir import (
    Call,
    CallOp,
    Device,
    FuncOp,
    ModuleOp,
    Operation,
    SSAValue,
    TensorType,
    describe_location,
    effects,
    functions_of,
)
from ascir.ir.call import literal_attribute
from ascir.ir.function import argument_attributes
from ascir.ir.types import NUMBER_TYPES
from ascir.rewrite import Pass, PassContext, option
from ascir.rewrite.extraction import FunctionBuilder, replace_function
from ascir.transforms.autograd.joint import ancestors
from ascir.transforms.autograd.partition import SAVED, TANGENT, constant


def numbered_by(function: FuncOp, attribute: str) -> dict[SSAValue, int]:
    """Return the arguments that have the attribute, each with its value."""
    described = argument_attributes(function).items()
    return {x: literal_attribute(given, attribute) for x, given in described if attribute in given}


def readers_of(backward: FuncOp) -> list[set[int]]:
    """Return, for each saved value, the roots whose part of the backward reads it."""
    tangents, (*ops, _) = numbered_by(backward, TANGENT), backward.body.block.ops
    roots = collections.defaultdict[SSAValue, set[int]](set, {x: {n} for x, n in tangents.items()})
    reaching: dict[Operation, set[int]] = {}
    for op in ops:
        reaching[op] = set().union(*(roots[x] for x in op.operands))
        for x in (*op.results, *effects.written_operands(op)):
            roots[x] |= reaching[op]
    # What no tangent reaches runs for the sake of its users.
    readers = collections.defaultdict[SSAValue, set[int]](set)
    for op in reversed(ops):
        own = reaching[op] or set().union(*(roots[x] or readers[x] for x in op.results))
        for x in op.operands:
            readers[x] |= own
    every = set(tangents.values())
    return [every if _is_number(x) else readers[x] for x in numbered_by(backward, SAVED)]


@dataclass(frozen=True)
class DropTangents(Pass):
    """Simplify a backward for tangents that are zero, and drop the arguments that it ignores."""

    name = "drop-tangents"
    roots: tuple[int, ...] = option((), "the numbers of the roots whose tangents are zero")
    gradients: tuple[int, ...] = option((), "the numbers of the results that become `none`")

    def run(self, context: PassContext, module: ModuleOp) -> None:
        for function in functions_of(module):
            if numbered_by(function, TANGENT):
                replace_function(function, [self._simplified(function)])

    def _simplified(self, backward: FuncOp) -> FuncOp:
        (*ops, end), storage = backward.body.block.ops, with_separate_arguments(backward)
        zeros = _zeros_in(backward, self.roots, storage)
        dropped = set(self.gradients)
        gradients = [None if n in dropped or x in zeros else x for n, x in enumerate(end.operands)]
        live = ancestors(
            filter(None, gradients), [op for op in ops if zeros.isdisjoint(op.results)]
        )
        read = {*gradients, *(x for op in live for x in op.operands)}

        builder = FunctionBuilder()
        for x, attributes in argument_attributes(backward).items():
            if x not in zeros and (x in read or _is_number(x) or SAVED not in attributes):
                builder.take(x, attributes)
        for op in live:
            if addend := _other_addend(op, zeros, storage):
                builder.values[op.results[0]] = builder.values[addend]
                continue
            for x in filter(zeros.__contains__, op.operands):
                builder.values[x] = builder.build(_zeros_like(x, op), op)
            builder.copy(op)
        results = [
            builder.values[x] if x else builder.build(constant(None), end) for x in gradients
        ]
        return builder.finish(backward.sym_name.data, results, backward.attributes)


def _is_number(value: SSAValue) -> bool:
    return isinstance(value.type, NUMBER_TYPES)


def _zeros_in(backward: FuncOp, roots: Collection[int], storage: StorageAnalysis) -> set[SSAValue]:
    """Return the values that are zero. A backward is linear in its tangents."""
    tangents = numbered_by(backward, TANGENT)
    linear, zeros = set(tangents), {x for x, root in tangents.items() if root in roots}
    for op in backward.body.block.ops:
        if (operands := linear.intersection(op.operands)) and not any(map(_is_number, op.results)):
            linear.update(op.results)
            is_written = op in storage.writers or any(storage.of(x).is_written for x in op.results)
            if operands <= zeros and not is_written:
                zeros.update(op.results)
    return zeros


def _other_addend(op: Operation, zeros: set[SSAValue], storage: StorageAnalysis) -> SSAValue | None:
    """Return what an add of zero gives, if its result may be that very tensor."""
    if not isinstance(op, CallOp) or op.key != "aten.add.Tensor" or "alpha" in op.properties:
        return None
    others, total = [x for x in op.operands if x not in zeros], op.results[0]
    if len(op.operands) != 2 or len(others) != 1 or others[0].type != total.type:
        return None
    return None if any(storage.of(x).is_written for x in (total, *others)) else others[0]


def _zeros_like(value: SSAValue, user: Operation) -> Call:
    if not isinstance(kind := value.type, TensorType):
        raise AscirError(f"{describe_location(user)}: {user.name} needs a zero that is not dense")
    arguments = {"size": kind.shape, "dtype": kind.dtype, "device": Device(kind.device)}
    return Call(overload_class("torch.aten.zeros"), arguments, [kind])
