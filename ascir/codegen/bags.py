"""Prints `npu.embedding_bags` as Triton or C. Its text does not grow with the number of tables."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence

from ascir.codegen.c import c_type, entry_point
from ascir.codegen.source import Lines
from ascir.codegen.triton import signature_name
from ascir.dialects.kernel import FUNCTIONS, spell
from ascir.dialects.kernel.primitives import triton_type
from ascir.dialects.npu.embedding import COMPARISONS, EmbeddingBagsOp, column_names
from ascir.ir import DType, Size, tensor_type
from ascir.lower.schedule import power_of_two_above

_MOST_LANES = 512
_SIGNS = {"add": "+", "mul": "*", "and": "&", **COMPARISONS}


class _Bags:
    """A column of the layout that is the same for all tables becomes a literal."""

    def __init__(self, op: EmbeddingBagsOp) -> None:
        given = op.arguments()
        self.pooling, self.dtype = given["pooling"], tensor_type(op.results[0]).dtype
        self.steps = {"ids": given["id_steps"], "weights": given["weight_steps"], "offsets": ()}
        self.read = {
            x: tensor_type(given[x]).dtype for x in ("ids", "offsets", "weights") if given[x]
        }
        self.tables, self.total = len(given["tables"]), tensor_type(op.results[0]).shape[1]
        names = column_names(given["id_steps"], given["weight_steps"])
        self.columns: dict[str, Sequence[Size]] = dict(
            zip(names, zip(*given["layout"], strict=True), strict=True)
        )
        heights, widths = zip(*(tensor_type(x).shape for x in given["tables"]), strict=True)
        firsts = list(itertools.accumulate(widths[:-1], initial=0))
        self.columns |= {"height": heights, "width": widths, "left": firsts}
        self.widest = max(widths)
        self.lanes = min(power_of_two_above(self.widest), _MOST_LANES)
        self.is_padded = set(self.columns["padding"]) != {-1}
        self.varying: list[str] = []
        self.lines = Lines(depth=1)

    def at(self, name: str) -> str:
        values = set(self.columns[name])
        if len(values) == 1 and isinstance(value := values.pop(), int) and abs(value) < 2**31:
            return str(value) if value >= 0 else f"({value})"
        self.varying += [name] * (name not in self.varying)
        return name

    def address(self, operand: str, row: str = "row", place: str = "place") -> str:
        terms = [self.at(f"{operand}_start")]
        for index, stride in ((row, "pitch"), (place, "step")):
            if index and (factor := self.at(f"{operand}_{stride}")) != "0":
                terms.append(index if factor == "1" else f"{index} * {factor}")
        return " + ".join(term for term in terms if term != "0") or "0"

    @property
    def buffers(self) -> dict[str, DType]:
        numbers = dict.fromkeys(("places", *["layout"] * bool(self.varying)), DType.i64)
        return {"first": self.dtype, **numbers, **self.read, "out": self.dtype}

    @property
    def layout(self) -> list[Size]:
        """What the kernel reads of it, table by table."""
        return [self.columns[name][n] for n in range(self.tables) for name in self.varying]


class TritonBags(_Bags):
    def __init__(self, op: EmbeddingBagsOp) -> None:
        super().__init__(op)
        self.has_faults = tensor_type(op.results[1]).shape != (0,)
        self.lines.depth = 2
        with self.lines.block("for row in range((program + table) % programs, rows, programs):"):
            self._bag()

    def _value(self, operand: str, name: str) -> None:
        add, load = self.lines.add, f"tl.load({operand} + {self.address(operand)})"
        add(f"{name} = {load}" + ".to(tl.int64)" * (not self.read[operand].is_float))
        for number, step in enumerate(self.steps[operand]):
            column = f"{operand}_{number}"
            if step == "remainder":
                self._remainder(name, column)
            elif step in _SIGNS:
                add(f"{name} = ({name} {_SIGNS[step]} {self.at(column)}).to(tl.int64)")
            else:
                add(f"{name} = tl.{step}({name}, {self.at(column)})")

    def _remainder(self, x: str, column: str) -> None:
        """Exact over all of int64, where the chip's own division is not.

        With 2^63 added, x is two halves of 32 bits. Each times its place value is brought below
        three moduli by Shoup's product, and the sum below one by three subtractions.
        """
        moduli = [n for n in self.columns[column] if isinstance(n, int)]
        derived = {
            "high": [2**32 % m for m in moduli],
            "high_ratio": [(2**32 % m << 31) // m for m in moduli],
            "low_ratio": [2**31 // m for m in moduli],
            "shift": [-(2**63) % m for m in moduli],
        }
        self.columns |= {f"{column}_{name}": values for name, values in derived.items()}
        high, high_ratio, low_ratio, shift = (self.at(f"{column}_{name}") for name in derived)
        modulus, add = self.at(column), self.lines.add
        add(f"high = {x} >> 32", f"low = {x} - (high << 32)", "high = high + 2147483647 + 1")
        add(f"quotient = ((high * {high_ratio}) >> 31) + ((low * {low_ratio}) >> 31)")
        add(f"{x} = high * {high} - quotient * {modulus} + low + {shift}")
        for times in (4, 2, 1):
            add(f"less = {x} - (program * 0 + {modulus}) * {times}")
            add(f"{x} = tl.where(less < 0, {x}, less)")

    def _bag(self) -> None:
        add, count, width = self.lines.add, self.at("count"), self.at("width")
        add("begin = program * 0", f"end = begin + {count}")
        if "offsets" in self.read:
            bounds = self.at("bounds")
            add(f"given = tl.load(offsets + {self.address('offsets', 'row', '')}).to(tl.int64)")
            add(f"after = tl.minimum(row + 1, {bounds} - 1)")
            place = self.address("offsets", "after", "")
            add(f"following = tl.load(offsets + {place}).to(tl.int64)")
            add("following = tl.where(after > row, following, end)")
            add("begin = tl.minimum(tl.maximum(given, 0), end)")
            add("end = tl.minimum(tl.maximum(following, begin), end)")
            add(
                "fault = fault | (given ^ begin) | (following ^ end) | tl.where(row == 0, given, 0)"
            )
        with contextlib.ExitStack() as scopes:
            column = ""
            if self.widest > self.lanes:
                scopes.enter_context(
                    self.lines.block(f"for column in range(0, {width}, {self.lanes}):")
                )
                column = " + column"
            mask = ""
            if any(n % self.lanes for n in self.columns["width"]):
                left = f"tl.minimum(program * 0 + {width}{column.replace('+', '-')}, {self.lanes})"
                add(f"mask = lanes < {left}.to(tl.int32)")
                mask = ", mask=mask"
            add(f"total = tl.full([1, {self.lanes}], 0.0, tl.float32)", "taken = program * 0")
            with self.lines.block("for place in range(begin, end):"):
                self._one_id(f"{column} + lanes{mask}")
            if self.pooling == "mean":
                add("total = total / tl.maximum(taken, 1).to(tl.int32).to(tl.float32)")
            place = f"out + (row * {self.total} + {self.at('left')}){column} + lanes"
            add(f"tl.store({place}, total.to({triton_type(self.dtype)}){mask})")

    def _one_id(self, lanes: str) -> None:
        add = self.lines.add
        self._value("ids", "index")
        add(f"inside = tl.minimum(tl.maximum(index, 0), {self.at('height')} - 1)")
        row = f"first + (origin + inside * {self.at('width')})"
        add(f"vector = tl.load({row}{lanes}).to(tl.float32)")
        if self.has_faults:
            add("fault = fault | (index ^ inside)")
        if "weights" in self.read:
            self._value("weights", "weight")
            add("vector = vector * weight.to(tl.float32)")
        if self.pooling == "max":
            add("vector = tl.where(taken == 0, vector, tl.where(vector > total, vector, total))")
        pooled = "vector" if self.pooling in ("none", "max") else "total + vector"
        if self.is_padded:
            add(
                f"is_kept = index != {self.at('padding')}",
                f"total = tl.where(is_kept, {pooled}, total)",
            )
        else:
            add(f"total = {pooled}")
        if self.pooling in ("mean", "max"):
            add(f"taken += {'is_kept.to(tl.int64)' if self.is_padded else 1}")

    @property
    def buffers(self) -> dict[str, DType]:
        return super().buffers | ({"faults": DType.i64} if self.has_faults else {})

    @property
    def signature(self) -> str:
        return (
            f"# signature: {''.join(f'*{signature_name(x)}, ' for x in self.buffers.values())}i32\n"
        )

    def definition(self, name: str) -> str:
        head = Lines()
        head.add('@triton.jit(do_not_specialize=["rows"])')
        head.add_wrapped(f"def {name}(", [*self.buffers, "rows"], "):")
        head.depth = 1
        head.add(
            "program = tl.program_id(0).to(tl.int64)", "programs = tl.num_programs(0).to(tl.int64)"
        )
        head.add("rows = tl.cast(rows, tl.int64)", f"lanes = tl.arange(0, {self.lanes})[None, :]")
        head.add("fault = program * 0")
        with head.block(f"for table in range(program * 0, {self.tables}):"):
            head.add("origin = tl.load(places + table)")
            for number, column in enumerate(self.varying):
                head.add(f"{column} = tl.load(layout + table * {len(self.varying)} + {number})")
        tail = "\n    tl.store(faults + program, (fault != 0).to(tl.int64))" * self.has_faults
        return f"{head}\n{self.lines}{tail}"


class CBags(_Bags):
    def __init__(self, op: EmbeddingBagsOp) -> None:
        super().__init__(op)
        self.lines.depth = 2
        with self._loop("row", "rows * part / parts", "rows * (part + 1) / parts"):
            self._bag()

    def _loop(
        self, name: str, start: str, end: str, step: str = "++"
    ) -> contextlib.AbstractContextManager[None]:
        return self.lines.block(
            f"for (int64_t {name} = {start}; {name} < {end}; {name}{step}) {{", "}"
        )

    def _value(self, operand: str, name: str) -> None:
        add, dtype, code = self.lines.add, self.read[operand], f"{operand}[{self.address(operand)}]"
        add(
            f"float {name} = {_cast(dtype, DType.f32, code)};"
            if dtype.is_float
            else f"int64_t {name} = {code};"
        )
        for number, step in enumerate(self.steps[operand]):
            other = self.at(f"{operand}_{number}")
            if step == "remainder":
                add(f"{name} %= {other};", f"{name} += {name} < 0 ? {other} : 0;")
            elif step in _SIGNS:
                add(f"{name} = {name} {_SIGNS[step]} {other};")
            else:
                add(f"{name} = {spell(FUNCTIONS[step].c, DType.i64, DType.i64, [name, other])};")

    def _each_lane(self, statement: str) -> None:
        self.lines.add(
            "#pragma omp simd", f"for (int64_t lane = 0; lane < lanes; lane++) {statement};"
        )

    def _bag(self) -> None:
        add, count, width = self.lines.add, self.at("count"), self.at("width")
        add(f"int64_t begin = 0, end = {count};")
        if "offsets" in self.read:
            add(f"begin = offsets[{self.address('offsets', 'row', '')}];")
            following = self.address("offsets", "(row + 1)", "")
            add(f"if (row + 1 < {self.at('bounds')}) end = offsets[{following}];")
            add(f"if (begin < 0 || begin > end || end > {count} || (!row && begin)) return 1;")
        with self._loop("column", "0", width, f" += {self.lanes}"):
            add(f"const int64_t lanes = smaller({width} - column, {self.lanes});")
            add(f"float total[{self.lanes}] = {{0}};", "int64_t taken = 0;")
            with self._loop("place", "begin", "end"):
                self._one_id()
            pooled = "total[lane]" + " / (taken ? taken : 1)" * (self.pooling == "mean")
            place = f"row * {self.total} + {self.at('left')} + column + lane"
            self._each_lane(f"out[{place}] = {_cast(DType.f32, self.dtype, pooled)}")

    def _one_id(self) -> None:
        add = self.lines.add
        self._value("ids", "index")
        add(f"if (index < 0 || index >= {self.at('height')}) return 1;")
        add(*[f"if (index == {self.at('padding')}) continue;"] * self.is_padded)
        vector = _cast(self.dtype, DType.f32, f"own[index * {self.at('width')} + column + lane]")
        if "weights" in self.read:
            self._value("weights", "weight")
            vector += " * (float)weight"
        if self.pooling == "max":
            vector = f"!taken || {vector} > total[lane] ? {vector} : total[lane]"
        self._each_lane(f"total[lane] {'=' if self.pooling in ('none', 'max') else '+='} {vector}")
        add("taken++;")

    def definition(self, name: str) -> str:
        parameters = [
            f"{'const ' * (x != 'out')}{c_type(t)} *restrict {x}" for x, t in self.buffers.items()
        ]
        body, kind = Lines(depth=1), c_type(self.dtype)
        with body.block(f"for (int64_t table = 0; table < {self.tables}; table++) {{", "}"):
            origin = f"(intptr_t)first + places[table] * {self.dtype.size}"
            body.add(f"const {kind} *own = (const {kind} *)({origin});")
            for number, column in enumerate(self.varying):
                body.add(
                    f"const int64_t {column} = layout[table * {len(self.varying)} + {number}];"
                )
            body.lines += self.lines.lines
        return entry_point(
            name, [*parameters, "int64_t rows"], body.lines, f"rows * {2 * self.total}"
        )


def _cast(source: DType, dtype: DType, code: str) -> str:
    return code if source is dtype else spell(FUNCTIONS["cast"].c, source, dtype, [code])
