"""Prints a kernel of loops as Triton."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from ascir.codegen.kernel_printer import KernelPrinter
from ascir.codegen.python_values import python_value
from ascir.codegen.source import Lines
from ascir.dialects.kernel import REDUCTIONS, KernelFuncOp, KernelOp, RegroupOp
from ascir.dialects.kernel.loops import ControlOp, IfOp
from ascir.dialects.kernel.primitives import LANEWISE, Function, Spelling, triton_type
from ascir.dialects.kernel.types import INDEX, type_of
from ascir.errors import AscirError
from ascir.ir import DType, Size, SSAValue, represent

_SIGNATURE_NAMES = {DType.f16: "fp16", DType.f32: "fp32", DType.f64: "fp64"}
_KEPT = ("[None, :]", "[:, None]")
"""The subscript that puts back each axis of a vector."""
_SPELLINGS = {
    "program": "tl.program_id(0).to(tl.int64)",
    "programs": "tl.num_programs(0).to(tl.int64)",
    "broadcast": "tl.broadcast_to({value}, {shape})",
    "transpose": "tl.trans({value})",
    "cumsum": "tl.cumsum({value}, {axis})",
    "gather": "tl.gather({value}, {indices}, 1)",
    "dot": 'tl.dot({a}, {b}, input_precision="ieee")',
    **{name: f"{x.triton}({{a}}, {{axis}}){{kept}}" for name, x in REDUCTIONS.items()},
}


def triton_definition(kernel: KernelFuncOp) -> str:
    """Return the function, after a comment by which it can be compiled without a call."""
    printer, head = _TritonPrinter(kernel), Lines()
    if (needed := kernel.literal("needed_bytes")) is not None:
        head.add(f"# needs {needed} bytes of transfers")
    dtypes = (buffer.type.dtype for buffer in kernel.buffers)
    types = [
        *(f"*{_SIGNATURE_NAMES.get(x, x.name)}" for x in dtypes),
        *["i32"] * len(kernel.scalars),
    ]
    head.add(f"# signature: {', '.join(types)}")
    scalars = list(map(printer.code, kernel.scalars))
    free = [f'"{x}"' for n, x in enumerate(scalars) if n not in kernel.literal("specialize")]
    head.add(f"@triton.jit(do_not_specialize=[{', '.join(free)}])" if free else "@triton.jit")
    head.add_wrapped(f"def {kernel.symbol}(", printer.parameters, "):")
    head.depth = 1
    for name, scalar in zip(scalars, kernel.scalars, strict=True):
        if scalar.type == INDEX:
            head.add(f"{name} = tl.cast({name}, tl.int64)")
        else:  # A float travels as its bits.
            bits = f"tl.full({list(scalar.type.shape)}, 0, tl.int32) + tl.cast({name}, tl.int32)"
            head.add(f"{name} = ({bits}).to(tl.float32, bitcast=True)")
    printer.print_ops(kernel.body.ops)
    for (axis, count), name in printer.ranges.items():
        head.add(f"{name} = tl.arange(0, {count}){_KEPT[1 - axis]}")
    return f"{head}\n{printer.lines}"


class _TritonPrinter(KernelPrinter):
    def __init__(self, kernel: KernelFuncOp) -> None:
        super().__init__(kernel, ("tl", "triton"))
        self.ranges: dict[tuple[int, Size], str] = {}
        """The variable that counts along each axis of each size."""

    def declare(self, value: SSAValue, code: str, is_constant: bool) -> None:
        self.lines.add(f"{self.name(value)} = {code}")

    def assign(self, variables: Sequence[str], values: Sequence[SSAValue]) -> None:
        if variables:
            self.lines.add(f"{', '.join(variables)} = {', '.join(map(self.code, values))}")
        elif self.lines.lines[-1].endswith(":"):
            self.lines.add("pass")

    def control(self, op: ControlOp, given: dict[str, Any]) -> AbstractContextManager[None]:
        if isinstance(op, IfOp):
            return self.lines.block(f"if {self.code(given['condition'])}:")
        bounds = [given["start"], given["stop"], *([] if given["step"] == 1 else [given["step"]])]
        codes = list(map(self.code, bounds))
        if all(isinstance(bound, int) for bound in bounds):  # The counter would have 32 bits.
            codes[0] = f"tl.full([], {bounds[0]}, tl.int64)"
        return self.lines.block(f"for {self.name(op.body.args[0])} in range({', '.join(codes)}):")

    def literal(self, number: int) -> str:
        return str(number) if abs(number) < 2**31 else f"tl.full([], {number}, tl.int64)"

    def number(self, op: KernelOp, users: Sequence[Any]) -> str | None:
        value = represent(op.literal("value"), op.dtype) or 0
        is_plain = op.dtype is DType.i32 or (op.dtype is DType.f32 and 1e-30 < abs(value) < 1e30)
        takes_a_number = all(
            user.function in LANEWISE
            and LANEWISE[user.function].is_infix
            and any(not _is_constant(x) and x.type.shape == user.type.shape for x in user.operands)
            for user in users
        )
        if not (is_plain and takes_a_number):
            return None
        return repr(float(f"{value:.9g}") if op.dtype.is_float else value)

    def constant(self, op: KernelOp) -> str:
        value, wide = represent(op.literal("value"), op.dtype), op.dtype.arithmetic
        shape = list(op.type.shape)
        if value == 0 and math.copysign(1, value) < 0:  # Triton takes -0.0 for 0.0.
            code = f"tl.full({shape}, {-(2**31)}, tl.int32).to(tl.float32, bitcast=True)"
            wide = DType.f32
        else:
            code = f"tl.full({shape}, {python_value(value, str)}, {triton_type(wide)})"
        return code if wide is op.dtype else f"{code}.to({triton_type(op.dtype)})"

    def spelling(self, function: Function, op: KernelOp) -> Spelling:
        if op.function == "cast" and not op.type.shape:  # The interpreter's counters have no `to`.
            return f"tl.cast({{0}}, {triton_type(op.dtype)})"
        return function.triton

    def _range(self, axis: int, count: Size) -> str:
        if (axis, count) not in self.ranges:
            self.ranges[axis, count] = self.names.fresh(f"{('rows', 'lanes')[axis]}{count}")
        return self.ranges[axis, count]

    def _pointer(self, op: KernelOp, given: dict[str, Any]) -> tuple[str, str]:
        """Return the address of each element, and the argument that masks them."""
        offset, shape = given["offset"], op.type.shape
        start = [self.code(given["buffer"]), *([] if offset == 0 else [self.code(offset, 1)])]
        terms = [
            self._range(axis, count) + ("" if stride == 1 else f" * {self.code(stride, 2)}")
            for axis, (count, stride) in enumerate(zip(shape, given["strides"], strict=True))
            if count != 1 or stride != 0
        ]
        bounds = [(axis, bound) for axis, bound in enumerate(given["bounds"]) if bound is not None]
        masks = [f"{self._range(axis, shape[axis])} < {self.code(bound)}" for axis, bound in bounds]
        mask = " & ".join(f"({x})" if len(masks) > 1 else x for x in masks)
        address = " + ".join([*start, *(terms or ([self._range(0, 1)] if shape else []))])
        return address, f", mask={mask}" if mask else ""

    def print_op(self, op: KernelOp, given: dict[str, Any]) -> None:
        if op.function == "load":
            self.define(op, "tl.load({}{})".format(*self._pointer(op, given)))
        elif op.function == "store":
            address, mask = self._pointer(op, given)
            self.lines.add(f"tl.store({address}, {self.code(given['value'])}{mask})")
        elif op.function == "arange":
            axis = int(op.type.shape[0] == 1)
            self.inline(op, self._range(axis, op.type.shape[axis]))
        elif isinstance(op, RegroupOp):
            self._regroup(op, given.get("start", 0))
        elif op.function in _SPELLINGS:
            fields = {name: self.code(value) for name, value in given.items()}
            fields |= {"shape": str(list(op.type.shape)), "kept": _KEPT[given.get("axis", 0)]}
            self.define(op, _SPELLINGS[op.function].format(**fields))
        else:
            raise AscirError(f"Triton has no {op.name}; the kernel is not lowered for this target")

    def _regroup(self, op: KernelOp, start: int) -> None:
        """Spell it by slices, since in Huawei's compiler a `tl.split` overflows the buffer."""
        rows, width = op.type.shape
        stride = 2 if op.function in ("alternate", "interleave") else 1
        source, first = self.code(op.operands[0]), type_of(op.operands[0]).shape[1]

        def window(start: Size, length: Size) -> str:
            return f"(0, {start}), ({rows}, {length}), (1, {stride})"

        if op.LITERAL:
            self.define(op, f"tl.extract_slice({source}, {window(start, width)})")
        elif op.function == "repeat":
            copies = f"tl.broadcast_to({source}[:, None, :], {[rows, width // first, first]})"
            self.define(op, f"tl.reshape({copies}, {[rows, width]})")
        else:
            self.define(op, f"tl.full({[rows, width]}, 0, {triton_type(op.dtype)})")
            name = self.code(op.results[0])
            for part, place in zip(op.operands, (0, first if stride == 1 else 1), strict=True):
                where = window(place, type_of(part).shape[1])
                self.lines.add(f"{name} = tl.insert_slice({name}, {self.code(part)}, {where})")


def _is_constant(value: SSAValue) -> bool:
    return isinstance(value.owner, KernelOp) and value.owner.function == "constant"
