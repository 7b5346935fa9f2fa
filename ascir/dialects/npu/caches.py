"""Writes to caches, and attention over a paged one."""

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.irdl import traits_def

from ascir.dialects.kernel import Formula, formulas
from ascir.dialects.npu.attention import AttentionOp, aten_attention
from ascir.dialects.npu.experts import rows_of
from ascir.dialects.npu.fused import FusedOp, PureOp
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir import (
    Call,
    DType,
    Schema,
    Shape,
    Strides,
    TensorType,
    Term,
    check,
    parse_schema,
    shapes,
)
from ascir.ir.effects import PairedEffects
from ascir.ir.layouts import LayoutRule

INDEX_DTYPES = (DType.i32, DType.i64)


class _CacheLayout(LayoutRule):
    def strides(self, schema: Schema, arguments: Mapping[str, Any], shape: Shape) -> Strides | None:
        return next(tuple(x.strides) for x in arguments["caches"] if x.shape == shape)


class CacheWriteOp(FusedOp):
    """Does `cache[indices] = rows` for each cache. The indices apply to `axes`.

    The rows have the shape to which the indices broadcast, and then the cache's other axes. With
    `wraps` a negative index counts from the end. An index outside its axis raises. If two rows have
    the same index, either may stay, as in eager. The caches do not overlap.
    """

    traits = traits_def(PairedEffects(), _CacheLayout())
    SCHEMA = parse_schema(
        "npu::cache_write(Tensor(a!)[] caches, Tensor[] rows, Tensor[] indices, *, int[] axes, "
        "bool wraps=False) -> Tensor(a!)[]"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        caches, rows, indices, axes, wraps = arguments
        check(0 < len(caches) == len(rows), "there are not rows for each cache")
        check(0 < len(indices) == len(axes), "there is not an index for each axis")
        check(all(x.dtype in INDEX_DTYPES for x in indices), "an index is not i32 or i64")
        check(len({len(x.shape) for x in indices}) == 1, "the indices differ in rank")
        is_vector = [(len(x.shape), x.dtype) for x in indices] == [(1, DType.i64)]
        check(wraps or is_vector, "without 'wraps' the index must be one vector of i64")
        picked = shapes.broadcast(*(x.shape for x in indices))
        check(picked is not None, "the indices are not proved to broadcast")
        for cache, given in zip(caches, rows, strict=True):
            inner = [axis for axis in range(len(cache.shape) - 1) if axis in axes]
            check(list(axes) == inner, "the axes are not in order, and before the last")
            check(given.dtype is cache.dtype, "the rows have another dtype than the cache")
            fits = given.shape == (*(picked or ()), *other_axes(cache.shape, axes))
            check(fits, "the rows are not proved to fit the indices and the cache")
        return list(caches)


def other_axes(items: Sequence[Any], axes: Sequence[int]) -> tuple[Any, ...]:
    return tuple(item for axis, item in enumerate(items) if axis not in axes)


@CacheWriteOp.formula
def cache_write(
    caches: Sequence[formulas.Read],
    rows: Sequence[Formula],
    indices: Sequence[Formula],
    axes: tuple[int, ...],
    wraps: bool,
) -> Formula:
    writes = tuple(
        formulas.Scatter(cache.shape, cache.dtype, (given, *indices), cache.term, axes, wraps)
        for cache, given in zip(caches, rows, strict=True)
    )
    return formulas.Several(caches[0].shape, caches[0].dtype, writes)


def picked_at(axes: Sequence[int]) -> int:
    """Return where ATen puts the indices' axes: in place if they are adjacent, else first."""
    return axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0


@CacheWriteOp.decomposition
def aten_writes(
    caches: Sequence[Term], rows: Sequence[Term], indices: Sequence[Term], axes: Any, wraps: bool
) -> list[Term]:
    rank = indices[0].rank
    by_axis = tuple(map(dict(zip(axes, indices, strict=True)).get, range(axes[-1] + 1)))

    def write(cache: Term, given: Term) -> Term:
        others, place = range(rank, given.rank), picked_at(axes)
        given = build.permute(given, [*others[:place], *range(rank), *others[place:]])
        if wraps:
            return build.aten("index_put_", cache, by_axis, given, gives=cache.type)
        return build.aten("index_copy_", cache, axes[0], indices[0], given, gives=cache.type)

    return list(map(write, caches, rows))


class PagedAttentionOp(PureOp):
    """Computes attention over paged caches of shape `[blocks, heads, block, depth]`.

    A sequence's keys and values are the blocks that its row of the table names, end to end. With
    `wraps` a negative entry counts from the end. An entry out of range raises. A query with no key
    gives anything.
    """

    SCHEMA = parse_schema(
        "npu::paged_attention(Tensor query, Tensor keys, Tensor values, Tensor table, Tensor mask, "
        "*, float scale, bool wraps=True) -> Tensor"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        query, keys, values, table, mask, scale, _wraps = arguments
        check(len(table.shape) == 2, "the table is no matrix")
        check(table.dtype in INDEX_DTYPES, "the table is not i32 or i64")
        check(len(keys.shape) == 4 and keys == values, "the caches are not alike, and of rank 4")
        dense = TensorType.of(_gathered_shape(keys.shape, table.shape), keys.dtype)
        return AttentionOp.infer(query, dense, dense, mask, scale, False, None, None, None, False)


def _gathered_shape(cache: Shape, table: Shape) -> Shape:
    return table[0], cache[1], table[1] * cache[2], cache[3]


def gathered(cache: Term, table: Term, wraps: bool) -> Term:
    """Plan the blocks of each sequence end to end, as [batch, heads, length, depth]."""
    kind = TensorType.of((*table.shape, *cache.shape[1:]), cache.dtype)
    if wraps:
        blocks = build.aten("index.Tensor", cache, (table,), gives=kind)
    else:
        entries = build.reshape(table, (table.shape[0] * table.shape[1],))
        blocks = build.reshape(rows_of(cache, entries), kind.shape)
    return build.reshape(build.transpose(blocks, 1, 2), _gathered_shape(cache.shape, table.shape))


@PagedAttentionOp.decomposition
def gather_and_attend(
    q: Term, k: Term, v: Term, table: Term, mask: Term, scale: float, wraps: bool
) -> Term:
    k, v = (gathered(cache, table, wraps) for cache in (k, v))
    return aten_attention(q, k, v, mask, scale, False, None, None, None)


@samples
def _writes_and_one_query(dtype: DType) -> list[Call]:
    def write(axis: int, *shape: int) -> Call:
        caches = tuple(tensor(dtype, *shape) for _ in range(2))
        rows = tuple(tensor(dtype, 4, *other_axes(shape, [axis])) for _ in range(2))
        return CacheWriteOp.plan(caches, rows, (tensor(DType.i64, 4),), axes=(axis,))

    query, cache = tensor(dtype, 2, 8, 1, 128), tensor(dtype, 16, 2, 128, 128)
    table, mask = tensor(DType.i32, 2, 4), tensor(DType.bool, 2, 1, 1, 512)
    paged = PagedAttentionOp.plan(query, cache, cache, table, mask, scale=0.125)
    return [write(0, 1024, 8, 128), write(2, 2, 8, 512, 128), paged]
