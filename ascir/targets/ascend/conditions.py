"""Checks that the contracts of torch_npu's operators have in common."""

from ascir.dialects.torch import build
from ascir.ir import DType, Size, TensorType, layouts, require, sizes
from ascir.ir.terms import Result, Term
from ascir.targets.inventory import Query


def require_series(query: Query, *series: str, lacking: str) -> None:
    require(query.target.series in series, f"{query.target} has no {lacking}")


def require_dtype(query: Query, x: Term, *dtypes: DType) -> None:
    require(x.dtype in query.target.dtypes, f"{query.target} has no {x.dtype}")
    require(x.dtype in dtypes, f"it takes {' or '.join(map(str, dtypes))}, not {x.dtype}")


def below(query: Query, left: Size, right: Size, reason: str) -> list[Size]:
    """Return the guards that keep `left` below `right`, or refuse if it is known not to be.

    A guard leaves a symbolic size open, so that a batch is neither assumed to fit nor restricted.
    """
    require(not query.bounds.at_most(right, left), reason)
    return [] if query.bounds.at_most(left + 1, right) else [sizes.apply("lt", left, right)]


def within(query: Query, size: Size, limit: int | None, what: str) -> list[Size]:
    """Return the guards that keep the size at least 1, and at most the limit if there is one."""
    guards = below(query, 0, size, f"{what} is 0")
    if limit is not None:
        guards += below(query, size, limit + 1, f"{what}, {size}, is above {limit}")
    return guards


def packed(weight: Term, transposed: bool) -> Term:
    """Plan a weight or bias in the call's one layout, whatever strides it has at run time."""
    stored = build.transpose(weight) if transposed else weight
    # Even a constant may be a slice of a larger weight. Only a new tensor is sure to be dense.
    is_new = isinstance(weight, Result) and not weight.call.aliased
    if is_new and weight.is_constant and layouts.is_contiguous(stored):
        return weight
    return build.transpose(build.contiguous(stored)) if transposed else build.contiguous(weight)


def require_rank(x: Term, lowest: int, highest: int = 8) -> None:
    require(lowest <= x.rank <= highest, f"it takes ranks {lowest} to {highest}")


def not_empty(query: Query, x: Term) -> list[Size]:
    """Return the guards of an operator that takes no empty tensor."""
    return [guard for size in x.shape for guard in within(query, size, None, "a size")]


def empty_rows(x: Term, kind: TensorType) -> Term:
    """Plan a result of a call whose only guard is that `x` has a row. It raises for any."""
    empty = TensorType.of((0, *kind.shape[1:]), kind.dtype)
    return build.reshape(
        build.aten("new_empty", x, empty.shape, dtype=kind.dtype, gives=empty), kind.shape
    )


def no_rows(x: Term, columns: Size, dtype: DType) -> list[Term]:
    """Plan the fallback of such a matmul."""
    return [empty_rows(x, TensorType.of((x.shape[0], columns), dtype))]


def widest_dtype(query: Query, *operands: Term) -> DType:
    """Return the one dtype in which an operator loses nothing of its operands or its result."""
    dtypes = {query.result.dtype, *(x.dtype for x in operands)}
    dtype = dtypes.pop() if len(dtypes) == 1 else DType.f32
    require(dtype in query.target.dtypes, f"{query.target} has no {dtype}")
    return dtype


class Rows:
    """The stored order of a tensor's rows, which an operator that treats all alike can keep."""

    def __init__(self, x: Term) -> None:
        leading = layouts.order_of(x.shape[:-1], x.strides[:-1])
        self.order = (*leading, x.rank - 1)

    def operand(self, x: Term, dtype: DType) -> Term:
        aligned = build.reshape(x, (1,) * (len(self.order) - x.rank) + x.shape)
        return build.contiguous(build.cast(build.permute(aligned, self.order), dtype))

    def result(self, x: Term, dtype: DType) -> Term:
        inverse = [self.order.index(axis) for axis in range(len(self.order))]
        return build.permute(build.cast(x, dtype), inverse)
