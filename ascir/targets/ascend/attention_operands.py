"""The layouts, masks and cost that the vendor's attention operators share.

They drop a key where the mask is true, scale by 1 unless told otherwise, and need a mask tensor
even to be causal. What they give a query with no key is not documented.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ascir.analysis.contents import Band
from ascir.analysis.views import PERMUTE, RESHAPE, VIEWS, peek_base
from ascir.dialects.npu.attention import inside_band, of_rank_4
from ascir.dialects.torch import build
from ascir.ir import DType, Refusal, Size, Term, layouts, require, required
from ascir.targets.ascend.conditions import within
from ascir.targets.inventory import Query
from ascir.targets.timing import Speeds
from ascir.targets.work import attention_time

_SPARSE_MASK_SIZE = 2048
UNLIMITED = 2147483647
WINDOWED_MASK, WHOLE_MASK, TOP_LEFT_CAUSAL, BOTTOM_RIGHT_CAUSAL, BAND = range(5)
CORRECT_MASKED_ROWS = 2
MASK_OPTIONS = ("atten_mask", "sparse_mode", "inner_precise")
"""The arguments about masks that all of them share. The last chooses only the precision."""


def _windows(given: Mapping[str, Any]) -> list[Any]:
    """Return the keys kept before and after the diagonal, which one family spells 'tockens'."""
    return [given.get(f"{x}_tockens", given.get(f"{x}_tokens")) for x in ("pre", "next")]


def vendor_attention_time(given: Mapping[str, Any], speeds: Speeds) -> float:
    query, axis = given["query"], given["input_layout"].index("S")
    queries, keys, mode = query.shape[axis], given["key"].shape[axis], given["sparse_mode"]
    if given.get("block_table") is not None:
        keys = given["atten_mask"].shape[-1]
    shift = keys - queries if mode > TOP_LEFT_CAUSAL else 0
    before, after = _windows(given)
    has_windows = mode in (WINDOWED_MASK, BAND)
    band = Band(before - shift, after + shift) if has_windows else Band(None, shift)
    return attention_time(query, queries, keys, band, speeds)


@dataclass(frozen=True)
class Layout:
    name: str
    order: tuple[int, ...]
    """The order of [batch, heads, length, depth]. A name of three letters merges the last two."""

    def operand(self, x: Term) -> Term:
        dense = build.contiguous(build.permute(x, self.order))
        if len(self.name) == 4:
            return dense
        return build.reshape(dense, (*dense.shape[:2], dense.shape[2] * dense.shape[3]))

    def result(self, query: Query, attended: Term, q: Term) -> Term:
        """Undo `operand` for a result like `q`, and zero the rows that the operation zeroes."""
        result = build.reshape(attended, tuple(q.shape[axis] for axis in self.order))
        if query.arguments.get("zeroes_empty") and (mask := query.arguments["mask"]):
            has_key = build.permute(keeps_a_key(mask), self.order)
            result = build.where(has_key, result, 0, result.dtype)
        return self.by_head(result, q.shape[3])

    def by_head(self, x: Term, depth: Size) -> Term:
        """Undo `operand`: view a tensor in this layout as [batch, heads, length, depth]."""
        if x.rank == 3:
            x = build.reshape(x, (*x.shape[:2], x.shape[2] // depth, depth))
        return build.permute(x, [self.order.index(axis) for axis in range(4)])


BSND, BNSD = Layout("BSND", (0, 2, 1, 3)), Layout("BNSD", (0, 1, 2, 3))
SBH = Layout("SBH", (2, 0, 1, 3))
_LAYOUTS = {layout.name: layout for layout in (BSND, BNSD, SBH)}


def by_head(layout_name: str, heads: int, *operands: Term) -> tuple[Layout, list[Term]]:
    """Return a vendor call's layout, and its operands in BNSD. The first is the query."""
    layout = required(_LAYOUTS.get(layout_name), f"the layout is {layout_name}")
    width = operands[0].shape[-1]
    return layout, [layout.by_head(x, width // heads if layout is SBH else width) for x in operands]


def masking_of(given: Mapping[str, Any], queries: Size, keys: Size) -> dict[str, Any]:
    """Translate a vendor call's mask, sparse mode and windows to arguments of `npu.attention`."""
    dropped, mode, (before, after) = given["atten_mask"], given["sparse_mode"], _windows(given)
    require(mode in range(BAND + 1), f"the sparse mode is {mode}")
    if dropped is None:  # The vendor then ignores the mode and the windows.
        return {}
    if mode == TOP_LEFT_CAUSAL:
        return {"causal": True}
    if mode == BOTTOM_RIGHT_CAUSAL:
        return {"after": keys - queries}
    if mode == BAND:
        return {"before": before + queries - keys, "after": after + keys - queries}
    require(dropped.rank != 3 or dropped.shape[0] == 1, "the mask has no axis for the heads")
    kept = build.aten("logical_not", dropped, gives=DType.bool)
    if mode == WINDOWED_MASK and (before, after) != (UNLIMITED, UNLIMITED):
        kept = build.aten("logical_and", kept, inside_band(queries, keys, before, after))
    return {"mask": kept}


def _takes_any_layout(x: Term) -> bool:
    """Return whether a kernel will write the tensor, which it can do in any layout."""
    x = peek_base(x, PERMUTE, RESHAPE)
    key, given = x.definition or ("", {})
    if key != "aten.cat":
        return False
    # Earlier keys that come in are joined to be returned, in the layout that they have.
    is_computed = all(peek_base(part, *VIEWS).definition for part in given["tensors"])
    return bool(given["dim"] == x.rank - 1 or is_computed)


def fewest_copies(operands: Sequence[Term], *choices: Layout) -> Layout:
    """Return the layout in which most operands already lie. A tie goes to the first.

    Put BSND first, since an output projection reads it without a copy.
    """
    fixed = [x for x in operands if not _takes_any_layout(x)]
    dense = [sum(layouts.is_contiguous(build.permute(x, c.order)) for x in fixed) for c in choices]
    return choices[dense.index(max(dense))]


def static_heads(q: Term, k: Term, v: Term) -> tuple[int, int, int]:
    heads, key_heads, depth = q.shape[1], k.shape[1], q.shape[3]
    if not (isinstance(heads, int) and isinstance(key_heads, int) and isinstance(depth, int)):
        raise Refusal("the number or the depth of the heads is symbolic")
    require(1 <= heads <= 256, f"there are {heads} heads, not 1 to 256")
    require(1 <= depth <= 512, f"the depth, {depth}, is not 1 to 512")
    require(v.shape[3] == depth, "the values are deeper than the keys")
    return heads, key_heads, depth


def dropped_keys(mask: Term, q: Term, keys: Size, *, per_batch: bool = False) -> Term:
    """Plan the mask in the vendor's polarity, as [1 or B, 1, Sq, Skv] or [B, N, Sq, Skv]."""
    mask = of_rank_4(mask)
    batch = q.shape[0] if per_batch or mask.shape[1] != 1 else mask.shape[0]
    shape = (batch, mask.shape[1], q.shape[2], keys)
    return build.contiguous(build.expand(build.aten("logical_not", mask), shape))


def above_diagonal(rows: Any, columns: Any) -> Term:
    return build.aten("triu", build.full((rows, columns), True, DType.bool), 1)


def sparse_mask(mode: int) -> dict[str, Any]:
    """Return the arguments of a causal or banded mode, which all take one fixed mask."""
    return {"atten_mask": above_diagonal(_SPARSE_MASK_SIZE, _SPARSE_MASK_SIZE), "sparse_mode": mode}


def size_guards(query: Query, q: Term, keys: Size, most: tuple[int, int, int]) -> list[Size]:
    """Return the guards that keep the batch, the queries and the keys within `most`."""
    most_batch, most_queries, most_keys = most
    guards = within(query, q.shape[0], most_batch, "the batch")
    guards += within(query, q.shape[2], most_queries, "the number of queries")
    return guards + within(query, keys, most_keys, "the number of keys")


def keeps_a_key(mask: Term) -> Term:
    return build.aten("any.dim", of_rank_4(mask), 3, True)


def with_shallow_values(attend: Callable[..., Term]) -> Callable[..., Term]:
    """Pad values that are shallower than the keys, since the vendor's pages disagree on those."""

    @functools.wraps(attend)
    def padded(query: Query, q: Term, k: Term, v: Term, *rest: Any) -> Term:
        if not query.bounds.at_most(v.shape[3] + 1, k.shape[3]):
            return attend(query, q, k, v, *rest)
        zeros = build.full((), 0, v.dtype)
        wide = build.cat([v, build.expand(zeros, (*v.shape[:3], k.shape[3] - v.shape[3]))], 3)
        return build.narrow(attend(query, q, k, wide, *rest), 3, 0, v.shape[3])

    return padded
