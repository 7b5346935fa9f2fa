"""Prints a tiled kernel as Triton.

It keeps to what the Ascend compiler vectorises. An address is a 64-bit scalar plus a multiple of
each `arange`, and a mask is upper bounds on those joined by `&`: any other mask is dropped, and
the masked-off memory is read.
"""

import contextlib
import itertools
import math
import struct
from collections.abc import Collection, Iterable, Iterator, Sequence

from ascir.codegen.kernel_printer import KernelPrinter
from ascir.codegen.python_values import python_value
from ascir.codegen.source import Lines, grouped
from ascir.dialects.kernel import Access, Kernel, Segment, Step, Table, wide_cone
from ascir.dialects.kernel.ops import REGROUPINGS
from ascir.dialects.kernel.primitives import FUNCTIONS, REDUCTIONS, spell, triton_type
from ascir.errors import AscirError
from ascir.ir import DType, Size, sizes
from ascir.lower.cost import needed_bytes
from ascir.lower.schedule import (
    Schedule,
    holds_whole_rows,
    items_of,
    lanes_of,
    loops_over_lanes,
)
from ascir.targets.catalog import Target

_SIGNATURE_NAMES = {DType.bool: "i8", DType.f16: "fp16", DType.f32: "fp32", DType.f64: "fp64"}


def signature_name(dtype: DType) -> str:
    return _SIGNATURE_NAMES.get(dtype, dtype.name)


def _constant(step: Step) -> str:
    value, wide = step.value, step.dtype.arithmetic
    if value == 0 and math.copysign(1, value) < 0:
        # Triton takes -0.0 for 0.0.
        (bits,) = struct.unpack("<i", struct.pack("<f", value))
        code, wide = f"tl.full([1, 1], {bits}, tl.int32).to(tl.float32, bitcast=True)", DType.f32
    else:
        number = repr(value) if math.isfinite(value) else f'float("{value}")'
        code = f"tl.full([1, 1], {number}, {triton_type(wide)})"
    return code if wide is step.dtype else f"{code}.to({triton_type(step.dtype)})"


def _is_plain_number(step: Step) -> bool:
    """Whether a Python literal in its place would be read as the same fp32 number."""
    return bool(step.constant) and step.dtype is DType.f32 and 1e-30 < abs(step.value) < 1e30


def _names(steps: Sequence[Step], prefix: str, first: int = 0) -> list[str]:
    """A variable for each step, or the number itself where every use can take a literal."""
    spelled_out = {len(steps) - 1} | {
        operand
        for step in steps
        for operand in step.operands
        if not (step.function in FUNCTIONS and FUNCTIONS[step.function].is_infix)
        or all(steps[other].function == "constant" for other in step.operands)
    }
    names = [f"{prefix}{first + number}" for number in range(len(steps))]
    for number, step in enumerate(steps):
        if _is_plain_number(step) and number not in spelled_out:
            names[number] = repr(float(f"{step.value:.9g}"))
    return names


def _is_only_an_index(steps: Sequence[Step], number: int) -> bool:
    """A lookup or a store loads its own index, as a scalar."""
    if not steps[number].dtype.is_integer or steps[number].function != "load":
        return False
    users = [step for step in steps if number in step.operands]
    return all(step.operands.count(number) == step.indices.count(number) for step in users)


def _neutral(reduction: Step) -> str:
    return python_value(REDUCTIONS[reduction.function].neutral, str)


