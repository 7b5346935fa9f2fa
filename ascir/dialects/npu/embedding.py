"""Lookups in many tables, with their pooling, in one launch."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.irdl import traits_def

from ascir.dialects.kernel import Buffer, LaunchBuilder, Value, loop_kernel
from ascir.ir import (
    Call,
    CallOp,
    Device,
    DType,
    Size,
    TensorType,
    Term,
    check,
    is_tensor,
    leaves,
    parse_schema,
    sizes,
    tensor_type,
)
from ascir.ir.effects import SchemaEffects

POOLINGS = ("sum", "mean", "max", "none")
"""The ways to pool. The first three are in the order of ATen's modes."""
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
STEPS = ("add", "mul", "and", "remainder", "maximum", "minimum", *COMPARISONS)
"""The functions that may be applied to an integer once it is read, with a number for each table."""
_MOST_LANES = 512


def column_names(id_steps: Sequence[str], weight_steps: Sequence[str]) -> list[str]:
    """Return the layout's columns. An operand is read at `start + row * pitch + place * step`."""
    names = ["count", "padding", "bounds"]
    for operand, steps in (("ids", id_steps), ("offsets", ()), ("weights", weight_steps)):
        names += (f"{operand}_{x}" for x in ("start", "pitch", "step", *range(len(steps))))
    return names


class NumbersOnOp(CallOp):
    """Puts a short vector of i64 on the device, for a kernel to read."""

    name = "npu.numbers_on"
    traits = traits_def(SchemaEffects())
    SCHEMA = parse_schema("npu::numbers_on(Device device, SymInt[] numbers) -> Tensor")

    def verify_call(self, device: Any, numbers: Any) -> None:
        check(
            self.results[0].type == TensorType.of((len(numbers),), DType.i64), "the type is wrong"
        )


def numbers_on(numbers: Sequence[Size]) -> Term:
    kind = TensorType.of((len(numbers),), DType.i64)
    return Call(NumbersOnOp, {"device": Device(), "numbers": tuple(numbers)}, [kind]).result


class DenseTablesOp(CallOp):
    """Gives the first table, and the distance in elements from it to each one.

    A kernel reaches all the tables through those two, so no table is an argument, and none is
    copied unless it is not dense. The distances keep the tables alive.
    """

    name = "npu.dense_tables"
    traits = traits_def(SchemaEffects())
    SCHEMA = parse_schema(
        "npu::dense_tables(Tensor(a)[] tables, int[][] shapes, ScalarType dtype) "
        "-> (Tensor(a), Tensor(a))"
    )

    def verify_call(self, tables: Any, shapes: Any, dtype: Any) -> None:
        types = [getattr(table, "type", None) for table in tables]
        check(all(len(shape) == 2 for shape in shapes), "a table is no matrix")
        check(
            tables and types == [TensorType.of(x, dtype) for x in shapes], "the tables do not fit"
        )
        places = TensorType.of((len(tables),), DType.i64)
        check(list(self.result_types) == [types[0], places], "the types are wrong")


