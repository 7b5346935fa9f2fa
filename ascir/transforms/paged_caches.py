"""This module recognises keys or values that a block table gathers from a paged cache."""

from typing import NamedTuple

from ascir.analysis.views import COPIES, PERMUTE, RESHAPE, base_of, view_chain
from ascir.dialects.torch import build
from ascir.ir import Bounds, Term, layouts, sizes
from ascir.rewrite import Value
from ascir.transforms.helpers import row_lookup


class Pages(NamedTuple):
    cache: Term
    """The cache as [blocks, heads, block, depth]."""
    table: Term
    source: Term
    """The table as the program has it."""
    wraps: bool
    """Whether a negative entry counts from the end, where `index_select` raises."""


def _is_private(x: Term) -> bool:
    return not isinstance(x, Value) or x.is_only_used_once


def pages_of(x: Term, bounds: Bounds) -> Pages | None:
    """Return the pages that `x`, which is [batch, heads, keys, depth], was gathered from."""
    # The last reshapes keep the elements' order even if they copy, so they need no strides.
    permuted = base_of(x, RESHAPE, *COPIES, where=_is_private)
    chain = view_chain(permuted, RESHAPE, PERMUTE, *COPIES, where=_is_private)
    gather = (
        chain.base.producer if isinstance(chain.base, Value) and _is_private(chain.base) else None
    )
    if gather is None or (lookup := row_lookup(gather)) is None or lookup[0].rank < 3:
        return None
    (cache, table), (batch, heads, keys, depth) = lookup, x.shape
    count = sizes.exact_quotient(sizes.product(table.shape), batch)
    block = None if count is None else sizes.exact_quotient(keys, count)
    if count is None or block is None or sizes.product(cache.shape[1:]) != heads * block * depth:
        return None
    wanted, address = (batch, heads, count, block, depth), chain.address(bounds)
    if not address or not (strides := layouts.view_strides(permuted.shape, address.scales, wanted)):
        return None
    for order in ((0, 2, 3, 1, 4), (0, 2, 1, 3, 4)):
        if layouts.same_strides(wanted, strides, layouts.dense_strides(wanted, order)):
            stored = build.reshape(cache, (cache.shape[0], *(wanted[axis] for axis in order[2:])))
            by_head = build.transpose(stored, 1, 2) if order[2] == 3 else stored
            wraps = gather.key == "aten.index.Tensor"
            return Pages(by_head, build.reshape(table, (batch, count)), table, wraps)
    return None
