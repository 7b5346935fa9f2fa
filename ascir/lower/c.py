"""Prints a tiled kernel as C, with loops that the host compiler vectorises."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Sequence
from functools import cache
from importlib import resources

from ascir.dialects import sizes
from ascir.dialects.dtypes import DType
from ascir.lower.kernel_printer import KernelPrinter, flat_table
from ascir.lower.source import Lines, grouped
from ascir.lower.tiling import loops_over_lanes, widest, work_axes
from ascir.plans.kernels import Kernel, Segment, Step, Table

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^",
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip
_TYPES = {
    DType.bool: "uint8_t",
    DType.f16: "uint16_t",
    DType.bf16: "uint16_t",
    DType.f32: "float",
    DType.f64: "double",
}
_WORK_FOR_THREADS = 200_000
"""Elements times steps. Below this, waking a second thread costs more than it saves."""


def _type(dtype: DType) -> str:
    return _TYPES.get(dtype) or f"{dtype.torch_name}_t"


def _constant(step: Step) -> str:
    value, dtype = step.value, step.dtype
    if not dtype.is_float:
        return "INT64_MIN" if value == -(2**63) else str(int(value))
    if math.isfinite(value):
        code = repr(value) if dtype is DType.f64 else f"{value:#.9g}f"
    else:
        code = '__builtin_nanf("")' if math.isnan(value) else f"{'-' * (value < 0)}__builtin_inff()"
    return f"to_{dtype}({code})" if dtype.is_half else code


@cache
def _helpers() -> dict[str, str]:
    text = resources.files(__package__).joinpath("c_helpers.h").read_text()
    blocks = text.split("\n\n")[1:]
    return {re.findall(r"inline \w+ (\w+)\(", block)[0]: block.strip() for block in blocks}


def translation_unit(definitions: Sequence[str]) -> str:
    """The kernels, after the helpers that they call."""
    parts = list(definitions)
    for name, helper in reversed(_helpers().items()):
        if any(f"{name}(" in part for part in parts):
            parts.insert(0, helper)
    return "\n\n".join(["#include <stdint.h>", *parts]) + "\n"


class CPrinter(KernelPrinter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        for segment in kernel.segments:
            self._segment(segment)
        self.work = self.size(sizes.total(map(_work_of, kernel.segments)))

    def definition(self, name: str) -> str:
        """The function. It takes the buffers, the scalars, then the number of threads."""
        inputs = len(self.kernel.inputs)
        parameters = [
            f"{'const ' * (number < inputs)}{_type(dtype)} *restrict {buffer}"
            for number, (buffer, dtype) in enumerate(
                zip(self.buffers, self.kernel.dtypes, strict=True)
            )
        ]
        parameters += [f"int64_t {scalar}" for scalar in self.scalars.values()]
        arguments = [*self.buffers, *self.scalars.values()]
        text = Lines()
        head = f"static __attribute__((noinline)) void {name}_part("
        text.add_wrapped(head, [*parameters, "int64_t part", "int64_t parts"], ") {", trailing="")
        text.depth = 1
        for table, table_name in self.tables.items():
            text.add_wrapped(f"static const int64_t {table_name}[] = {{", flat_table(table), "};")
        text.lines += [*self.lines.lines, "}", ""]
        text.depth = 0
        text.add_wrapped(f"void {name}(", [*parameters, "int64_t threads"], ") {", trailing="")
        text.depth = 1
        with text.block(f"if (threads == 1 || {self.work} < {_WORK_FOR_THREADS}) {{", "}"):
            text.add_wrapped(f"{name}_part(", [*arguments, "0", "1"], ");", trailing="")
            text.add("return;")
        text.add("#pragma omp parallel for num_threads(threads) schedule(static)")
        with text.block("for (int64_t part = 0; part < threads; part++)"):
            text.add_wrapped(f"{name}_part(", [*arguments, "part", "threads"], ");", trailing="")
        return f"{text}\n}}"

    def _segment(self, segment: Segment) -> None:
        lines, (rows, lanes) = self.lines, segment.tile
        # A row's entries stay together, since they read and write memory that lies close.
        axes = {name: extent for name, extent in work_axes(segment).items() if name != "entry"}
        items = grouped(self.size(sizes.product(axes.values())))
        with contextlib.ExitStack() as loops:

            def loop(name: str, start: str, end: str) -> None:
                head = f"for (int64_t {name} = {start}; {name} < {end}; {name}++) {{"
                loops.enter_context(lines.block(head, "}"))

            def tile_loop(name: str, start: str, extent: sizes.Size, tile: int) -> None:
                if start not in coordinates:
                    loop(name, "0", self.size(extent))
                else:
                    loop(name, start, f"smaller({start} + {tile}, {self.size(extent)})")

            loop("item", f"{items} * part / parts", f"{items} * (part + 1) / parts")
            coordinates = self.coordinates(segment, skipped=["entry"])
            lines.add(*(f"const int64_t {name} = {code};" for name, code in coordinates.items()))
            lines.add(*(f"const int64_t {n} = 0;" for n in axes if "index" in n and axes[n] == 1))
            tile_loop("r", "row", segment.rows[-1], rows)
            if segment.table.entries:
                loop("entry", "0", str(len(segment.table.entries)))
                self._read(segment.table, "entry")
            is_uniform = [s.width == 1 and s.function != "store" for s in segment.steps]
            self._steps(segment.steps, "v", is_uniform)
            lines.add("#pragma omp simd")
            tile_loop("lane", "" if loops_over_lanes(segment) else "column", segment.width, lanes)
            self._steps(segment.steps, "v", [not uniform for uniform in is_uniform])

    def _read(self, table: Table, entry: str) -> None:
        for variable, name, index in self.read_table(table, entry):
            self.lines.add(f"const int64_t {variable} = {name}[{index}];")

    def _element(self, step: Step) -> str:
        assert step.access is not None
        lane = "lane" if step.width != 1 or step.function == "store" else None
        address = " + ".join(self.address_terms(step.access, "r", lane)) or "0"
        return f"{self.buffers[step.access.buffer]}[{address}]"

    def _steps(self, steps: Sequence[Step], prefix: str, wanted: Sequence[bool]) -> None:
        for number, step in enumerate(steps):
            name, operands = f"{prefix}{number}", [f"{prefix}{n}" for n in step.operands]
            if not wanted[number]:
                continue
            if step.function == "store":
                self.lines.add(f"{self._element(step)} = {operands[0]};")
            elif step.function == "accumulate":
                self.lines.add(f"{_type(step.dtype)} {name} = {operands[0]};")
                head = f"for (int64_t term = 0; term < {len(step.table.entries)}; term++) {{"
                with self.lines.block(head, "}"):
                    self._read(step.table, "term")
                    self._steps(step.body, f"{name}_", [True] * len(step.body))
                    self.lines.add(f"{name} += {name}_{len(step.body) - 1};")
            else:
                source = steps[step.operands[0]].dtype if step.operands else step.dtype
                code = self._expression(step, operands, source)
                self.lines.add(f"const {_type(step.dtype)} {name} = {code};")

    def _expression(self, step: Step, operands: Sequence[str], source: DType) -> str:
        function, dtype = step.function, step.dtype
        if function in _OPERATORS:
            return f" {_OPERATORS[function]} ".join(operands)
        match function, operands:
            case "load", _:
                return self._element(step)
            case "constant", _:
                return _constant(step)
            case "select", [condition, a, b]:
                return f"{condition} ? {a} : {b}"
            case "maximum" | "minimum", [a, b]:
                is_nan = f" | ({b} != {b})" if dtype.is_float else ""
                return f"({a} {'<' if function == 'maximum' else '>'} {b}){is_nan} ? {b} : {a}"
            case "cast", [a]:
                wide = f"from_{source}({a})" if source.is_half else a
                if dtype is DType.bool:
                    return f"{wide} != 0"
                return f"to_{dtype}({wide})" if dtype.is_half else wide
            case "rsqrt", [a]:
                return f"1.0f / __builtin_sqrt{'f' * (dtype is DType.f32)}({a})"
            case "exp" | "erf", [a] if dtype is DType.f32:
                return f"vector_{function}({a})"
        name = "fabs" if function == "abs" else function
        return f"__builtin_{name}{'f' * (dtype is DType.f32)}({operands[0]})"


def _work_of(segment: Segment) -> sizes.Size:
    entries = len(segment.table.entries) or 1
    return sizes.product((*segment.rows, widest(segment), entries, len(segment.steps)))