class EmbeddingBagsOp(CallOp):
    """Looks up and pools a bag of rows from each table, and concatenates the results.

    Pooling is in f32. The ids, offsets and weights of all tables are vectors, and `layout` has a
    row for each table that says where its own are. A bag has `count` ids. With offsets, the table
    has so many in all, and `bounds` offsets. The `padding` id is left out of a bag. A bad id reads
    nothing outside its table. The second result is not all zeros after one, or after a bad offset;
    where that is empty, the kernel raises by itself or none can be bad.
    """

    name = "npu.embedding_bags"
    traits = traits_def(SchemaEffects())
    MAY_RUN_AT_LOAD = False
    SCHEMA = parse_schema(
        "npu::embedding_bags(Tensor[] tables, Tensor ids, Tensor? offsets=None, "
        "Tensor? weights=None, *, str pooling, int[][] layout, str[] id_steps=[], "
        "str[] weight_steps=[]) -> (Tensor, Tensor)"
    )

    def verify_call(self, tables: Any, *rest: Any) -> None:
        ids, offsets, weights, pooling, layout, id_steps, weight_steps = rest
        vectors = [x for x in (ids, offsets, weights) if x is not None]
        check(
            tables and all(map(is_tensor, (*tables, *vectors, *self.results))), "it takes tensors"
        )
        check(all(len(x.type.shape) == 1 for x in vectors), "the ids are not a vector")
        are_indices = all(
            x is None or x.type.dtype in (DType.i32, DType.i64) for x in (ids, offsets)
        )
        check(are_indices, "the ids or the offsets are not i32 or i64")
        pooled, faults = self.result_types
        shapes = [x.type.shape for x in tables]
        is_known = all(
            len(shape) == 2 and all(type(n) is int and n > 0 for n in shape) for shape in shapes
        )
        check(is_known, "a table is no matrix of a constant size")
        dtypes = {tensor_type(x).dtype for x in (*tables, self.results[0])}
        check(
            len(dtypes) == 1 and dtypes <= {DType.f16, DType.bf16, DType.f32},
            "the dtypes are wrong",
        )
        width = sum(shape[1] for shape in shapes)
        check(getattr(pooled, "shape", ())[1:] == (width,), f"the result is not [rows, {width}]")
        check(getattr(faults, "dtype", None) is DType.i64, "the faults are not i64")
        check(pooling in POOLINGS, f"the pooling is not one of {', '.join(POOLINGS)}")
        check({*id_steps, *weight_steps} <= {*STEPS}, "a step is unknown")
        columns = len(column_names(id_steps, weight_steps))
        fits = list(map(len, layout)) == [columns] * len(tables)
        are_sizes = all(isinstance(n, int | sizes.Polynomial) for n in leaves(layout))
        check(fits and are_sizes, "the layout is not a row of sizes for each table")


