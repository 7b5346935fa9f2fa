"""Prints a tiled kernel as Triton.

It keeps to what the Ascend compiler vectorises. An address is a 64-bit scalar plus a multiple of
each `arange`, and a mask is upper bounds on those joined by `&`: any other mask is dropped, and
the masked-off memory is read.
"""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import Sequence

from ascir.dialects import sizes
from ascir.dialects.dtypes import DType
from ascir.dialects.sizes import Size
from ascir.lower.kernel_printer import KernelPrinter
from ascir.lower.source import Lines
from ascir.lower.tiling import loops_over_lanes, widest, work_axes
from ascir.plans.kernels import Access, Kernel, Segment, Step, Table

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^",
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip
_SIGNATURE_NAMES = {DType.bool: "i8", DType.f16: "fp16", DType.f32: "fp32", DType.f64: "fp64"}


def _type(dtype: DType) -> str:
    return "tl.int1" if dtype is DType.bool else f"tl.{dtype.torch_name}"


def _constant(step: Step) -> str:
    value, wide = step.value, step.dtype.arithmetic
    if value == 0 and math.copysign(1, value) < 0:
        # Triton takes -0.0 for 0.0.
        (bits,) = struct.unpack("<i", struct.pack("<f", value))
        code, wide = f"tl.full([1, 1], {bits}, tl.int32).to(tl.float32, bitcast=True)", DType.f32
    else:
        number = repr(value) if math.isfinite(value) else f'float("{value}")'
        code = f"tl.full([1, 1], {number}, {_type(wide)})"
    return code if wide is step.dtype else f"{code}.to({_type(step.dtype)})"


def _is_plain_number(step: Step) -> bool:
    """Whether a Python literal in its place would be read as the same fp32 number."""
    return (
        step.function == "constant" and step.dtype is DType.f32 and 1e-30 < abs(step.value) < 1e30
    )


def items_of(segment: Segment) -> Size:
    return sizes.product(work_axes(segment).values())


