"""Copies a kernel of loops through the builder, so that a pass can change it on the way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from typing_extensions import Self
from xdsl.ir import SSAValue

from ascir.dialects.kernel.builder import KernelBuilder, Value, Variable
from ascir.dialects.kernel.functions import KernelFuncOp
from ascir.dialects.kernel.loops import AllocOp, ControlOp, IfOp
from ascir.dialects.kernel.ops import KernelOp
from ascir.dialects.kernel.types import INDEX, KernelType


class KernelRewriter:
    """Builds a copy of a kernel of loops. A subclass overrides the steps that it changes."""

    def __init__(self, kernel: KernelFuncOp) -> None:
        self.kernel, self.k = kernel, KernelBuilder()
        self.values: dict[SSAValue, Value] = {x: self.argument(x) for x in kernel.body.args}
        """The value of the copy that stands for each one of the original."""

    def argument(self, old: SSAValue[Any]) -> Value:
        if old in self.kernel.buffers:
            return self.k.buffer(old.name_hint, old.type.dtype)
        return self.k.parameter(old.name_hint, old.type)

    def copy(self) -> Self:
        for op in self.kernel.body.ops:
            assert isinstance(op, KernelOp)
            self.visit(op)
        return self

    def finish(self) -> KernelFuncOp:
        properties = self.kernel.arguments()
        return self.k.finish(properties.pop("name").name, **properties)

    def visit(self, op: KernelOp) -> None:
        if isinstance(op, ControlOp):
            self._control(op)
        else:
            new = self.rewrite(op, op.arguments(self.values.__getitem__))
            self.values.update((x, new.named(x.name_hint)) for x in op.results)

    def rewrite(self, op: KernelOp, arguments: dict[str, Any]) -> Value:
        """Return what stands for the operation, given its arguments in the copy."""
        if isinstance(op, AllocOp):
            return self.k.array(arguments["count"], cast(KernelType, op.result_types[0]).dtype)
        shape, dtype = (op.type if op.results else INDEX).data
        return self.k.emit(op.function, shape, dtype, **arguments)

    def carry(self, start: SSAValue, name: str | None) -> Value:
        return self.k.variable(self.values[start], name)

    def carry_on(self, carried: Sequence[Value], yielded: Sequence[SSAValue]) -> None:
        for variable, value in zip(carried, yielded, strict=True):
            assert isinstance(variable, Variable)
            variable.set(self.values[value])

    def _control(self, op: ControlOp) -> None:
        given = op.arguments()
        starts = zip(given.pop("carry"), op.carried, strict=True)
        carried = [self.carry(start, argument.name_hint) for start, argument in starts]

        def bind(values: Sequence[SSAValue]) -> None:
            present = (x.get() if isinstance(x, Variable) else x for x in carried)
            self.values.update(zip(values, present, strict=True))

        def body() -> None:
            bind(op.carried)
            for inner in op.ops:
                self.visit(inner)
            self.carry_on(carried, op.yielded)

        if isinstance(op, IfOp):
            with self.k.when(self.values[given["condition"]]):
                body()
        else:
            bounds = [self.values.get(x, x) for x in map(given.pop, ("start", "stop", "step"))]
            for index in self.k.range(*bounds, name=op.body.args[0].name_hint, **given):
                self.values[op.body.args[0]] = index
                body()
        bind(op.results)
