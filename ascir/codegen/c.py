"""Prints a tiled kernel as C, with loops that the host compiler vectorises."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from importlib import resources

from ascir.codegen.kernel_printer import KernelPrinter, flat_table
from ascir.codegen.source import Lines, grouped
from ascir.dialects.kernel import FUNCTIONS, REDUCTIONS, spell
from ascir.dialects.kernel.launch import Kernel, Segment, Step, Table, wide_cone
from ascir.errors import AscirError
from ascir.ir import DType, sizes
from ascir.lower.schedule import work_axes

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
_RUN = 1024
_WORK_FOR_THREADS = 200_000
"""Elements times steps. Below this, waking a second thread costs more than it saves."""
_MOST_STRIDED_LOADS = 16
"""In a vectorised loop. With 64, gcc needs over 20 s for code that is no faster than scalar."""


def c_type(dtype: DType) -> str:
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
    return "\n\n".join([_PRELUDE, *parts]) + "\n"


def entry_point(name: str, parameters: Sequence[str], body: Sequence[str], work: str) -> str:
    """The body does `part` of `parts`, which go to threads if there is enough work."""
    arguments, text = [parameter.split()[-1] for parameter in parameters], Lines()
    head = f"static __attribute__((noinline)) int {name}_part("
    text.add_wrapped(head, [*parameters, "int64_t part", "int64_t parts"], ") {", trailing="")
    text.lines += [*body, "    return 0;", "}", ""]
    text.add_wrapped(f"int {name}(", [*parameters, "int64_t threads"], ") {", trailing="")
    text.depth = 1
    with text.block(f"if (threads == 1 || {work} < {_WORK_FOR_THREADS})"):
        text.add_wrapped(f"return {name}_part(", [*arguments, "0", "1"], ");", trailing="")
    text.add("int failed = 0;")
    text.add("#pragma omp parallel for num_threads(threads) reduction(|:failed)")
    with text.block("for (int64_t part = 0; part < threads; part++)"):
        parted = [*arguments, "part", "threads"]
        text.add_wrapped(f"failed |= {name}_part(", parted, ");", trailing="")
    text.add("return failed;")
    return f"{text}\n}}"


class CPrinter(KernelPrinter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        if any(segment.regroups for segment in kernel.segments):
            raise AscirError("a kernel that regroups its lanes was tiled for Ascend, not for a CPU")
        for _, neighbours in itertools.groupby(kernel.segments, _row_loop):
            self._rows(list(neighbours))
        self.work = self.size(sizes.total(map(_work_of, kernel.segments)))

    def definition(self, name: str) -> str:
        """The function. It takes the buffers, the scalars, then the number of threads.

        It returns 1 if an index was out of range.
        """
        inputs = len(self.kernel.inputs)
        parameters = [
            f"{'const ' * (number < inputs)}{c_type(dtype)} *restrict {buffer}"
            for number, (buffer, dtype) in enumerate(
                zip(self.buffers, self.kernel.dtypes, strict=True)
            )
        ]
        parameters += [f"int64_t {scalar}" for scalar in self.scalars.values()]
        tables = Lines(depth=1)
        for table, table_name in self.tables.items():
            tables.add_wrapped(f"static const int64_t {table_name}[] = {{", flat_table(table), "};")
        return entry_point(name, parameters, [*tables.lines, *self.lines.lines], self.work)

    def _loop(self, name: str, start: str, end: str) -> AbstractContextManager[None]:
        return self.lines.block(f"for (int64_t {name} = {start}; {name} < {end}; {name}++) {{", "}")

    def _tile_loop(
        self, name: str, start: str | None, extent: sizes.Size, tile: int
    ) -> AbstractContextManager[None]:
        if start is None:
            return self._loop(name, "0", self.size(extent))
        return self._loop(name, start, f"smaller({start} + {tile}, {self.size(extent)})")

    def _rows(self, segments: Sequence[Segment]) -> None:
        """Finishes a row before the next, since its segments touch memory that lies close."""
        lead = segments[0]
        if len(segments) > 1 and len(lead.rows) == 1:
            lead = lead._replace(tile=(1, lead.tile[1]))  # Threads then get even shares.
        axes = {name: extent for name, extent in work_axes(lead).items() if name != "entry"}
        items = grouped(self.size(sizes.product(axes.values())))
        with self._loop("item", f"{items} * part / parts", f"{items} * (part + 1) / parts"):
            coordinates = self.coordinates(lead, skipped=["entry"])
            known = {name: "0" for name in axes if "index" in name} | coordinates
            self.lines.add(*(f"const int64_t {name} = {code};" for name, code in known.items()))
            row, column = (name if name in coordinates else None for name in ("row", "column"))
            with self._tile_loop("r", row, lead.rows[-1], lead.tile[0]):
                for segment in segments:
                    entries = len(segment.table.entries)
                    with (
                        self._loop("entry", "0", str(entries))
                        if entries
                        else self.lines.block("{", "}")
                    ):
                        self._segment(segment, column)

    def _segment(self, segment: Segment, column: str | None) -> None:
        steps = segment.steps
        self._read(segment.table, "entry")
        for number, step in enumerate(steps):
            if step.function in REDUCTIONS:
                self._reduction(steps, number)
            elif step.width == 1 and step.function != "store":
                self._steps(steps, "v", [number])
            self._check_index(steps, number)
        for step in steps if segment.table.entries else ():
            # A table's short runs lie too far apart for the processor to see the next one coming.
            if step.function == "load" and step.width != 1 and step.access:
                ahead = " + ".join(self.address_terms(step.access, "(r + 1)", None)) or "0"
                self.lines.add(f"__builtin_prefetch({self.buffers[step.access.buffer]} + {ahead});")
        body = wide_cone(steps, *segment.stores)
        if sum(_is_strided_load(steps[number]) for number in body) <= _MOST_STRIDED_LOADS:
            self.lines.add("#pragma omp simd")
        with self._tile_loop("lane", column, segment.width, segment.tile[1]):
            self._steps(steps, "v", body)

    def _check_index(self, steps: Sequence[Step], number: int) -> None:
        ranges = {
            (lowest, limit): None
            for step in steps
            for index, (_, lowest, limit) in zip(step.indices, step.picks, strict=True)
            if index == number
        }
        for lowest, limit in ranges:
            low, high = self.size(lowest), self.size(limit)
            self.lines.add(f"if (v{number} < {low} || v{number} >= {high}) return 1;")

    def _picked(self, step: Step, indices: Sequence[str]) -> Iterator[str]:
        for index, (scale, lowest, limit) in zip(indices, step.picks, strict=True):
            wrapped = f"({index} + ({index} < 0 ? {self.size(limit)} : 0))"
            yield from self.scaled(
                f"(int64_t){index}" if lowest == 0 else f"(int64_t){wrapped}", scale
            )

    def _reduction(self, steps: Sequence[Step], number: int) -> None:
        step, name, lines = steps[number], f"v{number}", self.lines
        (row,), kind = step.operands, c_type(step.dtype)
        width = self.size(steps[row].width)
        reduction = REDUCTIONS[step.function]
        if reduction.openmp != "+":
            neutral = _constant(Step.of_constant(reduction.neutral, step.dtype))
            pragma = f"#pragma omp simd reduction({reduction.openmp}:{name})"
            lines.add(f"{kind} {name} = {neutral};", pragma)
            with self._loop("lane", "0", width):
                self._steps(steps, "v", wide_cone(steps, row))
                lines.add(f"{reduction.c_merge.format(name, f'v{row}')};")
            return
        # In float, the errors of a constant row would all have one sign. Runs do as much for f64.
        lines.add(f"double {name}_total = 0;")
        with lines.block(f"for (int64_t run = 0; run < {width}; run += {_RUN}) {{", "}"):
            lines.add("double sum = 0;", "#pragma omp simd reduction(+:sum)")
            end = f"smaller(run + {_RUN}, {width})"
            with self._loop("lane", "run", end):
                self._steps(steps, "v", wide_cone(steps, row))
                lines.add(f"{reduction.c_merge.format('sum', f'v{row}')};")
            lines.add(f"{name}_total += sum;")
        divisor = f" / {grouped(width)}" if reduction.averages else ""
        lines.add(f"const {kind} {name} = {name}_total{divisor};")

    def _read(self, table: Table, entry: str) -> None:
        for variable, name, index in self.read_table(table, entry):
            self.lines.add(f"const int64_t {variable} = {name}[{index}];")

    def _element(self, step: Step, *more: str) -> str:
        assert step.access is not None
        lane = "lane" if step.width != 1 or step.function == "store" else None
        address = " + ".join([*self.address_terms(step.access, "r", lane), *more]) or "0"
        return f"{self.buffers[step.access.buffer]}[{address}]"

    def _steps(self, steps: Sequence[Step], prefix: str, numbers: Iterable[int]) -> None:
        for number in numbers:
            step = steps[number]
            name, operands = f"{prefix}{number}", [f"{prefix}{n}" for n in step.operands]
            if step.function == "store":
                element = self._element(step, *self._picked(step, operands[1:]))
                self.lines.add(f"{element} = {operands[0]};")
            elif step.function == "accumulate":
                self.lines.add(f"{c_type(step.dtype)} {name} = {operands[0]};")
                with self._loop("term", "0", str(len(step.table.entries))):
                    self._read(step.table, "term")
                    self._steps(step.body, f"{name}_", range(len(step.body)))
                    self.lines.add(f"{name} += {name}_{len(step.body) - 1};")
            else:
                code = self._expression(step, operands, steps)
                self.lines.add(f"const {c_type(step.dtype)} {name} = {code};")

    def _expression(self, step: Step, operands: Sequence[str], steps: Sequence[Step]) -> str:
        if step.access is not None:  # A lookup's operand is its index.
            return self._element(step, *self._picked(step, operands))
        if step.symbolic:
            return f"float_of((uint32_t){self.float_bits(step.symbolic)})"
        if step.constant:
            return _constant(step)
        source = steps[step.operands[0]].dtype
        return spell(FUNCTIONS[step.function].c, source, step.dtype, operands)


def _is_strided_load(step: Step) -> bool:
    return step.function == "load" and bool(step.access and step.access.strides[-1] not in (0, 1))


def _row_loop(segment: Segment) -> Hashable:
    """Equal for segments that can share their loops over rows."""
    return segment.rows if work_axes(segment)["column"] == 1 else id(segment)


def _work_of(segment: Segment) -> sizes.Size:
    lanes = sizes.total(step.width for step in segment.steps)
    variables = segment.table.variables

    def for_entry(entry: Sequence[int]) -> sizes.Size:
        known = dict(zip(variables, entry, strict=True))
        return sizes.substitute(lanes, lambda name: known.get(name, sizes.symbol(name)))

    return sizes.product(
        (*segment.rows, sizes.total(map(for_entry, segment.table.entries or [()])))
    )
