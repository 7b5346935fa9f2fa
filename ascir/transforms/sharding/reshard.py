"""Plans the calls that bring a tensor from one layout to another."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ascir.dialects.torch import build
from ascir.ir import DType, Size, Term, shapes, sizes
from ascir.transforms.sharding.parts import Indices, Layout, Part, Tokens, local_shape

_I64 = DType.i64


def _arithmetic(name: str, x: Term, other: Term | Size) -> Term:
    is_neutral = isinstance(other, int) and other == (name == "mul")
    return x if is_neutral else build.aten(f"{name}.Tensor", x, other)


def _joined(parts: Sequence[Term], axis: int) -> Term:
    return parts[0] if len(parts) == 1 else build.cat(parts, axis)


def _unflattened(x: Term, axis: int, *extents: Size) -> Term:
    return build.reshape(x, shapes.with_size(x.shape, axis, *extents))


def _to_front(x: Term, axis: int) -> Term:
    return build.permute(x, (axis, *(n for n in range(x.rank) if n != axis)))


def _from_front(x: Term, axis: int) -> Term:
    return build.permute(x, (*range(1, axis + 1), 0, *range(axis + 1, x.rank)))


def _along_sequence(
    x: Term, axis: int, part: Tokens, length: Size, change: Callable[[Term, int], Term]
) -> Term:
    """Apply a change to the sequence, as an axis of its own."""
    outer, inner = ([] if n == 1 else [n] for n in (part.outer, part.inner))
    result = change(_unflattened(x, axis, *outer, length, *inner), at := axis + len(outer))
    size = part.outer * result.shape[at] * part.inner
    return build.reshape(result, shapes.with_size(x.shape, axis, size))


class Resharder:
    """The ranks run one program, so all that tells them apart is in their weights."""

    def __init__(self, ranks: int, own_indices: Callable[[Indices], Term]) -> None:
        """`own_indices` gives the weight that holds a rank's indices."""
        self.ranks, self._own_indices = ranks, own_indices
        self._planned: dict[tuple[str, Any], Term] = {}

    def _once(self, kind: str, part: Any, plan: Callable[[], Term]) -> Term:
        if (kind, part) not in self._planned:
            self._planned[kind, part] = plan()
        return self._planned[kind, part]

    @functools.cached_property
    def rank(self) -> Term:
        """The rank's number, in a tensor of one element."""
        return self._own_indices(Indices.even(self.ranks, self.ranks))

    def on_first_rank(self, x: Term) -> Term:
        """Plan `x` as a partial sum, which is zero on all ranks but the first."""
        is_first = self._once("first", None, lambda: build.compare("eq", self.rank, 0))
        return build.where(build.reshape(is_first, ()), x, 0, x.dtype)

    def selected(self, x: Term, layout: Layout) -> Term:
        """Plan the rank's part of a whole tensor."""
        shape = local_shape(x.shape, layout)
        for axis, part in layout.items():
            if isinstance(part, Tokens):
                own = self._once("own", part, functools.partial(self._tokens_of, self.rank, part))
                length = x.shape[axis] // (part.outer * part.inner)
                x = _along_sequence(x, axis, part, length, functools.partial(_picked, own))
            else:
                repeats = [n] if (n := x.shape[axis] // part.period) != 1 else []
                x = _unflattened(x, axis, *repeats, part.period)
                x = _picked(self._own_indices(part), x, axis + len(repeats))
                x = build.reshape(
                    x, (*x.shape[:axis], shape[axis], *x.shape[axis + len(repeats) + 1 :])
                )
        return x

    def gathered(self, x: Term, axis: int, part: Part) -> Term:
        """Plan the whole of a tensor that is split into tokens, or evenly."""
        if isinstance(part, Indices):
            each = _unflattened(build.all_gather(x, self.ranks), 0, self.ranks, x.shape[0])
            shape = shapes.with_size(x.shape, axis, self.ranks * x.shape[axis])
            return build.reshape(_from_front(each, axis), shape)

        def gather(y: Term, at: int) -> Term:
            by_rank = build.all_gather(_to_front(y, at), self.ranks)
            return build.contiguous(_from_front(self.in_order(by_rank, part), at))

        return _along_sequence(x, axis, part, sizes.total(part.shares), gather)

    def in_order(self, x: Term, part: Tokens) -> Term:
        """Plan the sequence without padding, from a first axis that has each rank's tokens."""
        if len(part.pieces) == 1:
            return build.narrow(x, 0, 0, part.length)
        return _picked(self._once("order", part, lambda: _places(part)), x, 0)

    def by_rank(self, x: Term, part: Tokens) -> Term:
        """Plan the inverse of `in_order`."""
        if part.shares == [sizes.exact_quotient(part.length, self.ranks)]:
            return x
        every = build.arange(self.ranks, _I64)
        return _picked(self._once("every", part, lambda: self._tokens_of(every, part)), x, 0)

    @staticmethod
    def _tokens_of(ranks: Term, part: Tokens) -> Term:
        """Plan the positions of these ranks' tokens, with the last of a piece as its padding."""
        column, runs = build.reshape(ranks, (*ranks.shape, 1)), []
        for start, piece, share in zip(part.ends, part.pieces, part.shares, strict=False):
            own = _arithmetic("add", _arithmetic("mul", column, share), build.arange(share, _I64))
            runs.append(_arithmetic("add", build.aten("clamp", own, None, piece - 1), start))
        return build.reshape(both := _joined(runs, 1), (sizes.product(both.shape),))


def _picked(index: Term, x: Term, axis: int) -> Term:
    return build.index_select(x, axis, index)


def _places(part: Tokens) -> Term:
    """Plan where each token lies among those of all ranks, one rank after the other."""
    runs, before = [], sizes.total(())
    for piece, share in zip(part.pieces, part.shares, strict=True):
        tokens = build.arange(piece, _I64)
        ranks = build.aten("div.Tensor_mode", tokens, share, rounding_mode="floor")
        skipped = _arithmetic("mul", ranks, sizes.total(part.shares) - share)
        runs.append(_arithmetic("add", _arithmetic("add", tokens, skipped), before))
        before += share
    return _joined(runs, 0)
