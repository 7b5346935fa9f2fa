"""These rules find a term's contents from its operands', on demand and once, with no tensor.

The rules know the canonical spellings. Of any other call, of an argument, and of whatever the
program writes to, only the dtype's range is known.
"""

import math
from typing import Any

from ascir.analysis.content_rules import arithmetic, logic, movement  # noqa: F401
from ascir.analysis.content_rules.site import RULES, NeedsOperands, Site
from ascir.analysis.contents import UNBOUNDED, Contents
from ascir.analysis.views import PERMUTE, peek_base
from ascir.dialects.torch.facts import Fact, operations_that
from ascir.ir import Bounds, DType, Size, TensorType, Term, terms_in

_KEEP_VALUES = (PERMUTE, *operations_that(Fact.RESHAPES))


def contents_of(term: Term, bounds: Bounds) -> Contents:
    pending = [term]
    while pending:
        top = pending[-1]
        if top.analysed is None:
            site = Site(top, bounds)
            rule = RULES.get(site.key)
            try:
                found = rule and rule(site, *site.arguments.values())
            except NeedsOperands:
                pending += terms_in(site.arguments.values())
                continue
            top.analysed = found or site.from_range(UNBOUNDED)
        pending.pop()
    contents: Contents = term.analysed
    return contents


def is_clamped(term: Term, low: int, high: int) -> bool:
    """Return whether a `clamp` keeps it in this range. The range of a float's contents is wider."""
    key, given = peek_base(term, *_KEEP_VALUES).definition or ("", {})
    ends: list[Any] = [given.get("min"), given.get("max")]
    return key == "aten.clamp" and all(type(x) in (int, float) and low <= x <= high for x in ends)


def _is_routed_place(term: Term, size: Size) -> bool:
    """Return whether it holds the sorted places of that many pairs, which a range cannot state."""
    places = peek_base(term, *_KEEP_VALUES)
    key, given = places.definition or ("", {})
    if key == "torch.npu.npu_moe_init_routing_v2":
        modes = given["active_num"], given["active_expert_range"], given["drop_pad_mode"]
        key = "npu.route" if modes == (size, (0, given["expert_num"]), 0) else key
    return key == "npu.route" and places.type == TensorType.of((size,), DType.i32)


def is_index_into(term: Term, size: Size, bounds: Bounds) -> bool:
    """Return whether each element is proved to lie in `range(size)`."""
    if _is_routed_place(term, size):
        return True
    low, high = contents_of(term, bounds).range
    return low >= 0 and math.isfinite(high) and bounds.at_most(int(high) + 1, size)