class TritonPrinter(KernelPrinter):
    DIVIDE = "//"

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.items = sizes.total(map(items_of, kernel.segments))
        self._coordinates: dict[str, str] = {}
        self._masks: list[str | None] = []
        remaining = sizes.typical(self.items)
        for number, segment in enumerate(kernel.segments):
            self._segment(segment, shift=remaining if number else 0)
            remaining -= sizes.typical(items_of(segment))

    @property
    def signature(self) -> str:
        """A comment with the arguments' types, by which a kernel can be compiled without a call."""
        pointers = [f"*{_SIGNATURE_NAMES.get(dtype, dtype.name)}" for dtype in self.kernel.dtypes]
        types = [*pointers, *["*i64"] * len(self.tables), *["i32"] * len(self.scalars)]
        return f"# signature: {', '.join(types)}\n"

    def definition(self, name: str) -> str:
        """The function, for `@triton.jit`. It takes the buffers, the tables, then the scalars."""
        head = Lines()
        scalars = list(self.scalars.values())
        # One binary serves every batch size. A pitch is worth specialising: it shows alignment.
        pitches = sizes.symbols_of(*(s for strides in self.kernel.strides for s in strides))
        free = [f'"{text}"' for atom, text in self.scalars.items() if atom not in pitches]
        head.add(f"@triton.jit(do_not_specialize=[{', '.join(free)}])" if free else "@triton.jit")
        head.add_wrapped(f"def {name}(", [*self.buffers, *self.tables.values(), *scalars], "):")
        head.add("    program = tl.program_id(0).to(tl.int64)")
        head.add("    programs = tl.num_programs(0).to(tl.int64)")
        head.add(*(f"    {scalar} = tl.cast({scalar}, tl.int64)" for scalar in scalars))
        return f"{head}\n{self.lines}"

    def _segment(self, segment: Segment, shift: int) -> None:
        lines, (rows, lanes) = self.lines, segment.tile
        # Each segment starts on the core after the one where the last ended.
        first = f"(program + {shift}) % programs" if shift else "program"
        with contextlib.ExitStack() as loops:
            items = self.size(items_of(segment))
            loops.enter_context(lines.block(f"for item in range({first}, {items}, programs):"))
            self._coordinates = self.coordinates(segment)
            lines.add(*(f"{name} = {code}" for name, code in self._coordinates.items()))
            self._read(segment.table, "entry" if "entry" in self._coordinates else "0")
            lines.add(f"rows = tl.arange(0, {rows})[:, None]")
            lines.add(f"lanes = tl.arange(0, {lanes})[None, :]")
            self._masks = [self._mask("row", "rows", segment.rows[-1], rows)]
            if loops_over_lanes(segment) and sizes.typical(widest(segment)) > lanes:
                width = self.size(segment.width)
                loops.enter_context(lines.block(f"for column in range(0, {width}, {lanes}):"))
                self._coordinates["column"] = "column"
            self._masks.append(self._mask("column", "lanes", segment.width, lanes))
            self._steps(segment, segment.steps, "v")

    def _read(self, table: Table, entry: str) -> None:
        for variable, name, index in self.read_table(table, entry):
            self.lines.add(f"{variable} = tl.load({name} + {index})")

    def _mask(self, start: str, indices: str, extent: Size, tile: int) -> str | None:
        if extent % tile == 0:
            return None
        limit = self.size(extent) + (f" - {start}" if start in self._coordinates else "")
        if not limit.isdigit():
            limit = f"tl.minimum({limit}, {tile}).to(tl.int32)"
        self.lines.add(f"{start}_mask = {indices} < {limit}")
        return f"{start}_mask"

    def _pointer(self, segment: Segment, access: Access) -> tuple[str, str]:
        """The address of each element of the tile, and the argument that masks them."""
        row, column = (name if name in self._coordinates else None for name in ("row", "column"))
        strides = [s if n != 1 else 0 for s, n in zip(access.strides, segment.rows, strict=False)]
        scalar = " + ".join(
            self.address_terms(
                Access(0, access.offset, (*strides, access.strides[-1])), row, column
            )
        )
        if scalar.isdigit() and int(scalar) >= 2**31:
            scalar = f"tl.full([], {scalar}, tl.int64)"
        terms = [
            self.buffers[access.buffer],
            *([f"({scalar})" if " " in scalar else scalar] * bool(scalar)),
        ]
        masks = []
        axes = zip(("rows", "lanes"), segment.tile, access.strides[-2:], self._masks, strict=True)
        for indices, count, stride, mask in axes:
            if count == 1 or stride != 0:
                terms += self.scaled(indices, stride if count > 1 else 1)
                masks += [mask] if mask else []
        if len(terms) == 1 + bool(scalar):
            terms.append("tl.arange(0, 1)[None, :]")
        return " + ".join(terms), f", mask={' & '.join(masks)}" if masks else ""

    def _steps(self, segment: Segment, steps: Sequence[Step], prefix: str) -> str:
        """Prints the steps, and returns the name of the last one's value."""
        names = [f"{prefix}{number}" for number in range(len(steps))]
        spelled_out = {
            operand
            for step in steps
            for operand in step.operands
            if step.function not in _OPERATORS
            or all(steps[other].function == "constant" for other in step.operands)
        }
        for number, step in enumerate(steps):
            name, operands = names[number], [names[operand] for operand in step.operands]
            if _is_plain_number(step) and number not in spelled_out and number < len(steps) - 1:
                names[number] = (
                    f"{step.value:.9g}" + ".0" * f"{step.value:.9g}".lstrip("-").isdigit()
                )
            elif step.function == "store":
                assert step.access is not None
                pointer, mask = self._pointer(segment, step.access)
                value = operands[0] + ".to(tl.int8)" * (step.dtype is DType.bool)
                self.lines.add(f"tl.store({pointer}, {value}{mask})")
            elif step.function == "accumulate":
                tile = [segment.tile[0], 1 if step.width == 1 else segment.tile[1]]
                self.lines.add(f"{name} = tl.broadcast_to({operands[0]}, {tile})")
                with self.lines.block(f"for term in range({len(step.table.entries)}):"):
                    self._read(step.table, "term")
                    self.lines.add(f"{name} += {self._steps(segment, step.body, f'{name}_')}")
            else:
                self.lines.add(f"{name} = {self._expression(segment, step, operands)}")
        return names[-1]

    def _expression(self, segment: Segment, step: Step, operands: Sequence[str]) -> str:
        function, listed = step.function, ", ".join(operands)
        if step.access is not None:
            pointer, mask = self._pointer(segment, step.access)
            return f"tl.load({pointer}{mask})" + " != 0" * (step.dtype is DType.bool)
        if function in _OPERATORS:
            return f" {_OPERATORS[function]} ".join(operands)
        match function:
            case "constant":
                return _constant(step)
            case "cast":
                return f"{listed}.to({_type(step.dtype)})"
            case "select":
                return f"tl.where({listed})"
            case "maximum" | "minimum" if step.dtype.is_float:
                return f"tl.{function}({listed}, propagate_nan=tl.PropagateNan.ALL)"
        return f"tl.{function}({listed})"
