"""Prints a kernel of loops over scalars as C."""

import math
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from importlib import resources
from typing import Any

from ascir.codegen.kernel_printer import KernelPrinter
from ascir.codegen.source import Lines
from ascir.dialects.kernel import REDUCTIONS, KernelFuncOp, KernelOp
from ascir.dialects.kernel.functions import is_written
from ascir.dialects.kernel.loops import ControlOp, IfOp
from ascir.dialects.kernel.primitives import Function, Spelling
from ascir.dialects.kernel.types import INDEX, TileType
from ascir.errors import AscirError
from ascir.ir import DType, SSAValue, represent

_TYPES = {
    DType.bool: "uint8_t",
    DType.f16: "uint16_t",
    DType.bf16: "uint16_t",
    DType.f32: "float",
    DType.f64: "double",
}
_PRELUDE = """#include <stdint.h>
#if defined(__AVX512F__) && !defined(__clang__)
#pragma GCC target("prefer-vector-width=512")
#endif"""
_KEYWORDS = """asm auto case char const default do double enum extern goto i386 inline linux long
    register restrict short signed sizeof static struct switch typedef typeof union unix unsigned
    void volatile"""
"""The words of GNU C that are not Python's too."""
_GRID = {"program": "part", "programs": "parts"}


def _c_type(value: SSAValue[Any]) -> str:
    dtype: DType = value.type.dtype
    return _TYPES.get(dtype) or f"{dtype.torch_name}_t"


@cache
def _helpers() -> dict[str, str]:
    text = resources.files(__package__).joinpath("c_helpers.h").read_text()
    blocks = text.split("\n\n")[1:]
    return {re.findall(r"inline \w+ (\w+)\(", block)[0]: block.strip() for block in blocks}


def translation_unit(kernels: Sequence[KernelFuncOp]) -> str:
    """Return the kernels, after the helpers that they call."""
    parts = list(map(_definition, kernels))
    for name, helper in reversed(_helpers().items()):
        if any(f"{name}(" in part for part in parts):
            parts.insert(0, helper)
    return "\n\n".join([_PRELUDE, *parts]) + "\n"


def _definition(kernel: KernelFuncOp) -> str:
    """Return a function of the buffers, the sizes and the number of threads.

    Each thread does `part` of `parts`. It returns 1 if an index was out of range.
    """
    printer, name, text = _CPrinter(kernel), kernel.symbol, Lines()
    arguments = printer.parameters
    parameters = [
        f"{'' if is_written(x) else 'const '}{_c_type(x)} *restrict {printer.code(x)}"
        for x in kernel.buffers
    ]
    parameters += (f"int64_t {printer.code(x)}" for x in kernel.scalars)
    for scalar in (x for x in kernel.scalars if x.type != INDEX):  # A float travels as its bits.
        printer.declare(scalar, f"float_of((uint32_t){printer.code(scalar)})", is_constant=True)
    printer.print_ops(kernel.body.ops)
    head = f"static __attribute__((noinline)) int {name}_part("
    text.add_wrapped(head, [*parameters, "int64_t part", "int64_t parts"], ") {", trailing="")
    text.lines += [*printer.lines.lines, "    return 0;", "}", ""]
    text.add_wrapped(f"int {name}(", [*parameters, "int64_t threads"], ") {", trailing="")
    text.depth = 1
    with text.block("if (threads == 1)"):
        text.add_wrapped(f"return {name}_part(", [*arguments, "0", "1"], ");", trailing="")
    text.add("int failed = 0;")
    text.add("#pragma omp parallel for num_threads(threads) reduction(|:failed)")
    with text.block("for (int64_t part = 0; part < threads; part++)"):
        parted = [*arguments, "part", "threads"]
        text.add_wrapped(f"failed |= {name}_part(", parted, ");", trailing="")
    text.add("return failed;")
    return f"{text}\n}}"


class _CPrinter(KernelPrinter):
    def __init__(self, kernel: KernelFuncOp) -> None:
        super().__init__(
            kernel, (*_KEYWORDS.split(), *_helpers(), *_GRID.values(), "threads", "failed")
        )

    def declare(self, value: SSAValue, code: str, is_constant: bool) -> None:
        if isinstance(value.type, TileType):
            raise AscirError("C has no tiles; the kernel is not lowered for this target")
        kind = f"const {_c_type(value)}" if is_constant else _c_type(value)
        self.lines.add(f"{kind} {self.name(value)} = {code};")

    def assign(self, variables: Sequence[str], values: Sequence[SSAValue]) -> None:
        codes = list(map(self.code, values))
        for number, value in enumerate(values):
            if not set(variables[:number]).isdisjoint(re.findall(r"\w+", codes[number])):
                codes[number], code = self.names.fresh("next"), codes[number]
                self.lines.add(f"const {_c_type(value)} {codes[number]} = {code};")
        self.lines.add(*(f"{x} = {code};" for x, code in zip(variables, codes, strict=True)))

    def control(self, op: ControlOp, given: dict[str, Any]) -> AbstractContextManager[None]:
        if isinstance(op, IfOp):
            return self.lines.block(f"if ({self.code(given['condition'])}) {{", "}")
        if given["simd"]:
            clauses = (
                f" reduction({REDUCTIONS[given['reduction']].openmp}:{self.code(x)})"
                for x in op.carried
            )
            self.lines.add(f"#pragma omp simd{''.join(clauses)}")
        start, stop = self.code(given["start"]), self.code(given["stop"], 0)
        name = self.name(op.body.args[0])
        step = "++" if given["step"] == 1 else f" += {self.code(given['step'])}"
        return self.lines.block(
            f"for (int64_t {name} = {start}; {name} < {stop}; {name}{step}) {{", "}"
        )

    def literal(self, number: int) -> str:
        return "INT64_MIN" if number == -(2**63) else str(number)

    def number(self, op: KernelOp, users: Sequence[Any]) -> str | None:
        return self.constant(op) if op.dtype is DType.f32 and not op.type.shape else None

    def constant(self, op: KernelOp) -> str:
        value, dtype = represent(op.literal("value"), op.dtype), op.dtype
        assert value is not None
        if not dtype.is_float:
            return self.literal(int(value))
        if math.isfinite(value):
            code = repr(value) if dtype is DType.f64 else f"{value:#.9g}f"
        elif math.isnan(value):
            code = '__builtin_nanf("")'
        else:
            code = "-__builtin_inff()" if value < 0 else "__builtin_inff()"
        return f"to_{dtype}({code})" if dtype.is_half else code

    def spelling(self, function: Function, op: KernelOp) -> Spelling:
        return function.c

    def print_op(self, op: KernelOp, given: dict[str, Any]) -> None:
        codes = {name: self.code(x) for name, x in given.items() if isinstance(x, SSAValue | int)}
        match op.function:
            case "program" | "programs":
                self.inline(op, _GRID[op.function])
            case "load":
                self.define(op, "{buffer}[{offset}]".format(**codes))
            case "store":
                self.lines.add("{buffer}[{offset}] = {value};".format(**codes))
            case "prefetch":
                self.lines.add("__builtin_prefetch(&{buffer}[{offset}]);".format(**codes))
            case "alloc":
                (array,) = op.results
                self.lines.add(f"{_c_type(array)} {self.name(array)}[{given['count']}];")
            case "checked":
                self.define(op, codes["index"])
                index, low, high = (
                    self.code(x, 0) for x in (op.results[0], given["lowest"], given["limit"])
                )
                self.lines.add(f"if ({index} < {low} || {index} >= {high}) return 1;")
            case _:
                raise AscirError(f"C has no {op.name}; the kernel is not lowered for this target")
