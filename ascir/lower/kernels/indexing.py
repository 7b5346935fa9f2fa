"""Affine indices over the loops of a segment, and the refinements that keep them affine."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ascir.ir import Bounds, Shape, Size, layouts, sizes


class Index(NamedTuple):
    """An index that is `offset` plus each loop's counter times its scale. No scale is negative."""

    offset: Size = 0
    scales: tuple[tuple[int, Size], ...] = ()

    def scale_of(self, loop: int) -> Size:
        return next((scale for own, scale in self.scales if own == loop), 0)


def combine(parts: Iterable[tuple[Index, Size]], offset: Size = 0) -> Index:
    """Return the sum of indices, each times a factor."""
    scales: dict[int, Size] = {}
    for index, factor in parts:
        offset = offset + index.offset * factor
        for loop, scale in index.scales:
            scales[loop] = scales.get(loop, 0) + scale * factor
    return Index(offset, tuple(sorted((k, s) for k, s in scales.items() if s != 0)))


class NotAffine(Exception):
    """No refinement of the loops makes the index affine."""


@dataclass
class Refine(Exception):
    """The index would be affine over each of these domains, which together make up the old one."""

    domains: Sequence[Domain]


@dataclass
class CutReduction(Exception):
    """The index would be affine on each side of this point of a reduction's loop."""

    point: int


@dataclass(frozen=True)
class Domain:
    """A box of loops, and the element of the output that each of its points computes."""

    extents: dict[int, Size]
    """The extent of each loop, outermost first. No extent is 1."""
    point: tuple[Index, ...]

    @staticmethod
    def covering(shape: Shape, order: Sequence[int]) -> Domain:
        extents = {axis: shape[axis] for axis in order if shape[axis] != 1}
        point = (Index(0, ((axis, 1),) if axis in extents else ()) for axis in range(len(shape)))
        return Domain(extents, tuple(point))

    def reducing(self, loop: int, extent: Size) -> Domain:
        """Return the domain with a reduction's own loop, which has a negative number."""
        return Domain({**self.extents, loop: extent}, self.point)

    def highest(self, index: Index) -> Size:
        reach = (scale * (self.extents[loop] - 1) for loop, scale in index.scales)
        return sizes.total((index.offset, *reach))

    def _substituted(self, loop: int, start: Size, parts: Sequence[tuple[Size, Size]]) -> Domain:
        """Replace the loop's counter by `start` plus new loops, each given as (extent, scale)."""
        if loop < 0:
            raise NotAffine  # A reduction's loop stays whole.
        fresh = max(self.extents) + 1
        added = {fresh + k: part for k, part in enumerate(parts) if part[0] != 1}
        counter = Index(start, tuple((new, scale) for new, (_, scale) in added.items()))
        extents: dict[int, Size] = {}
        for old, extent in self.extents.items():
            if old < 0:
                continue
            extents |= (
                {new: size for new, (size, _) in added.items()} if old == loop else {old: extent}
            )
        point = []
        for index in self.point:
            rest = Index(index.offset, tuple(pair for pair in index.scales if pair[0] != loop))
            point.append(combine([(rest, 1), (counter, index.scale_of(loop))]))
        return Domain(extents, tuple(point))

    def split(self, loop: int, outer: Size, inner: Size) -> Domain:
        return self._substituted(loop, 0, [(outer, inner), (inner, 1)])

    def cut(self, loop: int, points: Sequence[Size]) -> list[Domain]:
        ends = [0, *points, self.extents[loop]]
        match ends:
            case [0, int(point), int(end)] if loop < 0 and 1 < point < end - 1:
                raise CutReduction(point)
        pieces = itertools.pairwise(ends)
        return [self._substituted(loop, low, [(high - low, 1)]) for low, high in pieces]


def _outermost(index: Index) -> tuple[int, Size]:
    if not index.scales:
        raise NotAffine
    return max(index.scales, key=lambda pair: sizes.typical(pair[1]))


def _divide(index: Index, size: Size, domain: Domain, bounds: Bounds) -> tuple[Index, Index]:
    """Return `divmod(index, size)`."""
    carried: Size
    if isinstance(index.offset, int) and isinstance(size, int):
        carried = index.offset // size
    else:
        carried = sizes.exact_quotient(index.offset, size) or 0
    quotients = {loop: sizes.exact_quotient(scale, size) for loop, scale in index.scales}
    high = Index(carried, tuple((loop, q) for loop, q in quotients.items() if q is not None))
    low = combine([(index, 1), (high, -size)])
    if bounds.at_most(0, low.offset) and bounds.at_most(domain.highest(low) + 1, size):
        return high, low
    loop, scale = _outermost(low)
    inner = sizes.exact_quotient(size, scale)
    outer = None if inner is None else sizes.exact_quotient(domain.extents[loop], inner)
    if inner is None or outer is None or outer == 1:
        raise NotAffine
    raise Refine([domain.split(loop, outer, inner)])


def before_reshape(
    point: Sequence[Index], old: Shape, new: Shape, domain: Domain, bounds: Bounds
) -> tuple[Index, ...]:
    """Return the index into a reshape's source."""
    if (groups := layouts.matching_axes(old, new)) is None:
        raise NotAffine
    result = [Index()] * len(old)
    for before, after in groups:
        steps = layouts.dense_strides(tuple(new[axis] for axis in after))
        linear = combine((point[axis], step) for axis, step in zip(after, steps, strict=True))
        for axis in reversed(before[1:]):
            linear, result[axis] = _divide(linear, old[axis], domain, bounds)
        result[before[0]] = linear
    return tuple(result)


def part_holding(index: Index, ends: Sequence[Size], domain: Domain, bounds: Bounds) -> int:
    """Return the part of a concatenation that holds all of the index. `ends` starts with 0."""
    low, high = index.offset, domain.highest(index)
    first, last = 0, len(ends) - 2
    while first < last:
        middle = (first + last + 1) // 2
        first, last = (middle, last) if bounds.at_most(ends[middle], low) else (first, middle - 1)
    if bounds.at_most(ends[first], low) and bounds.at_most(high + 1, ends[first + 1]):
        return first

    loop, scale = _outermost(index)
    extent = domain.extents[loop]
    points: dict[Size, None] = {}
    for end in ends[first + 1 : -1]:
        if bounds.at_most(high + 1, end):
            break
        distance = end - low
        if (exact := sizes.exact_quotient(distance, scale)) is not None:
            points[exact] = None
        elif isinstance(distance, int) and isinstance(scale, int):
            # With inner loops, the boundary falls inside one iteration: cut that one out.
            around = range(distance // scale + (len(index.scales) == 1), distance // scale + 2)
            points |= dict.fromkeys(around)
        else:
            raise NotAffine
    inside = [point for point in points if point not in (0, extent)]
    if not inside or not all(bounds.at_most(0, p) and bounds.at_most(p, extent) for p in inside):
        raise NotAffine
    raise Refine(domain.cut(loop, inside))