def _remainder_columns(name: str, moduli: Sequence[Any]) -> dict[str, Sequence[Size]]:
    return {
        f"{name}_high": [2**32 % m for m in moduli],
        f"{name}_high_ratio": [(2**32 % m << 31) // m for m in moduli],
        f"{name}_low_ratio": [2**31 // m for m in moduli],
        f"{name}_shift": [-(2**63) % m for m in moduli],
    }


def _remainder(k: LaunchBuilder, x: Value, at: Mapping[str, Value], name: str) -> Value:
    """Return a remainder that is exact over all of int64, and not negative.

    Where the chip's own division is not exact, it takes none. With 2^63 added, x is two halves of
    32 bits. Each times its place value is brought below three moduli by Shoup's product, and the
    sum below one by three subtractions.
    """
    modulus = at[name]
    if k.divides_exactly:
        return x % modulus + k.where(x % modulus < 0, modulus, 0)
    low, high = x - (x >> 32 << 32), (x >> 32) + 2**31
    quotient = (high * at[f"{name}_high_ratio"] >> 31) + (low * at[f"{name}_low_ratio"] >> 31)
    x = high * at[f"{name}_high"] - quotient * modulus + low + at[f"{name}_shift"]
    for times in (4, 2, 1):
        less = x - modulus * times
        x = k.where(less < 0, x, less)
    return x


@loop_kernel(EmbeddingBagsOp)
def embedding_bags(
    k: LaunchBuilder,
    tables: Sequence[Term],
    ids: Term,
    offsets: Term | None,
    weights: Term | None,
    pooling: str,
    layout: Sequence[Sequence[Size]],
    id_steps: Sequence[str],
    weight_steps: Sequence[str],
) -> None:
    """Loop over the tables, so that the code does not grow with their number."""
    shapes, steps = tuple(x.shape for x in tables), {"ids": id_steps, "weights": weight_steps}
    heights, widths = zip(*shapes, strict=True)
    *lefts, total_width = itertools.accumulate(widths, initial=0)
    columns: dict[str, Sequence[Size]] = {"height": heights, "width": widths, "left": lefts}
    columns |= zip(column_names(id_steps, weight_steps), zip(*layout, strict=True), strict=True)
    for operand, functions in steps.items():
        for name in (f"{operand}_{n}" for n, step in enumerate(functions) if step == "remainder"):
            columns |= {} if k.divides_exactly else _remainder_columns(name, columns[name])
    # A column that is the same for all tables becomes a literal.
    varying = [name for name, column in columns.items() if len(set(column)) > 1]
    numbers = [columns[name][table] for table in range(len(tables)) for name in varying]
    lanes = min(sizes.power_of_two_above(max(widths)), _MOST_LANES)

    given = {"tables": tuple(tables), "shapes": shapes, "dtype": tables[0].dtype}
    found = Call(DenseTablesOp, given, [tables[0].type, TensorType.of((len(tables),), DType.i64)])
    first, places = map(k.input, found.results, ("first", "places"))
    entries = k.input(numbers_on(numbers), "layout")
    operands = {"ids": ids, "offsets": offsets, "weights": weights}
    vectors: dict[str, Buffer] = {name: k.input(x, name) for name, x in operands.items() if x}
    out, is_quiet = k.output("out"), not k.take_flags()

    def read(operand: str, row: Value, place: Value | int) -> Value:
        offset = (
            at[f"{operand}_start"] + row * at[f"{operand}_pitch"] + place * at[f"{operand}_step"]
        )
        x = vectors[operand].load(offset)
        x = x if x.dtype.is_float else x.to(DType.i64)
        for number, step in enumerate(steps.get(operand, ())):
            name = f"{operand}_{number}"
            x = (
                _remainder(k, x, at, name)
                if step == "remainder"
                else k.apply(step, x, at[name]).to(DType.i64)
            )
        return x

    def span(row: Value) -> tuple[Value | int, Value]:
        """Return where the bag's ids begin and end. The first bag must begin at 0."""
        if offsets is None:
            return 0, at["count"]
        begin = k.checked(
            read("offsets", row, 0), 0, k.where(row.eq(0), 0, at["count"]) + 1, is_quiet
        )
        after = k.apply("minimum", row + 1, at["bounds"] - 1)
        end = k.where(after > row, read("offsets", after, 0), at["count"])
        return begin.named("begin"), k.checked(end, begin, at["count"] + 1, is_quiet).named("end")

    def pool(row: Value, bag: tuple[Value | int, Value], column: Value | int) -> None:
        bounds = (None, at["width"] - column if any(n % lanes for n in widths) else None)
        total, taken = k.variable(k.full((1, lanes), 0.0), "total"), k.variable(0, "taken")
        for place in k.range(*bag, name="place"):
            index = read("ids", row, place).named("index")
            inside = k.checked(index, 0, at["height"], is_quiet).named("inside")
            vector = first.load(origin + inside * at["width"] + column, (1, lanes), bounds=bounds)
            vector = vector.to(DType.f32).named("vector")
            if weights is not None:
                vector *= read("weights", row, place).to(DType.f32)
            if pooling == "max":
                vector = k.where(taken.eq(0), vector, k.where(vector > total, vector, total))
            pooled = vector if pooling in ("none", "max") else total + vector
            is_kept = index.ne(at["padding"]) if set(columns["padding"]) != {-1} else None
            total.set(pooled if is_kept is None else k.where(is_kept, pooled, total))
            if pooling in ("mean", "max"):
                taken.set(taken + (1 if is_kept is None else is_kept.to(DType.i64)))
        if pooling == "mean":
            total.set(total / k.apply("maximum", taken, 1).to(DType.i32).to(DType.f32))
        out.store(total.to(out.dtype), row * total_width + at["left"] + column, bounds=bounds)

    for table in k.range(len(tables), name="table"):
        origin = places.load(table).named("origin")
        at = {name: k.index(column[0]) for name, column in columns.items() if name not in varying}
        at |= {x: entries.load(table * len(varying) + n).named(x) for n, x in enumerate(varying)}
        for row in k.parallel(k.results[0].shape[0], shift=table, name="row"):
            bag, is_wide = span(row), max(widths) > lanes
            for column in k.range(0, at["width"], lanes, name="column") if is_wide else [0]:
                pool(row, bag, column)
