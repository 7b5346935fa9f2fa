"""A formula as separate ATen calls, so that an operation's math is written only once."""

from __future__ import annotations

from typing import Any

from ascir.dialects.kernel import formulas
from ascir.dialects.kernel.formulas import Formula
from ascir.dialects.torch import build
from ascir.ir.terms import Term
from ascir.targets.inventory import Implementation, Quality, Query

_OVERLOADS = {
    **{name: f"{name}.Tensor" for name in ("add", "sub", "mul", "div")},
    "sum": "sum.dim_IntList",
    "mean": "mean.dim",
}


def unfused(entry: Implementation) -> Implementation:
    """The decomposition that goes with a kernel's entry."""

    def build(query: Query, *arguments: Any) -> Term:
        formula = entry.build(query, *arguments)
        assert isinstance(formula, Formula)
        return _calls(formula, {})

    return Implementation("separate_operations", entry.operations, Quality.DECOMPOSITION, build)


def _calls(formula: Formula, known: dict[Formula, Term]) -> Term:
    if formula not in known:
        known[formula] = _call(formula, [_calls(part, known) for part in formula.parts])
    return known[formula]


def _call(formula: Formula, parts: list[Term]) -> Term:
    match formula:
        case formulas.Read():
            return formula.term
        case formulas.Constant():
            return build.full((), formula.value, formula.dtype)
        case formulas.Apply(function="cast"):
            return build.cast(parts[0], formula.dtype)
        case formulas.Apply():
            return build.aten(_OVERLOADS.get(formula.function, formula.function), *parts)
        case formulas.Reduce():
            return build.aten(_OVERLOADS[formula.function], parts[0], (parts[0].rank - 1,), True)
        case formulas.Reshape():
            return build.reshape(parts[0], formula.shape)
        case formulas.Concat():
            return build.cat(parts, formula.axis)
    assert isinstance(formula, formulas.Reindex)
    (x,) = parts
    for axis, index in enumerate(formula.axes):
        assert index.follows == axis, "of the views, only slices are written out"
        x = build.narrow(x, axis, index.start, formula.shape[axis], index.step)
    return x
