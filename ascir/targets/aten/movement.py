"""Formulas of the operations that only move data. They are exact to the bit."""

from collections.abc import Sequence
from typing import Any

from ascir.analysis.content_rules import is_clamped, is_index_into
from ascir.dialects.kernel import formulas
from ascir.dialects.kernel.composites import as_int8
from ascir.dialects.kernel.formulas import Axis, Formula, Lookup, Reindex, read
from ascir.ir import Device, DType, Size, Term, layouts, require, shapes
from ascir.targets.inventory import Query, kernel


@kernel("aten.slice.Tensor")
def slice_(query: Query, x: Term, dim: int, start: Any, end: Any, step: Size) -> Formula:
    axis = dim % x.rank
    start, length = start or 0, query.result.shape[axis]
    require(isinstance(step, int), "the step is symbolic")
    assert isinstance(step, int)
    # Export takes each size to be 2 or more, so its type for a slice may not hold for 0 and 1.
    at_most, last = query.bounds.at_most, start + (length - 1) * step
    inside = at_most(0, start) and at_most(0, length) and at_most(last + 1, x.shape[axis])
    complete = at_most(x.shape[axis], last + step) or end == last + 1
    require(inside and complete, "the slice is not proved to lie inside its source")
    return formulas.narrow(read(x), axis, start, length, step)


@kernel("aten.select.int")
def select(query: Query, x: Term, dim: int, index: Size) -> Formula:
    axis, at_most = dim % x.rank, query.bounds.at_most
    if at_most(index, -1):
        index = index + x.shape[axis]
    inside = at_most(0, index) and at_most(index + 1, x.shape[axis])
    require(inside, "the index is not proved to lie inside its source")
    axes = (
        Axis(None, index) if a == axis else Axis(a - 1 if a > axis else a) for a in range(x.rank)
    )
    return Reindex(shapes.with_size(x.shape, axis), x.dtype, (read(x),), tuple(axes))


@kernel("aten.permute")
def permute(query: Query, x: Term, dims: Sequence[int]) -> Formula:
    return permuted(read(x), [dim % x.rank for dim in dims])


def permuted(x: Formula, order: Sequence[int]) -> Formula:
    axes = tuple(Axis(order.index(axis)) for axis in range(len(order)))
    return Reindex(tuple(x.shape[axis] for axis in order), x.dtype, (x,), axes)


@kernel("aten.expand")
def expand(query: Query, x: Term, size: Any, implicit: bool) -> Formula:
    return formulas.expand(read(x), query.result.shape)


@kernel("aten.reshape")
def reshape(query: Query, x: Term, shape: Any) -> Formula:
    provable = layouts.matching_axes(x.shape, query.result.shape) is not None
    require(provable, "the element counts are not proved equal")
    return formulas.reshape(read(x), query.result.shape)


@kernel("aten.clone", "aten.contiguous")
def duplicate(query: Query, x: Term, memory_format: Any) -> Formula:
    return read(x)


@kernel("aten.copy")
def overwrite(query: Query, destination: Term, source: Any) -> Formula:
    require(isinstance(source, Term), "the source is a number")
    return formulas.expand(read(source).to(destination.dtype), destination.shape)


@kernel("aten._to_copy")
def cast(query: Query, x: Term, dtype: Any) -> Formula:
    if query.result.dtype is DType.i8 and x.dtype.is_float and is_clamped(x, -128, 127):
        return as_int8(read(x).widened())
    return read(x).to(query.result.dtype)


@kernel("aten.full")
def fill(query: Query, size: Any, value: Any, dtype: Any, layout: Any, device: Any) -> Formula:
    require(layout is None and device == Device(), "it is not a plain tensor on the device")
    return formulas.expand(formulas.constant(value, query.result.dtype), query.result.shape)


@kernel("aten.embedding")
def embedding(query: Query, table: Term, indices: Term, *about_gradients: Any) -> Formula:
    require(table.rank == 2 and table.dtype.is_float, "the table is no floating-point matrix")
    require(indices.dtype in (DType.i32, DType.i64), "the indices are not integers")
    require(query.bounds.at_most(1, table.shape[0]), "the table may be empty")
    may_be_outside = not is_index_into(indices, table.shape[0], query.bounds)
    parts = read(table), read(indices)
    return Lookup((*indices.shape, table.shape[1]), table.dtype, parts, may_be_outside)


def _joined(query: Query, parts: list[Formula], axis: int) -> Formula:
    others = shapes.with_size(query.result.shape, axis)
    fitting = all(
        len(part.shape) == len(others) + 1 and shapes.with_size(part.shape, axis) == others
        for part in parts
    )
    require(fitting, "the operands' sizes are not proved equal")
    return formulas.concat([part.to(query.result.dtype) for part in parts], axis)


@kernel("aten.cat")
def cat(query: Query, tensors: Sequence[Term], dim: int) -> Formula:
    return _joined(query, [read(x) for x in tensors], dim % len(query.result.shape))


@kernel("aten.stack")
def stack(query: Query, tensors: Sequence[Term], dim: int) -> Formula:
    axis = dim % len(query.result.shape)
    parts = [formulas.reshape(read(x), (*x.shape[:axis], 1, *x.shape[axis:])) for x in tensors]
    return _joined(query, parts, axis)
