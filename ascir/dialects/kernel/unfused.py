"""A formula as separate ATen calls, so that an operation's math is written only once."""

from ascir.dialects.kernel import formulas
from ascir.dialects.kernel.formulas import Formula
from ascir.dialects.kernel.primitives import FUNCTIONS, REDUCTIONS
from ascir.dialects.torch import build
from ascir.ir import Term


def unfused(formula: Formula, known: dict[Formula, Term] | None = None) -> Term:
    known = {} if known is None else known
    if formula not in known:
        known[formula] = _call(formula, [unfused(part, known) for part in formula.parts])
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
            return build.aten(FUNCTIONS[formula.function].aten, *parts, gives=formula.dtype)
        case formulas.Reduce():
            last = (parts[0].rank - 1,)
            return build.aten(REDUCTIONS[formula.function].aten, parts[0], last, True)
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
