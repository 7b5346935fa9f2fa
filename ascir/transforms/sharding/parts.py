"""A part says which elements of an axis each rank holds. All ranks hold equally many."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TypeAlias

from ascir.ir import Bounds, Refusal, Shape, Size, require, sizes

_MOST_PIECES = 8
_cached = lru_cache(maxsize=256)  # Each layer asks what the one before it asked.


class Indivisible(Refusal):
    """An axis could be split, but not among this number of ranks."""


def period_of(size: Size) -> int:
    """Return the greatest constant that divides the size, such as 8 for `8*batch`."""
    return math.gcd(*(scale for _, scale in sizes.terms_of(size)))


@dataclass(frozen=True)
class Indices:
    """Each rank's indices in ascending order, for heads, channels or experts.

    Several ranks may hold one index, as with fewer key heads than ranks. The indices repeat after
    `period`, which is the whole axis unless that is symbolic.
    """

    period: int
    held: tuple[tuple[int, ...], ...]

    @staticmethod
    @_cached
    def even(size: int, ranks: int) -> Indices:
        if size % ranks:
            raise Indivisible(f"{size} elements do not divide among {ranks} ranks")
        step = size // ranks
        return Indices(size, tuple(tuple(range(n * step, (n + 1) * step)) for n in range(ranks)))

    def __hash__(self) -> int:
        return hash((self.period, len(self.held), self.held[0][-1:], self.held[-1][:1]))

    @cached_property
    def _known(self) -> frozenset[int]:
        return frozenset().union(*self.held)

    @property
    def is_complete(self) -> bool:
        """Whether each index has a rank. A packed axis gets its ranks slice by slice."""
        return len(self._known) == self.period

    @property
    def is_whole(self) -> bool:
        return all(len(own) == self.period for own in self.held)

    @property
    def is_disjoint(self) -> bool:
        return sum(map(len, self.held)) == len(self._known)

    @property
    def is_even(self) -> bool:
        """Whether the ranks hold equal runs, in their own order."""
        return [n for own in self.held for n in own] == list(range(self.period))

    def fits(self, size: Size) -> bool:
        return period_of(size) == self.period

    def local(self, size: Size) -> Size:
        require(self.fits(size), f"a size of {size} is not proved to be one of {self.period}")
        if len(set(map(len, self.held))) > 1:
            raise Indivisible("the ranks would hold parts of different sizes")
        return size // self.period * len(self.held[0])

    @_cached
    def completed(self) -> Indices:
        """Return the part in which every rank also holds what none was given."""
        rest = set(range(self.period)) - self._known
        return Indices(self.period, tuple(tuple(sorted(rest.union(own))) for own in self.held))

    @_cached
    def merged(self, other: Part) -> Indices:
        assert isinstance(other, Indices)
        common, pairs = self._known & other._known, list(zip(self.held, other.held, strict=True))
        agree = all(common.intersection(ours) == common.intersection(x) for ours, x in pairs)
        require(agree and self.period == other.period, "an axis would be split in two ways")
        return Indices(self.period, tuple(tuple(sorted({*ours, *x})) for ours, x in pairs))

    def _span(self, size: Size, start: Size, length: Size, step: int) -> range:
        if not (isinstance(size, int) and isinstance(start, int) and isinstance(length, int)):
            raise Refusal("it slices the split axis at a symbolic place")
        return range(start, start + length * step, step)

    @_cached
    def sliced(self, size: Size, start: Size, length: Size, step: int) -> Indices:
        span = self._span(size, start, length, step)
        return Indices(
            len(span), tuple(tuple(span.index(n) for n in own if n in span) for own in self.held)
        )

    @_cached
    def embedded(self, size: Size, start: Size, length: Size, step: int) -> Indices:
        """Return what is known of an axis of which this is a slice."""
        span = self._span(size, start, length, step)
        return Indices(period_of(size), tuple(tuple(span[n] for n in own) for own in self.held))

    @_cached
    def local_slice(self, size: Size, start: Size, length: Size, step: int) -> tuple[Size, int]:
        """Return the start and the step with which each rank takes its part of a slice."""
        span = self._span(size, start, length, step)
        first, *others = ([at for at, n in enumerate(own) if n in span] for own in self.held)
        steps = {b - a for a, b in itertools.pairwise(first)}
        if len(steps) > 1 or any(places != first for places in others):
            raise Indivisible("the ranks would take different slices")
        return min(first, default=0), min(steps, default=1)

    @staticmethod
    @_cached
    def reshaped(parts: tuple[Part | None, ...], old: Shape, new: Shape) -> Sequence[Part | None]:
        """Return the parts of the axes `new`, which have the same elements as the axes `old`."""
        before, after = _constant_suffix(old), _constant_suffix(new)
        require(not any(parts[: -len(before)]), "it merges the split axis with a symbolic one")
        split = [x if isinstance(x, Indices) else None for x in parts[-len(before) :]]
        period, have = math.prod(after), math.prod(before)
        both, by_rank = math.lcm(period, have), []
        for rank in range(len(next(filter(None, split)).held)):
            flat = list(range(both // have))
            for part, size in zip(split, before, strict=True):
                own = part.held[rank] if part else range(size)
                flat = [outer * size + n for outer in flat for n in own]
            axes = _coordinates(flat, after)
            if len(flat) != both // period * math.prod(map(len, axes)):
                raise Indivisible(f"{list(new)} does not divide among the ranks")
            by_rank.append(axes)
        found = (
            Indices(n, held) for n, held in zip(after, zip(*by_rank, strict=True), strict=True)
        )
        return [*[None] * (len(new) - len(after)), *(None if x.is_whole else x for x in found)]

    def ranges(self) -> Iterator[tuple[tuple[int, int], ...]]:
        """Yield each rank's indices as pairs of a start and an end."""
        for own in self.held:
            runs = itertools.groupby(enumerate(own), lambda pair: pair[1] - pair[0])
            yield tuple((run[0][1], run[-1][1] + 1) for run in (list(x) for _, x in runs))


