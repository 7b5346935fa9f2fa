"""Contents are what is proved of a tensor's elements, for every value of the symbolic sizes.

`content_rules.contents_of` finds them. None, or False, means unproved.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from ascir.analysis.affine import Affine, Indices
from ascir.ir import sizes
from ascir.ir.literals import same
from ascir.ir.sizes import Interval, Size

Element = bool | int | float
UNBOUNDED: Interval = (-math.inf, math.inf)


class Band(NamedTuple):
    """A mask that is true from `before` columns left of the diagonal to `after` right of it."""

    before: Size | None
    after: Size | None
    """On either side, None means that there is no limit."""


@dataclass(frozen=True)
class Pieces:
    """A tensor that is `inside` where no constraint is negative, and `outside` elsewhere."""

    constraints: frozenset[Affine]
    inside: Element
    outside: Element

    def against(self, background: Element) -> Pieces | None:
        """Return the same pieces, written so that `outside` is the background, if they can be."""
        if not self.constraints or same(self.outside, background):
            return replace(self, outside=background)
        if len(self.constraints) > 1 or not same(self.inside, background):
            return None
        return Pieces(frozenset(c.complement for c in self.constraints), self.outside, background)


@dataclass(frozen=True)
class Contents:
    indices: Indices
    range: Interval = UNBOUNDED
    """The bounds of each element that is not NaN, and of both parts of a complex one."""
    affine: Affine | None = None
    pieces: Pieces | None = None
    whole: Affine | None = None
    """The `affine` of floats that are all whole numbers. It says nothing of a zero's sign."""

    @staticmethod
    def filled(indices: Indices, value: Element) -> Contents:
        affine = indices.function(value) if type(value) is int else None
        is_whole = type(value) is float and value.is_integer()
        whole = indices.function(int(value)) if is_whole else None
        return Contents(indices, _span(value), affine, Pieces(frozenset(), value, value), whole)

    @staticmethod
    def piecewise(indices: Indices, pieces: Pieces) -> Contents:
        """Return the contents of the pieces, without the constraints that the sizes decide."""
        left = frozenset(c for c in pieces.constraints if not indices.is_never_negative(c))
        if not left or same(pieces.inside, pieces.outside):
            return Contents.filled(indices, pieces.inside)
        if any(indices.is_never_negative(c.complement) for c in left):
            return Contents.filled(indices, pieces.outside)
        span = _span(pieces.inside, pieces.outside)
        return Contents(indices, span, pieces=replace(pieces, constraints=left))

    @property
    def constant(self) -> Element | None:
        """The one value of all elements. A zero has its sign."""
        return self.pieces.inside if self.pieces and not self.pieces.constraints else None

    @property
    def is_all_true(self) -> bool:
        return self.constant is True

    @property
    def _true_where(self) -> frozenset[Affine] | None:
        pieces = self.pieces and self.pieces.against(False)
        return pieces.constraints if pieces and pieces.inside is True else None

    @property
    def band(self) -> Band | None:
        """The band that it is true in, over the last two axes. The diagonal starts top left."""
        if (constraints := self._true_where) is None or len(self.indices.shape) < 2:
            return None
        sides = [self.indices.function(0, (sign, -sign)).scales for sign in (-1, 1)]
        if any(c.scales not in sides for c in constraints):
            return None
        reaches = ([c.offset for c in constraints if c.scales == side] for side in sides)
        least = functools.partial(sizes.apply, "min")
        return Band(*(functools.reduce(least, found) if found else None for found in reaches))

    @property
    def is_causal(self) -> bool:
        """Whether it is true exactly on and below the diagonal."""
        if (band := self.band) == (None, None):
            return self.indices.is_never_negative(self.indices.function(0, (1, -1)))
        return band == (None, 0)

    @property
    def each_row_has_a_true(self) -> bool:
        """Whether no row is all false, by Fourier-Motzkin elimination of the column."""
        if (constraints := self._true_where) is None or not self.indices.shape:
            return False
        *leading, columns = self.indices.shape
        rows = Indices(tuple(leading), self.indices.outer)
        firsts, lasts = [rows.function(0)], [rows.function(columns - 1)]
        for constraint in constraints:
            rest, scale = Affine(constraint.offset, constraint.scales[:-1]), constraint.scales[-1]
            if scale == 1:
                firsts.append(rest.times(-1))
            elif scale == -1:
                lasts.append(rest)
            else:
                return False
        return all(rows.is_never_negative(last - first) for first in firsts for last in lasts)


def _span(*values: Element) -> Interval:
    return UNBOUNDED if any(map(math.isnan, values)) else (min(values), max(values))
