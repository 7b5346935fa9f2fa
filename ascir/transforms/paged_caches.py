"""Recognises keys or values that were gathered from a paged cache through a block table."""

from __future__ import annotations

from typing import NamedTuple

from ascir.dialects.npu.caches import INDEX_DTYPES
from ascir.dialects.torch import build
from ascir.ir import Shape, Strides, Term, layouts, sizes
from ascir.ir.terms import Result
from ascir.rewrite import Node, Value
from ascir.transforms.helpers import viewed

_MOVES = ("aten.reshape", "aten.permute", "aten.clone", "aten.contiguous")
_GATHERS = ("aten.index.Tensor", "aten.index_select")


class Pages(NamedTuple):
    cache: Term
    """As [blocks, heads, block, depth]."""
    table: Term
    source: Term
    """The table as the program has it."""
    wraps: bool
    """Whether a negative entry counts from the end, where `index_select` raises."""


def _picked_by(gather: Node) -> tuple[Value, Value] | None:
    cache, *rest = gather.all_args().values()
    indices = rest[0] if gather.key == "aten.index.Tensor" else [rest[1]] * (rest[0] == 0)
    if len(indices) != 1 or indices[0] is None or indices[0].dtype not in INDEX_DTYPES:
        return None
    return (cache, indices[0]) if cache.rank >= 3 else None


def _moves_behind(x: Term) -> tuple[Term, list[tuple[Shape, tuple[int, ...] | None]]]:
    """The source, and from first to last the shape after each move, with a permutation's order."""
    moves = []
    while True:
        if isinstance(x, Result) and x.call.key in _MOVES:
            moves.append((x.shape, x.call.arguments.get("dims")))
            x = x.call.operands[0]
        elif isinstance(x, Value) and x.is_only_used_once and (move := x.made_by(*_MOVES)):
            moves.append((x.shape, move.all_args().get("dims")))
            x = viewed(move)
        else:
            return x, moves[::-1]


def _by_block(x: Term, wanted: Shape) -> Strides | None:
    """The strides in the gathered tensor of `x`, once its keys are cut into blocks again."""
    source, moves = _moves_behind(x)
    shape, strides = source.shape, layouts.dense_strides(source.shape)
    for number, (after, order) in enumerate(moves):
        if order is not None:
            shape, strides = after, tuple(strides[axis] for axis in order)
        elif (found := layouts.view_strides(shape, strides, after)) is not None:
            shape, strides = after, found
        elif any(order and list(order) != sorted(order) for _, order in moves[number:]):
            return None
        else:
            break  # It copies, and from here on the elements keep their order.
    return layouts.view_strides(shape, strides, wanted)


def pages_of(x: Term) -> Pages | None:
    """For `x` of [batch, heads, keys, depth]."""
    source, _ = _moves_behind(x)
    gather = (
        source.made_by(*_GATHERS)
        if isinstance(source, Value) and source.is_only_used_once
        else None
    )
    if gather is None or (picked := _picked_by(gather)) is None:
        return None
    (cache, table), (batch, heads, keys, depth) = picked, x.shape
    count = sizes.exact_quotient(sizes.product(table.shape), batch)
    block = None if count is None else sizes.exact_quotient(keys, count)
    if count is None or block is None or sizes.product(cache.shape[1:]) != heads * block * depth:
        return None
    wanted = (batch, heads, count, block, depth)
    if (strides := _by_block(x, wanted)) is None:
        return None
    for order in ((0, 2, 3, 1, 4), (0, 2, 1, 3, 4)):
        if layouts.same_strides(wanted, strides, layouts.dense_strides(wanted, order)):
            stored = build.reshape(cache, (cache.shape[0], *(wanted[axis] for axis in order[2:])))
            by_head = build.transpose(stored, 1, 2) if order[2] == 3 else stored
            wraps = gather.key == "aten.index.Tensor"
            return Pages(by_head, build.reshape(table, (batch, count)), table, wraps)
    return None
