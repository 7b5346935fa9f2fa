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


class Limits:
    """A contract's limits on sizes.

    A limit that the known sizes break is a refusal. One that they leave open becomes a guard on
    the call, so that a symbolic batch is neither assumed to fit nor restricted.
    """

    def __init__(self, query: Query) -> None:
        self.bounds = query.bounds
        self.guards: list[Size] = []

    def within(self, size: Size, limit: int | None, what: str) -> None:
        """Require that the size is at least 1, and at most the limit if there is one."""
        self._below(0, size, f"{what} is 0")
        if limit is not None:
            self._below(size, limit + 1, f"{what}, {size}, is above {limit}")

    def above(self, size: Size, limit: Size, reason: str) -> None:
        self._below(limit, size, reason)

    def _below(self, left: Size, right: Size, reason: str) -> None:
        require(not self.bounds.at_most(right, left), reason)
        guard = sizes.apply("lt", left, right)
        if not self.bounds.at_most(left + 1, right) and guard not in self.guards:
            self.guards.append(guard)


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
    limits = Limits(query)
    for size in x.shape:
        limits.within(size, None, "a size")
    return limits.guards


def no_rows(x: Term, columns: Size, dtype: DType) -> list[Term]:
    """Plan the fallback of a matmul whose only guard is that `x` has a row. It raises for any."""
    empty = TensorType.of((0, columns), dtype)
    result = build.aten("new_empty", x, empty.shape, dtype=dtype, gives=empty)
    return [build.reshape(result, (x.shape[0], columns))]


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
