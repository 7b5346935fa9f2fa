"""The CPU's kernels for a few rows times a quantised weight, which they read once and as it lies.

No library of torch's has these for fp32, for groups or for experts. With more rows, it pays to
widen the weight in blocks for a library's matmul.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from xdsl.irdl import traits_def

from ascir.dialects.kernel import Buffer, LaunchBuilder, Value, loop_kernel
from ascir.dialects.kernel.builder import Operand
from ascir.dialects.kernel.definitions import Work
from ascir.dialects.npu.fused import FLOATS, PureOp
from ascir.dialects.npu.int4 import PER_WORD
from ascir.dialects.samples import samples, tensor
from ascir.ir import Call, CallOp, DType, TensorType, Term, check, is_tensor, parse_schema, require
from ascir.ir.effects import SchemaEffects

_OPERANDS = "Tensor x, Tensor weight, Tensor? scale=None, Tensor? offset=None, Tensor? counts=None"
_LANES, _COLUMNS = 32, 2
_STRIP, _DEPTH = 256, 8


def _product_type(x: Any, weight: Any, scale: Any, offset: Any, counts: Any) -> TensorType:
    is_packed, experts = weight.dtype is DType.i32, () if counts is None else counts.shape
    check(is_packed or weight.dtype is DType.i8, "the weight is neither i8 nor i32")
    check(counts is None or (counts.dtype, len(experts)) == (DType.i64, 1), "the counts do not fit")
    fits = len(x.shape) == 2 and len(weight.shape) == 2 + len(experts)
    check(fits and weight.shape[:-2] == experts, "it is no matmul with a matrix for each count")
    check(all(type(size) is int for size in weight.shape), "the weight's size is symbolic")
    inner, columns = weight.shape[-2:] if is_packed else weight.shape[:-3:-1]
    columns *= PER_WORD if is_packed else 1
    check(x.shape[1] == inner, "the inner sizes differ")
    if x.dtype is DType.i16:
        check(
            not is_packed and scale is offset is counts is None, "rows of i16 take a weight alone"
        )
        return TensorType.of((x.shape[0], columns), DType.i32)
    check(x.dtype is DType.f32 and scale and scale.dtype in FLOATS, "it takes f32, and a scale")
    check(
        scale.shape[:-2] == experts and len(scale.shape) == len(weight.shape),
        "the scale's rank is wrong",
    )
    groups, each = scale.shape[-2:] if is_packed else scale.shape[:-3:-1]
    fits = each == columns and type(groups) is int and groups > 0 and inner % groups == 0
    check(fits, "the scale is not one for each of a column's equal groups")
    check(
        offset is None or (offset.shape == scale.shape and offset.dtype in FLOATS),
        "the offset does not fit",
    )
    return TensorType.of((x.shape[0], columns), DType.f32)


class QuantizedLinearOp(CallOp):
    """Computes `x @ ((weight + offset) * scale)` in f32 on a CPU, or `x @ weight` for `x` of i16.

    Such an `x` holds values of i8. It is wider because CPUs have a dot product of pairs of i16.

    The weight is i8 `[columns, inner]`, or int4 in i32 `[inner, columns / 8]`. Its factors have its
    axes, with one element for a group. With `counts`, each expert has a weight for its run of rows.
    If `x` has at most `most` rows, it returns `done` and computes nothing.
    """

    traits = traits_def(SchemaEffects())
    SCHEMA = parse_schema(
        f"npu::quantized_linear({_OPERANDS}, Tensor(a)? done=None, int most=0) -> Tensor(a)"
    )

    def verify_call(self, *arguments: Any) -> None:
        *operands, done, _ = arguments
        check(all(x is None or is_tensor(x) for x in (*operands, done)), "an operand is no tensor")
        result = _product_type(*(x and x.type for x in operands))
        check(list(self.result_types) == [result], f"the result type is {result}")
        check(done is None or done.type == result, "`done` is not of the result's type")

    @classmethod
    def plan(cls, *operands: Term | None, done: Term | None = None, most: int = 0) -> Call:
        given = cls.schema_given({}).bind(operands, {"done": done, "most": most})
        return Call(cls, given, [_product_type(*(x and x.type for x in operands))])


class FewRowsOp(PureOp):
    """Computes `npu.quantized_linear` if `x` has at most `most` rows, and else gives anything."""

    SCHEMA = parse_schema(f"npu::few_rows_linear({_OPERANDS}, *, int most) -> Tensor")

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        return [_product_type(*arguments[:-1])]


@FewRowsOp.decomposition
def by_a_library(*arguments: Any) -> Term:
    return QuantizedLinearOp.plan(*arguments[:-1]).result


class _Matmul:
    """The operands of one kernel. Each thread takes some columns of every weight."""

    def __init__(self, k: LaunchBuilder, x: Term, weight: Term, *others: Term | None) -> None:
        scale = others[0]
        self.k, self.x, self.weight = k, k.input(x, "x"), k.input(weight, "weight")
        names = ("scale", "offset", "counts")
        self.scale, self.offset, self.counts = (
            None if y is None else k.input(y, name) for y, name in zip(others, names, strict=True)
        )
        self.out, self.rows = k.output(), x.shape[0]
        self.inner: Any = x.shape[1]
        self.columns: Any = k.results[0].shape[1]
        self.experts = weight.shape[0]
        self.groups: Any = scale.shape[-2 if weight.dtype is DType.i32 else -1] if scale else 1
        self.group: Any = self.inner // self.groups

    def runs(self, most: int) -> Iterator[tuple[Value, Value, Value]]:
        """Loop over the weights, each with its first row and the row after its last."""
        k = self.k
        rows = k.where(k.index(self.rows) <= most, k.index(self.rows), 0).named("rows")
        if self.counts is None:
            yield k.index(0), k.index(0), rows
            return
        start = k.variable(0, "start")
        for expert in k.range(self.experts, name="expert"):
            stop = k.apply("minimum", start + k.apply("maximum", self.counts.load(expert), 0), rows)
            with k.when(stop > start):
                yield expert, start.get(), stop
            start.set(stop)

    def share(self, count: int, step: int) -> tuple[Value, Value]:
        """Return this thread's part of a range, which starts at a multiple of `step`."""
        k, steps = self.k, -(-count // step)
        start, stop = (steps * (k.program + n) // k.programs * step for n in (0, 1))
        return start, k.apply("minimum", stop, count)

    def factors(self, place: Operand) -> tuple[Value, Value | None]:
        assert self.scale is not None
        offset = None if self.offset is None else self.offset.load(place).to(DType.f32)
        return self.scale.load(place).to(DType.f32), offset


@loop_kernel(FewRowsOp)
def few_rows_linear(k: LaunchBuilder, x: Term, weight: Term, *rest: Any) -> None:
    require(k.in_chunks, "it is for a CPU")
    matmul = _Matmul(k, x, weight, *rest[:-1])
    is_packed = weight.dtype is DType.i32
    step = _DEPTH if is_packed else _LANES
    require(matmul.group and matmul.group % step == 0, f"a group is no multiple of {step}")
    require(matmul.columns % _COLUMNS == 0, "the number of columns is odd")
    k.work = Work(matmul.rows * matmul.inner * matmul.columns)
    for run in matmul.runs(rest[-1]):
        (_by_words if is_packed else _by_columns)(matmul, *run)


def _accumulate(sums: Buffer, lane: Value, pairs: Iterable[tuple[Value, Value]]) -> None:
    total = sums.load(lane)
    for left, right in pairs:
        total = sums.builder.apply("mul_add", left, right, total)
    sums.store(total, lane)


def _by_columns(m: _Matmul, expert: Value, first: Value, last: Value) -> None:
    """Take dot products with columns of i8, four rows at a time and then the rest singly."""
    k, whole = m.k, first + (last - first) // 4 * 4
    for column in k.range(*m.share(m.columns, _COLUMNS), _COLUMNS, name="column"):
        for height, start, stop in ((4, first, whole), (1, whole, last)):
            for row in k.range(start, stop, height, name="row"):
                rows = [row + n for n in range(height)]
                columns = [expert * m.columns + column + n for n in range(_COLUMNS)]
                totals = (_exact_dots if m.scale is None else _scaled_dots)(m, rows, columns)
                for place, total in enumerate(totals):
                    down, across = divmod(place, _COLUMNS)
                    m.out.store(total, rows[down] * m.columns + column + across)


def _exact_dots(m: _Matmul, rows: list[Value], columns: list[Value]) -> list[Value]:
    k = m.k
    totals = [k.variable(k.full((), 0, DType.i32), "total") for _ in rows for _ in columns]
    # Marked as simd, the loop would keep a sum for each lane, and lose the dot product of pairs.
    for lane in k.range(m.inner, name="lane"):
        inputs = [m.x.load(row * m.inner + lane).to(DType.i32) for row in rows]
        levels = [m.weight.load(column * m.inner + lane).to(DType.i32) for column in columns]
        for total, product in zip(totals, (x * w for x in inputs for w in levels), strict=True):
            total.set(total + product)
    return [total.get() for total in totals]


def _scaled_dots(m: _Matmul, rows: list[Value], columns: list[Value]) -> list[Value]:
    k = m.k
    sums = [k.array(_LANES, DType.f32) for _ in rows for _ in columns]
    for lane in k.range(_LANES, name="lane", simd=True):
        for lanes in sums:
            lanes.store(k.full((), 0.0), lane)
    for group in k.range(m.groups, name="group"):
        factors = [m.factors(column * m.groups + group) for column in columns]
        for start in k.range(group * m.group, (group + 1) * m.group, _LANES, name="start"):
            for lane in k.range(_LANES, name="lane", simd=True):
                weights = []
                for column, (scale, offset) in zip(columns, factors, strict=True):
                    level = m.weight.load(column * m.inner + start + lane).to(DType.f32)
                    level = level if offset is None else level + offset
                    weights.append(level * scale if m.groups > 1 else level)
                inputs = [m.x.load(row * m.inner + start + lane) for row in rows]
                for lanes, pair in zip(sums, itertools.product(inputs, weights), strict=True):
                    _accumulate(lanes, lane, [pair])
    totals = [k.variable(k.full((), 0.0), "total") for _ in sums]
    for lane in k.range(_LANES, name="lane", simd=True, reduction="sum"):
        for total, lanes in zip(totals, sums, strict=True):
            total.set(total + lanes.load(lane))
    scales = [m.factors(column)[0] if m.groups == 1 else 1.0 for column in columns]
    return [total * scale for total, scale in zip(totals, scales * len(rows), strict=True)]


def _by_words(m: _Matmul, expert: Value, first: Value, last: Value) -> None:
    """Add up the rows of a weight of int4, for a strip of its words at a time.

    A level is masked where it lies in its word, so its sum is too large by a power of 16. All but
    the highest are made unsigned first, and so are too large by 8.
    """
    k, words = m.k, m.columns // PER_WORD
    sums = [k.array(_STRIP, DType.f32) for _ in range(PER_WORD)]
    start, stop = m.share(words, 16)
    for strip in k.range(start, stop, _STRIP, name="strip"):
        width = k.apply("minimum", stop - strip, _STRIP).named("width")
        for row in k.range(first, last, name="row"):
            for lane in k.range(PER_WORD * width, name="lane", simd=True):
                m.out.store(k.full((), 0.0), row * m.columns + PER_WORD * strip + lane)
        for group in k.range(m.groups, name="group"):
            for row in k.range(first, last, name="row"):
                for lane in k.range(width, name="lane", simd=True):
                    for lanes in sums:
                        lanes.store(k.full((), 0.0), lane)
                total = k.variable(k.full((), 0.0), "total")
                for top in k.range(group * m.group, (group + 1) * m.group, _DEPTH, name="top"):
                    inputs = [m.x.load(row * m.inner + top + n) for n in range(_DEPTH)]
                    total.set(total + sum(inputs[1:], inputs[0]))
                    base = (expert * m.inner + top) * words + strip
                    for lane in k.range(width, name="lane", simd=True):
                        loaded = [
                            m.weight.load(base + n * words + lane) ^ 0x08888888
                            for n in range(_DEPTH)
                        ]
                        for place, lanes in enumerate(sums):
                            mask = 15 << 4 * place if place < 7 else -1 << 28
                            levels = ((word & mask).to(DType.f32) for word in loaded)
                            _accumulate(lanes, lane, zip(inputs, levels, strict=True))
                for lane in k.range(width, name="lane", simd=True):
                    for place, lanes in enumerate(sums):
                        column = PER_WORD * (strip + lane) + place
                        scale, offset = m.factors((expert * m.groups + group) * m.columns + column)
                        shift = (0.0 if offset is None else offset) - (8.0 if place < 7 else 0.0)
                        dot = lanes.load(lane) * 16.0**-place + total * shift
                        at = row * m.columns + column
                        m.out.store(m.out.load(at) + dot * scale, at)


@samples
def _int8_and_int4(dtype: DType) -> list[Call]:
    x = tensor(DType.f32, 5, 128)
    return [
        FewRowsOp.plan(x, tensor(DType.i8, 64, 128), tensor(dtype, 64, 1), most=8),
        FewRowsOp.plan(x, tensor(DType.i32, 128, 8), tensor(dtype, 2, 64), most=8),
    ]
