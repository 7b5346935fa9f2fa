"""Formulas of the ATen operations that reduce over one axis."""

import math
from typing import Any

from ascir.dialects.kernel import Formula, apply, formulas, read, reduce
from ascir.dialects.kernel.composites import scaled, standardised
from ascir.ir import DType, Term, require
from ascir.targets.aten.movement import permuted
from ascir.targets.inventory import Query, kernel

_MOST_SUMMANDS = 32


def _require_last_axis(x: Term, dim: Any) -> None:
    dims = (dim,) if isinstance(dim, int) else dim or range(x.rank)
    require(x.rank and [d % x.rank for d in dims] == [x.rank - 1], "it is not over the last axis")


def _row(query: Query, x: Term, dim: Any) -> Formula:
    _require_last_axis(x, dim)
    require(query.result.dtype.is_float, "the result is not floating point")
    return read(x).to(query.result.dtype).widened()


def _result(query: Query, reduced: Formula) -> Formula:
    return formulas.reshape(reduced.to(query.result.dtype), query.result.shape)


def _any(condition: Formula) -> Formula:
    return apply("gt", reduce("max", condition.to(DType.f32)), 0)


def _along(query: Query, x: Term, dim: Any) -> tuple[Formula, int]:
    dims = dim or range(x.rank)
    require(x.rank and len(dims) == 1, "it is not over one axis")
    return _row(query, x, -1), dims[0] % x.rank


def _as_last(x: Formula, axis: int) -> Formula:
    others = [a for a in range(len(x.shape)) if a != axis]
    return x if axis == len(others) else permuted(x, [*others, axis])


@kernel("aten.sum.dim_IntList", "aten.mean.dim")
def total(query: Query, x: Term, dim: Any, keepdim: bool, dtype: Any) -> Formula:
    (rows, axis), name = _along(query, x, dim), query.operation.split(".")[1]
    count = x.shape[axis]
    if axis == x.rank - 1 or not (isinstance(count, int) and 0 < count <= _MOST_SUMMANDS):
        return _result(query, reduce(name, _as_last(rows, axis)))
    # As a sum of its layers, the lanes stay along the last axis, where the memory is adjacent.
    layers = (formulas.narrow(rows, axis, n, 1) for n in range(count))
    added = sum(layers, formulas.constant(0, rows.dtype))
    return _result(query, added / count if name == "mean" else added)


@kernel("aten.amax", "aten.amin")
def extreme(query: Query, x: Term, dim: Any, keepdim: bool) -> Formula:
    row = _as_last(*_along(query, x, dim))
    require(query.bounds.at_most(1, row.shape[-1]), "the axis may be empty, where eager raises")
    found = reduce("max", row) if query.operation == "aten.amax" else -reduce("max", -row)
    return _result(query, apply("select", _any(apply("ne", row, row)), math.nan, found))


@kernel("aten.any.dim")
def any_(query: Query, x: Term, dim: int, keepdim: bool) -> Formula:
    _require_last_axis(x, dim)
    return _result(query, _any(read(x).to(DType.bool)))


@kernel("aten.softmax.int", "aten._softmax", "aten.log_softmax.int", "aten._log_softmax")
def softmax(query: Query, x: Term, dim: int, widening: Any) -> Formula:
    row = _row(query, x, dim)
    shifted = row - reduce("max", row)
    powers = apply("exp", shifted)
    if "log" in query.operation:
        return _result(query, shifted - apply("log", reduce("sum", powers)))
    return _result(query, powers / reduce("sum", powers))


@kernel("aten.layer_norm")
def layer_norm(
    query: Query, x: Term, axes: Any, weight: Any, bias: Any, eps: float, cudnn: bool
) -> Formula:
    require(len(axes) == 1, "it is not over the last axis")
    normed = standardised(_row(query, x, -1), eps)
    return _result(query, scaled(normed, weight and read(weight), bias and read(bias)))
