"""What the Triton and C printers share: names, expressions, and the variables that loops carry."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from ascir.codegen.source import Lines, Names, identifier
from ascir.dialects.kernel import KernelFuncOp, KernelOp
from ascir.dialects.kernel.loops import ControlOp
from ascir.dialects.kernel.ops import ApplyOp, ConstantOp
from ascir.dialects.kernel.primitives import LANEWISE, Function, Spelling, spell
from ascir.dialects.kernel.types import INDEX, type_of
from ascir.errors import AscirError
from ascir.ir import DType, SSAValue

_ATOM = 3
_PRECEDENCE = {
    "add": 1,
    "sub": 1,
    "mul": 2,
    "floordiv": 2,
    "mod": 2,
    "minimum": _ATOM,
    "maximum": _ATOM,
}
"""How tightly an operator binds, where both languages agree. Any other needs parentheses."""


class KernelPrinter:
    """Prints a kernel of loops. A value has a variable, or is written out where it is used."""

    def __init__(self, kernel: KernelFuncOp, reserved: Iterable[str]) -> None:
        if kernel.segments:
            raise AscirError(f"@{kernel.symbol} still has segments; lower it before it is printed")
        self.kernel, self.names, self.lines = kernel, Names(reserved), Lines(depth=1)
        self._codes: dict[SSAValue, tuple[str, int]] = {}
        self._serial = 0
        self.parameters = [self.name(x) for x in kernel.body.args]

    def name(self, value: SSAValue) -> str:
        """Give the value a variable. It is in lower case and is no type, so no macro of C's."""
        self._serial += not value.name_hint
        hint = identifier(value.name_hint or f"v{self._serial}").lower()
        name = self.names.fresh(f"{hint}0" if hint.endswith("_t") else hint)
        self._codes[value] = name, _ATOM
        return name

    def code(self, operand: SSAValue | int, precedence: int = -1) -> str:
        """Return the operand, in parentheses unless it binds more tightly than `precedence`."""
        if isinstance(operand, int):
            return self.literal(operand)
        code, own = self._codes[operand]
        return code if own > precedence else f"({code})"

    def print_ops(self, ops: Iterable[Any]) -> None:
        for op in ops:
            if isinstance(op, ControlOp):
                self._control(op)
            elif isinstance(op, ConstantOp):
                self._constant(op)
            elif isinstance(op, ApplyOp):
                self._apply(op)
            else:
                self.print_op(op, op.arguments())

    def inline(self, op: KernelOp, code: str, precedence: int = _ATOM) -> None:
        self._codes[op.results[0]] = code, precedence

    def _constant(self, op: KernelOp) -> None:
        users = [use.operation for use in op.results[0].uses]
        if (number := self.number(op, users)) is not None:
            self.inline(op, number)
        elif all(isinstance(user, ControlOp) for user in users):
            self.inline(op, self.constant(op))
        else:
            self.define(op, self.constant(op))

    def _apply(self, op: KernelOp) -> None:
        function, operands = LANEWISE[op.function], list(op.arguments().values())
        own = _PRECEDENCE.get(op.function, 0)
        is_call = own == _ATOM and op.type == INDEX
        if is_call or op.function == "select":
            codes = list(map(self.code, operands))
        elif function.is_infix and own:
            codes = [self.code(operands[0], own - 1), self.code(operands[1], own)]
        else:
            codes = [self.code(x, _ATOM - 1) for x in operands]
        code = spell(self.spelling(function, op), type_of(operands[0]).dtype, op.dtype, codes)
        (result,) = op.results
        is_index = not op.type.shape and op.dtype in (DType.i64, DType.bool)
        is_short = function.is_infix or is_call
        if is_index and is_short and result.has_one_use() and not result.name_hint:
            self.inline(op, code, own)
        else:
            self.define(op, code)

    def _control(self, op: ControlOp) -> None:
        given, variables = op.arguments(), []
        for start, argument, result in zip(given["carry"], op.carried, op.results, strict=True):
            # A variable that nothing else reads goes on in the inner loop.
            is_variable = isinstance(start.owner, ControlOp) and start.owner.parent is op.parent
            outer = op.parent_op()
            is_variable |= isinstance(outer, ControlOp) and start in outer.carried
            if is_variable and start.has_one_use():
                self._codes[argument] = self._codes[start]
            else:
                self.declare(argument, self.code(start), is_constant=False)
            self._codes[result] = self._codes[argument]
            variables.append(self.code(argument))
        with self.control(op, given):
            self.print_ops(op.ops)
            pairs = zip(variables, op.yielded, strict=True)
            changed = {variable: value for variable, value in pairs if variable != self.code(value)}
            self.assign(list(changed), list(changed.values()))

    def define(self, op: KernelOp, code: str) -> None:
        self.declare(op.results[0], code, is_constant=True)

    def declare(self, value: SSAValue, code: str, is_constant: bool) -> None:
        raise NotImplementedError

    def assign(self, variables: Sequence[str], values: Sequence[SSAValue]) -> None:
        """Set the variables all at once."""
        raise NotImplementedError

    def control(self, op: ControlOp, given: dict[str, Any]) -> AbstractContextManager[None]:
        raise NotImplementedError

    def literal(self, number: int) -> str:
        raise NotImplementedError

    def number(self, op: KernelOp, users: Sequence[Any]) -> str | None:
        """Return the constant as a plain number, if all its users would read that rightly."""
        raise NotImplementedError

    def constant(self, op: KernelOp) -> str:
        raise NotImplementedError

    def spelling(self, function: Function, op: KernelOp) -> Spelling:
        raise NotImplementedError

    def print_op(self, op: KernelOp, given: dict[str, Any]) -> None:
        raise NotImplementedError
