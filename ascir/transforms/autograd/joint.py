"""Reads a joint function: its two halves, their storages, and what the backward needs."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from ascir.analysis.storage import with_separate_arguments
from ascir.dialects.torch import BindOp
from ascir.dialects.torch.autograd import BoundaryOp
from ascir.dialects.torch.binding import bind_symbol
from ascir.errors import AscirError
from ascir.ir import FuncOp, Operation, SSAValue, arguments_of, describe_location, effects
from ascir.ir.function import bounds_of


def ancestors(values: Iterable[SSAValue], ops: Sequence[Operation]) -> list[Operation]:
    """Return those of `ops` that the values, a write or the binding of a size depend on."""
    needed, found = set(values), []
    for op in reversed(ops):
        is_effect = isinstance(op, BindOp) or effects.written_operands(op)
        if is_effect or not needed.isdisjoint(op.results):
            found.append(op)
            needed.update(op.operands)
    return found[::-1]


def boundaries_of(function: FuncOp) -> list[BoundaryOp]:
    return [op for op in function.body.block.ops if isinstance(op, BoundaryOp)]


class JointFunction:
    def __init__(self, function: FuncOp) -> None:
        self.function, (*ops, self.end) = function, function.body.block.ops
        self.boundary, *surplus = boundaries_of(function)
        if surplus:
            raise AscirError(f"{describe_location(surplus[0])}: a function has a second boundary")
        given, middle = self.boundary.arguments(), ops.index(self.boundary)
        self.roots, self.others, self.views = given["roots"], given["others"], given["views"]
        self.eager_bytes: int = given["eager_bytes"]
        self.forward = ops[:middle]
        self.backward = ancestors(self.end.operands, ops[middle + 1 :])

        arguments = arguments_of(function)
        self.inputs: list[SSAValue] = [x.ssa for x in arguments if not x.is_weight]
        self.weights: list[SSAValue] = [x.ssa for x in arguments if x.is_weight]
        self.input_symbols = set(bounds_of(function).ranges)
        self.bounds = bounds_of(function)
        """The bounds of the symbols that are defined at the boundary."""
        for op in self.forward:
            bind_symbol(op, self.bounds)

        self.storage = storage = with_separate_arguments(function)
        for group in given["shared"]:
            for value in group:
                storage.merge(group[0], value)
        self.written = {storage.of(x) for op in self.forward for x in storage.writers.get(op, ())}
        """The storages that the forward may write."""

        self.bases: dict[SSAValue, SSAValue] = {x: x for x in function.args}
        """The value that owns each value's memory. Under autograd, control flow gives new ones."""
        for op in self.forward:
            for result in op.results:
                sources = [] if op.regions else effects.sources_of(result)
                self.bases[result] = self.bases[sources[0]] if sources else result
        self.writable = {self.bases[x] for x in given["writable"]}

    @cached_property
    def needed(self) -> list[SSAValue]:
        """The arguments and the values of the forward that the backward reads."""
        read = {x for op in (*self.backward, self.end) for x in op.operands}
        made = (result for op in self.forward for result in op.results)
        return [x for x in (*self.function.args, *made) if x in read]
