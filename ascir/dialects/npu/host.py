"""What the host must learn from the device in a step: whether indices are good, and lengths."""

from __future__ import annotations

from typing import Any

from xdsl.irdl import traits_def

from ascir.ir import (
    Call,
    CallOp,
    DType,
    IntType,
    Size,
    TensorType,
    Term,
    check,
    is_tensor,
    leaves,
    parse_schema,
    sizes,
)
from ascir.ir.effects import OrderedEffects, SchemaEffects
from ascir.ir.types import IntListType


def _check_sizes(rows: Any, width: int) -> None:
    are_sizes = all(isinstance(n, int | sizes.Polynomial) for n in leaves(rows))
    check(are_sizes and all(len(row) == width for row in rows), f"an entry is not {width} sizes")


class CheckedIndexOp(CallOp):
    """Checks the bounds of an index and converts it, for an operator that checks nothing.

    The result has `dtype` and counts from the start. An index outside `lowest` to `limit` raises.
    Until the host sees that, the result names a place inside. With `skips` it is -1 instead, for a
    write that passes over a negative index.
    """

    name = "npu.checked_index"
    traits = traits_def(SchemaEffects())
    SCHEMA = parse_schema(
        "npu::checked_index(Tensor index, SymInt lowest, SymInt limit, ScalarType dtype, "
        "bool skips=False) -> Tensor"
    )

    def verify_call(self, index: Any, lowest: Any, limit: Any, dtype: Any, skips: Any) -> None:
        check(
            is_tensor(index) and index.type.dtype.is_integer, "the index is no tensor of integers"
        )
        _check_sizes([(lowest, limit)], 2)
        check(lowest in (0, -limit), "the range starts neither at 0 nor at minus its limit")
        check(
            self.results[0].type == TensorType.of(index.type.shape, dtype),
            "the type is wrong",
        )


def checked_index(
    index: Term, lowest: Size, limit: Size, dtype: DType, skips: bool = False
) -> Term:
    arguments = {"index": index, "lowest": lowest, "limit": limit, "dtype": dtype, "skips": skips}
    return Call(CheckedIndexOp, arguments, [TensorType.of(index.shape, dtype)]).result


class ReadOnHostOp(CallOp):
    """Copies a vector of integers to the host, to check indices and to get sequence lengths.

    The vector holds runs of indices and then runs of last keys. `indices` has `[count, lowest,
    limit]` for each run, and an index outside raises. With `lowest` above `limit` the run is of
    flags, and any but 0 raises. `lengths` has `[count, capacity]`, and a result: the lengths that
    reach those keys, or as one int the longest. In a captured graph each length is its capacity,
    and the indices are checked at each replay.
    """

    name = "npu.read_on_host"
    traits = traits_def(OrderedEffects())
    SCHEMA = parse_schema(
        "npu::read_on_host(Tensor numbers, *, int[][] indices=[], int[][] lengths=[]) -> Any[]"
    )

    def verify_call(self, numbers: Any, indices: Any, lengths: Any) -> None:
        _check_sizes(indices, 3)
        _check_sizes(lengths, 2)
        count = sizes.total(run[0] for run in (*indices, *lengths))
        fits = is_tensor(numbers) and numbers.type.data[:2] == ((count,), DType.i64)
        check(fits, f"the operand is not {count} integers of i64")
        check(len(self.results) == len(lengths), "there is not a result for each run of lengths")
        check(
            all(isinstance(t, IntType | IntListType) for t in self.result_types),
            "a result is no length",
        )