def _constant_suffix(shape: Shape) -> list[int]:
    """Return the last sizes, as far as the constant factor of the last symbolic one."""
    symbolic = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    return list(map(period_of, shape[max(symbolic, default=0) :]))


def _coordinates(flat: Sequence[int], shape: Sequence[int]) -> list[tuple[int, ...]]:
    steps = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return [
        tuple(sorted({n // step % size for n in flat}))
        for size, step in zip(shape, steps, strict=True)
    ]


@dataclass(frozen=True)
class Tokens:
    """A run of each piece of a sequence, such as a prompt's text and an image's patches.

    A piece that does not divide is padded with copies of its last token. The axis may have other
    factors around the sequence, as `batch*tokens` has.
    """

    ranks: int
    pieces: tuple[Size, ...]
    bounds: Bounds = field(compare=False)
    outer: Size = 1
    inner: Size = 1

    is_complete, is_whole = True, False
    is_disjoint = False
    """The padding would count in a sum over the axis."""

    @property
    def length(self) -> Size:
        return sizes.total(self.pieces)

    @property
    def shares(self) -> list[Size]:
        """The number of tokens that a rank holds of each piece."""
        exact = (sizes.exact_quotient(piece, self.ranks) for piece in self.pieces)
        padded = ((piece + (self.ranks - 1)) // self.ranks for piece in self.pieces)
        return [up if n is None else n for n, up in zip(exact, padded, strict=True)]

    @property
    def ends(self) -> list[Size]:
        return list(itertools.accumulate(self.pieces, initial=0))

    def fits(self, size: Size) -> bool:
        return size == self.outer * self.length * self.inner

    def local(self, size: Size) -> Size:
        return self.outer * sizes.total(self.shares) * self.inner

    def completed(self) -> Tokens:
        return self

    def _cut_at(self, *places: Size) -> Tokens:
        ends = self.ends
        for place in dict.fromkeys(x for x in places if x not in ends):
            at = sum(self.bounds.at_most(end, place) for end in ends)
            is_inside = 0 < at < len(ends) and self.bounds.at_most(place, ends[at])
            require(is_inside and self.bounds.at_most(ends[at - 1], place), "its slices may cross")
            ends.insert(at, place)
        require(len(ends) <= _MOST_PIECES + 1, "the tokens are sliced in too many places")
        return replace(self, pieces=tuple(b - a for a, b in itertools.pairwise(ends)))

    def merged(self, other: Part) -> Tokens:
        assert isinstance(other, Tokens)
        same = (self.outer, self.length, self.inner) == (other.outer, other.length, other.inner)
        require(same, "an axis would be split in two ways")
        return self._cut_at(*other.ends)

    def _require_a_run(self, size: Size, length: Size, step: int) -> None:
        is_plain = (self.outer, self.inner, step) == (1, 1, 1) and self.length == size
        require(is_plain and length != 0, "it takes no run of tokens")

    def sliced(self, size: Size, start: Size, length: Size, step: int) -> Tokens:
        self._require_a_run(size, length, step)
        cut = self._cut_at(start, start + length)
        first, last = map(cut.ends.index, (start, start + length))
        return replace(self, pieces=cut.pieces[first:last])

    def embedded(self, size: Size, start: Size, length: Size, step: int) -> Tokens:
        self._require_a_run(length, length, step)
        pieces = (start, *self.pieces, size - start - length)
        return replace(self, pieces=tuple(piece for piece in pieces if piece != 0))

    def local_slice(self, size: Size, start: Size, length: Size, step: int) -> tuple[Size, int]:
        return sizes.total(self.shares[: self.ends.index(start)]), 1

    @staticmethod
    def reshaped(parts: tuple[Part | None, ...], old: Shape, new: Shape) -> Sequence[Part | None]:
        """Return the parts of the axes `new`, one of which must hold the whole sequence."""
        (axis, part), *others = ((n, x) for n, x in enumerate(parts) if isinstance(x, Tokens))
        require(not others and part.fits(old[axis]), "it merges two sequences")
        behind = part.inner * sizes.product(old[axis + 1 :])
        for axis, size in enumerate(new):
            inner = sizes.exact_quotient(behind, sizes.product(new[axis + 1 :]))
            if inner and (outer := sizes.exact_quotient(size, inner * part.length)):
                moved = replace(part, outer=outer, inner=inner)
                return [moved if n == axis else None for n in range(len(new))]
        raise Refusal("it spreads the tokens over several axes")


Part: TypeAlias = Indices | Tokens
Layout: TypeAlias = Mapping[int, Part]
"""The part of each split axis of a tensor. A tensor that every rank holds whole has none."""


def local_shape(shape: Shape, layout: Layout) -> Shape:
    return tuple(layout[n].local(size) if n in layout else size for n, size in enumerate(shape))