class TritonPrinter(KernelPrinter):
    DIVIDE = "//"

    def __init__(self, kernel: Kernel, target: Target) -> None:
        super().__init__(kernel)
        self._target = target
        # At a constant stride of 2, triton-ascend 3.2 assumes an interleaved pair of accesses. It
        # then crashes, or gives invalid IR, on others.
        self._hides_two = target.device == "npu"
        self._two = ""
        self.items = sizes.total(map(items_of, kernel.segments))
        self._coordinates: dict[str, str] = {}
        self._current = kernel.segments[0]
        self._ranges: dict[str, str] = {}
        self._defined: dict[str, str] = {}
        """The masks that are in scope."""
        self._serials = itertools.count()
        self._values = 0
        self._tall: list[bool] = []
        counts = [sizes.typical(items_of(segment)) for segment in kernel.segments]
        remaining = sum(counts)
        for number, segment in enumerate(kernel.segments):
            self._segment(segment, shift=remaining % 2**23 if number else 0)
            remaining -= counts[number]

    @property
    def signature(self) -> str:
        """A comment with the arguments' types, by which a kernel can be compiled without a call."""
        pointers = [f"*{signature_name(dtype)}" for dtype in self.kernel.dtypes]
        types = [*pointers, *["*i64"] * len(self.tables), *["i32"] * len(self.scalars)]
        needed = "" if self.scalars else f"# needs {needed_bytes(self.kernel)} bytes of transfers\n"
        return f"{needed}# signature: {', '.join(types)}\n"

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
        head.add(*[f"    {self._two}"] * bool(self._two))
        head.add(*(f"    {name} = {code}" for name, code in self._ranges.items()))
        if not self.kernel.flags:
            return f"{head}\n{self.lines}"
        head.add("    fault = program * 0")
        tail = f"    tl.store({self.buffers[-1]} + program, (fault != 0).to(tl.int64))"
        return f"{head}\n{self.lines}\n{tail}"

    def _segment(self, segment: Segment, shift: int) -> None:
        steps, schedule = segment.steps, Schedule(segment, self._target)
        if segment.regroups and not (self._target.unified_buffer and holds_whole_rows(segment)):
            raise AscirError("a kernel that regroups its lanes needs whole rows on an Ascend chip")
        self._current, self._coordinates, self._defined = segment, {}, {}
        self._tall = ["tile" in axes and segment.tile[0] > 1 for axes in schedule.reads]
        # A name that is set before a loop and again inside it must keep its type.
        names, self._values = _names(steps, "v", self._values), self._values + len(steps)
        outer, inner = (sizes.product(axes.values()) for axes in (schedule.outer, schedule.inner))
        # Each segment starts on the core after the one where the last ended. The shift is a guess:
        # any that is not negative only rotates the programs.
        shifts = [*["outer"] * (outer != 1), *[str(shift)] * bool(shift)]
        first = f"(program + {' + '.join(shifts)}) % programs" if shifts else "program"
        with contextlib.ExitStack() as scopes:
            reads_early = any(steps[number].access for number in schedule.hoisted)
            if reads_early and not isinstance(inner, int):  # An empty tensor may have no memory.
                scopes.enter_context(self._scope(f"if {self.size(inner)} > 0:"))
            if outer != 1:
                head = f"for outer in range(program * 0, {self.size(outer)}):"  # In 64 bits.
                scopes.enter_context(self._scope(head))
                self._locate(self.coordinates(segment, schedule.inner, "outer"))
            self._steps(steps, names, schedule.hoisted)
            with self._scope(f"for item in range({first}, {self.size(inner)}, programs):"):
                self._locate(self.coordinates(segment, schedule.outer))
                self._item(names, set(schedule.hoisted))

    def _locate(self, coordinates: dict[str, str]) -> None:
        self._coordinates |= coordinates
        self.lines.add(*(f"{name} = {code}" for name, code in coordinates.items()))

    def _item(self, names: Sequence[str], hoisted: Collection[int]) -> None:
        segment, steps = self._current, self._current.steps
        self._read(segment.table, "entry" if "entry" in self._coordinates else "0")
        looped = [number for number in range(len(steps)) if number not in hoisted]
        if holds_whole_rows(segment) or not loops_over_lanes(segment):
            self._steps(steps, names, looped)
            return
        for number in looped:
            if steps[number].function in REDUCTIONS:
                self._long_reduction(steps, names, number)
            elif steps[number].width == 1 and steps[number].function != "store":
                self._steps(steps, names, [number])
        with self._columns(segment.width):
            self._steps(steps, names, wide_cone(steps, *segment.stores))

    @contextlib.contextmanager
    def _scope(self, head: str) -> Iterator[None]:
        coordinates, defined = dict(self._coordinates), dict(self._defined)
        with self.lines.block(head):
            yield
        self._coordinates, self._defined = coordinates, defined

    @contextlib.contextmanager
    def _columns(self, width: Size) -> Iterator[None]:
        with self._scope(f"for column in range(0, {self.size(width)}, {self._current.tile[1]}):"):
            self._coordinates["column"] = "column"
            yield

    def _rows(self) -> str:
        count = self._current.tile[0]
        self._ranges[f"rows{count}"] = f"tl.arange(0, {count})[:, None]"
        return f"rows{count}"

    def _lanes(self, width: Size) -> str:
        count = self._count(width)
        self._ranges[f"lanes{count}"] = f"tl.arange(0, {count})[None, :]"
        return f"lanes{count}"

    def _count(self, width: Size) -> int:
        return lanes_of(width, self._current, self._target)

    def _long_reduction(self, steps: Sequence[Step], names: Sequence[str], number: int) -> None:
        """Of a row that no tile holds: lane by lane over its tiles first, then across the lanes."""
        step, partial = steps[number], f"{names[number]}_partial"
        row = steps[step.operands[0]]
        start = f"{list(self._current.tile)}, {_neutral(step)}, {triton_type(step.dtype)}"
        self.lines.add(f"{partial} = tl.full({start})")
        with self._columns(row.width):
            self._steps(steps, names, wide_cone(steps, *step.operands))
            kept = self._kept(step, names[step.operands[0]], row.width)
            merged = REDUCTIONS[step.function].triton_merge.format(partial, kept)
            self.lines.add(f"{partial} = {merged}")
        self.lines.add(f"{names[number]} = {self._across(step, partial, row.width)}")

    def _kept(self, reduction: Step, row: str, width: Size) -> str:
        mask = self._lane_mask(width)
        return f"tl.where({mask}, {row}, {_neutral(reduction)})" if mask else row

    def _across(self, reduction: Step, row: str, width: Size) -> str:
        total = f"{REDUCTIONS[reduction.function].triton}({row}, 1)[:, None]"
        if not REDUCTIONS[reduction.function].averages:
            return total
        count = grouped(self.size(width))
        return f"{total} / {count}{'.0' if isinstance(width, int) else '.to(tl.float32)'}"

    def _read(self, table: Table, entry: str) -> None:
        for variable, name, index in self.read_table(table, entry):
            self.lines.add(f"{variable} = tl.load({name} + {index})")

    def _mask(self, start: str, indices: str, extent: Size, tile: int) -> str | None:
        if extent % tile == 0:
            return None
        limit = self.size(extent) + (f" - {start}" if start in self._coordinates else "")
        if not limit.isdigit():
            limit = f"tl.minimum({limit}, {tile}).to(tl.int32)"
        if (code := f"{indices} < {limit}") not in self._defined:
            self._defined[code] = f"mask{next(self._serials)}"
            self.lines.add(f"{self._defined[code]} = {code}")
        return self._defined[code]

    def _lane_mask(self, width: Size) -> str | None:
        return self._mask("column", self._lanes(width), width, self._count(width))

    def _start(self, access: Access, *more: str) -> str:
        """The address of the tile's first element."""
        row, column = (name if name in self._coordinates else None for name in ("row", "column"))
        pairs = zip(access.strides, self._current.rows, strict=False)
        strides = (*(stride if extent != 1 else 0 for stride, extent in pairs), access.strides[-1])
        offset = " + ".join(
            [*self.address_terms(access._replace(strides=strides), row, column), *more]
        )
        if offset.isdigit() and int(offset) >= 2**31:
            offset = f"tl.full([], {offset}, tl.int64)"
        return self.buffers[access.buffer] + (f" + {grouped(offset)}" if offset else "")

    def _pointer(self, access: Access, width: Size, *more: str) -> tuple[str, str]:
        """The address of each element of the tile, and the argument that masks them."""
        (rows, lanes), (row_stride, lane_stride) = self._current.tile, access.strides[-2:]
        terms, masks = [], []
        if rows > 1 and row_stride != 0:
            terms = self.scaled(self._rows(), row_stride)
            masks = [self._mask("row", self._rows(), self._current.rows[-1], rows)]
        elif rows == 1:
            terms = [self._rows()]
        if width != 1 and lane_stride != 0:
            if lane_stride == 2 and self._hides_two:
                self._two = "two = tl.minimum(programs + 1, 2)  # Always 2, but not a constant."
                terms.append(f"{self._lanes(width)} * two")
            else:
                terms += self.scaled(self._lanes(width), lane_stride if lanes > 1 else 1)
            masks.append(self._lane_mask(width))
        elif width != 1:
            terms.append(f"{self._lanes(width)} * 0")
        address = " + ".join([self._start(access, *more), *(terms or ["tl.arange(0, 1)[:, None]"])])
        return address, f", mask={' & '.join(filter(None, masks))}" if any(masks) else ""

    def _steps(self, steps: Sequence[Step], names: Sequence[str], numbers: Iterable[int]) -> None:
        for number in numbers:
            step, name = steps[number], names[number]
            operands = [names[operand] for operand in step.operands]
            if not name.isidentifier() or _is_only_an_index(steps, number):
                continue
            if step.function == "store":
                self._store(step, name, operands[0], [steps[n] for n in step.indices])
            elif step.function == "lookup":
                self._lookup(step, name, steps[step.operands[0]])
            elif step.function in REGROUPINGS:
                self._regroup(steps, names, number)
            elif step.function == "accumulate":
                self._accumulate(step, name, operands[0])
            elif step.function in REDUCTIONS:
                width = steps[step.operands[0]].width
                self.lines.add(
                    f"{name} = {self._across(step, self._kept(step, operands[0], width), width)}"
                )
            else:
                self.lines.add(f"{name} = {self._expression(step, operands, steps)}")

    def _store(self, step: Step, name: str, value: str, indices: Sequence[Step]) -> None:
        assert step.access is not None
        terms, conditions = [], []
        for number, (load, pick) in enumerate(zip(indices, step.picks, strict=True)):
            assert load.access is not None
            index, limit = f"{name}_index{number}", self.size(pick.limit)
            self.lines.add(f"{index} = tl.load({self._start(load.access)}).to(tl.int64)")
            if pick.lowest != 0:
                self.lines.add(f"{index} = tl.where({index} < 0, {index} + {limit}, {index})")
            terms += self.scaled(index, pick.scale)
            conditions.append(f"({index} >= 0) & ({index} < {limit})")
        with self._scope(f"if {' & '.join(conditions)}:") if indices else contextlib.nullcontext():
            pointer, mask = self._pointer(step.access, self._current.width, *terms)
            value += ".to(tl.int8)" * (step.dtype is DType.bool)
            self.lines.add(f"tl.store({pointer}, {value}{mask})")

    def _regroup(self, steps: Sequence[Step], names: Sequence[str], number: int) -> None:
        """By slices. Huawei's compiler spreads the reshape of a `tl.split` until tiles overflow."""
        step, name, add = steps[number], names[number], self.lines.add
        rows, width = self._current.tile[0] if self._tall[number] else 1, step.width
        stride = 2 if step.function in ("alternate", "interleave") else 1
        source, first = names[step.operands[0]], steps[step.operands[0]].width

        def window(start: Size, length: Size) -> str:
            return f"(0, {start}), ({rows}, {length}), (1, {stride})"

        if step.function in ("slice", "alternate"):
            add(f"{name} = tl.extract_slice({source}, {window(step.start, width)})")
        elif step.function == "repeat":
            copies = f"tl.broadcast_to({source}[:, None, :], {[rows, width // first, first]})"
            add(f"{name} = tl.reshape({copies}, {[rows, width]})")
        else:
            add(f"{name} = tl.full({[rows, width]}, 0, {triton_type(step.dtype)})")
            for n, start in zip(step.operands, (0, first if stride == 1 else 1), strict=True):
                part, length = names[n], steps[n].width
                if self._tall[n] != self._tall[number]:
                    part = f"tl.broadcast_to({part}, {[rows, length]})"
                add(f"{name} = tl.insert_slice({name}, {part}, {window(start, length)})")

    def _lookup(self, step: Step, name: str, index: Step) -> None:
        assert step.access is not None and index.access is not None
        limit, add = self.size(step.access.limit), self.lines.add
        add(f"{name}_index = tl.load({self._start(index.access)}).to(tl.int64)")
        add(f"{name}_row = tl.minimum(tl.maximum({name}_index, 0), {limit} - 1)")
        pointer, mask = self._pointer(
            step.access, step.width, *self.scaled(f"{name}_row", step.access.scale)
        )
        add(f"{name} = tl.load({pointer}{mask})")
        if self.kernel.flags:
            add(f"fault = fault | ({name}_index ^ {name}_row)")

    def _accumulate(self, step: Step, name: str, start: str) -> None:
        shape = [self._current.tile[0], self._count(step.width)]
        self.lines.add(f"{name} = tl.broadcast_to({start}, {shape})")
        with self._scope(f"for term in range({len(step.table.entries)}):"):
            self._read(step.table, "term")
            names = _names(step.body, f"{name}_")
            self._steps(step.body, names, range(len(names)))
            self.lines.add(f"{name} += {names[-1]}")

    def _expression(self, step: Step, operands: Sequence[str], steps: Sequence[Step]) -> str:
        if step.access is not None:
            pointer, mask = self._pointer(step.access, step.width)
            return f"tl.load({pointer}{mask})" + " != 0" * (step.dtype is DType.bool)
        if step.symbolic:
            bits = f"tl.full([1, 1], 0, tl.int32) + {self.float_bits(step.symbolic)}.to(tl.int32)"
            return f"({bits}).to(tl.float32, bitcast=True)"
        if step.constant:
            return _constant(step)
        source = steps[step.operands[0]].dtype
        if (source, step.dtype) == (DType.f32, DType.i8) and self._target.device == "npu":
            # The values fit. To make others wrap would take 400 bytes of buffer for each.
            return f'tl.cast({operands[0]}, tl.int8, overflow_mode="saturate")'
        return spell(FUNCTIONS[step.function].triton, source, step.dtype, operands)
