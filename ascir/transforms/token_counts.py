"""This module proves that a tensor counts the tokens of each sequence, padding left out.

An indexer stores its keys without padding, and uses such counts to find a key's place again.
"""

from dataclasses import dataclass
from typing import Any

from ascir.analysis.views import RESHAPE, view_chain
from ascir.dialects.torch import build
from ascir.ir import DType, Size, TensorType, Term
from ascir.rewrite import Value
from ascir.transforms.helpers import arguments_of_call, operand_of


def _is_a_range(x: Any) -> bool:
    """Return whether the vector holds consecutive integers, from any start."""
    while (add := arguments_of_call(x, "aten.add.Tensor", alpha=1)) is not None:
        if (isinstance(add["other"], Value) and add["other"].rank) or add["self"].type != x.type:
            return False
        x = add["self"]
    return any(
        arguments_of_call(x, key) is not None for key in ("aten.arange", "aten.arange.start")
    )


def _counted_mask(prefix: Any) -> Value | None:
    """Return the mask, if this is its running sum along each row, after a 0."""
    pad = arguments_of_call(prefix, "aten.pad", pad=(1, 0), mode="constant")
    total = arguments_of_call(pad["self"], "aten.cumsum") if pad and not pad["value"] else None
    if total is None or total["self"].rank != 2 or total["dim"] not in (1, -1):
        return None
    mask: Value = total["self"]
    return mask if (mask.dtype, prefix.dtype) == (DType.bool, DType.i64) else None


@dataclass(frozen=True)
class TokenCounts:
    """`where(p < 0, p, tokens before place p)` for consecutive `p`, as `[batch, places + 1]`.

    A row never falls, and never rises by more than 1. The first `p` is not above 0, or else the
    last would be out of range.
    """

    counts: Value
    places: Size
    """The length of the mask, which no count exceeds."""

    @staticmethod
    def of(counts: Value) -> "TokenCounts | None":
        if counts.dtype is not DType.i64 or not (
            where := arguments_of_call(counts, "aten.where.self")
        ):
            return None
        p, lookup = where["self"], arguments_of_call(where["other"], "aten.index_select", dim=1)
        if not (
            lookup
            and p.dtype is DType.i64
            and _is_a_range(p)
            and (mask := _counted_mask(lookup["self"]))
        ):
            return None
        is_proved = (
            operand_of(where["condition"], "aten.lt.Scalar", other=0) is p
            and operand_of(lookup["index"], "aten.clamp_min", min=0) is p
            and counts.shape == (mask.shape[0], mask.shape[1] + 1)
        )
        return TokenCounts(counts, mask.shape[1]) if is_proved else None

    def is_read_by(self, x: Any) -> bool:
        """Return whether `[batch, n, 1]` holds `n` neighbouring counts of each sequence."""
        if not isinstance(x, Value) or x.shape[::2] != (self.counts.shape[0], 1) or x.rank != 3:
            return False
        chain = view_chain(x, RESHAPE, "aten.slice.Tensor")
        return chain.base is self.counts and all(
            view.result.shape[:1] == x.shape[:1]
            and view.result.shape[2:] in ((), (1,))
            and (view.arguments.get("dim", 1), view.arguments.get("step", 1)) == (1, 1)
            for view in chain.views
        )

    def is_first(self, x: Any) -> bool:
        """Return whether it is `counts[0, 0]`, which is the first `p`."""
        row = operand_of(x, "aten.select.int", dim=0, index=0)
        return operand_of(row, "aten.select.int", dim=0, index=0) is self.counts

    def slots(self) -> Term:
        """Plan the place of each sequence's first token, of its second and so on, and then -1."""
        batch, kind = self.counts.shape[0], TensorType.of(self.counts.shape, DType.i32)
        ranks = build.cat(
            [build.arange(self.places, DType.i64), build.full((1,), -1, DType.i64)], 0
        )
        ranks = build.contiguous(build.expand(ranks, (batch, self.places + 1)))
        found = build.aten(
            "searchsorted.Tensor", self.counts, ranks, out_int32=True, right=True, gives=kind
        )
        first = build.select(build.select(self.counts, 0, 0), 0, 0)
        return build.aten("add.Tensor", build.aten("sub.Tensor", found, 1), first)
