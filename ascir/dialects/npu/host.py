"""These operations let the host check indices and learn sequence lengths from the device."""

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


def _check_index(index: Any, lowest: Any, limit: Any) -> None:
    check(is_tensor(index) and index.type.dtype.is_integer, "the index is no tensor of integers")
    _check_sizes([(lowest, limit)], 2)


class CheckedIndexOp(CallOp):
    """Checks the bounds of an index and converts it, for an operator that checks nothing.

    The result has `dtype` and counts from the start. An index outside `lowest` to `limit` raises.
    Until the host sees that, the result names a place inside. With `skips` it is -1 instead, for a
    write that passes over a negative index.
    """

    traits = traits_def(SchemaEffects())
    SCHEMA = parse_schema(
        "npu::checked_index(Tensor index, SymInt lowest, SymInt limit, ScalarType dtype, "
        "bool skips=False) -> Tensor"
    )

    def verify_call(self, index: Any, lowest: Any, limit: Any, dtype: Any, skips: Any) -> None:
        _check_index(index, lowest, limit)
        check(lowest in (0, -limit), "the range starts neither at 0 nor at minus its limit")
        check(self.results[0].type == TensorType.of(index.type.shape, dtype), "the type is wrong")


def checked_index(
    index: Term, lowest: Size, limit: Size, dtype: DType, skips: bool = False
) -> Term:
    arguments = {"index": index, "lowest": lowest, "limit": limit, "dtype": dtype, "skips": skips}
    return Call(CheckedIndexOp, arguments, [TensorType.of(index.shape, dtype)]).result


class HostRequestOp(CallOp):
    """A question about a tensor's elements. `hoist-host-reads` answers it with a merged read."""

    traits = traits_def(OrderedEffects())
    MAY_RUN_AT_LOAD = False


class CheckRangeOp(HostRequestOp):
    """Raises if an index is outside `lowest` to `limit`.

    With `blocking` it raises before the next operation runs, and otherwise before the step ends.
    """

    SCHEMA = parse_schema(
        "npu::check_range(Tensor index, SymInt lowest, SymInt limit, *, bool blocking=False) -> ()"
    )

    def verify_call(self, index: Any, lowest: Any, limit: Any, blocking: Any) -> None:
        _check_index(index, lowest, limit)


def check_range(index: Term, lowest: Size, limit: Size, blocking: bool = False) -> Call:
    arguments = {"index": index, "lowest": lowest, "limit": limit, "blocking": blocking}
    return Call(CheckRangeOp, arguments, [])


class CheckFlagsOp(HostRequestOp):
    """Raises if a kernel has flagged a bad id, before the next write to a buffer or an input."""

    SCHEMA = parse_schema("npu::check_flags(Tensor flags) -> ()")

    def verify_call(self, flags: Any) -> None:
        _check_index(flags, 1, 0)


class KeyLengthsOp(HostRequestOp):
    """Gives each sequence a length past which its mask keeps no key, or as one int the longest.

    The mask is `[batch, heads, queries, keys]`. A true element keeps a key, or with `drops` drops
    it, as -inf does. A length may be too long, since the mask still applies.
    """

    traits = traits_def(SchemaEffects())
    SCHEMA = parse_schema("npu::key_lengths(Tensor mask, *, bool drops=False) -> Any")

    def verify_call(self, mask: Any, drops: Any) -> None:
        check(is_tensor(mask) and len(mask.type.shape) == 4, "the mask is not of rank 4")
        check(isinstance(self.result_types[0], IntType | IntListType), "the result is no length")


def key_lengths(mask: Term, *, drops: bool = False, longest: bool = False) -> Term:
    kind = IntType() if longest else IntListType()
    return Call(KeyLengthsOp, {"mask": mask, "drops": drops}, [kind]).result


def masks_a_cache(mask: Term, key: Term) -> bool:
    """Return whether the mask may leave out the end of a cache, so that lengths repay a read."""
    spans_keys = mask.rank == key.rank == 4 and mask.shape[3] == key.shape[2] != 1
    return spans_keys and key.is_state and not mask.is_constant


HOST_REQUESTS = (CheckRangeOp, CheckFlagsOp, KeyLengthsOp)


class ReadOnHostOp(CallOp):
    """Copies a vector of integers to the host, to check indices and to get sequence lengths.

    The vector holds runs of indices and then runs of last keys. `indices` has `[count, lowest,
    limit]` for each run, and an index outside raises. With `lowest` above `limit` the run is of
    flags, and any but 0 raises. `lengths` has `[count, capacity]`, and a result: the lengths that
    reach those keys, or as one int the longest. In a captured graph each length is its capacity,
    and the indices are checked at each replay.
    """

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
        are_lengths = all(isinstance(t, IntType | IntListType) for t in self.result_types)
        check(are_lengths, "a result is no length")
