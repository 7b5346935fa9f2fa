"""This module proves what holds for an affine function of a tensor's indices at every index."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass

from ascir.ir import sizes
from ascir.ir.sizes import Bounds, Interval, Shape, Size

_MOST_INDICES = 1 << 48
"""The longest axis along which values can vary: they lie in memory, and no machine has more."""


@dataclass(frozen=True)
class Affine:
    """The function `offset + sum(index * scale)`. `Indices` gives axes of size 1 the scale 0."""

    offset: Size
    scales: tuple[Size, ...]

    def __add__(self, other: Affine) -> Affine:
        scales = (a + b for a, b in zip(self.scales, other.scales, strict=True))
        return Affine(self.offset + other.offset, tuple(scales))

    def __sub__(self, other: Affine) -> Affine:
        return self + other.times(-1)

    def times(self, factor: Size, plus: Size = 0) -> Affine:
        return Affine(self.offset * factor + plus, tuple(scale * factor for scale in self.scales))

    @property
    def complement(self) -> Affine:
        """The function that is negative exactly where this one is not."""
        return self.times(-1, -1)


class Indices:
    """The indices of one shape. A claim about them all may assume that there is at least one."""

    def __init__(self, shape: Shape, bounds: Bounds) -> None:
        self.shape = shape
        names = (name for name in map(sizes.name_of, shape) if name in bounds.ranges)
        filled = {n: (max(1, bounds.ranges[n][0]), bounds.ranges[n][1]) for n in names if n}
        self.outer = bounds
        self.bounds = Bounds(collections.ChainMap(filled, bounds.ranges))  # type: ignore[arg-type]

    def function(self, offset: Size, scales: Sequence[Size] = ()) -> Affine:
        """Return the function that has these scales on the last axes, and 0 on the others."""
        padded = (0,) * (len(self.shape) - len(scales)) + tuple(scales)
        pairs = zip(self.shape, padded, strict=True)
        return Affine(offset, tuple(0 if size == 1 else scale for size, scale in pairs))

    def is_never_negative(self, function: Affine) -> bool:
        lowest = function.offset
        for size, scale in zip(self.shape, function.scales, strict=True):
            if self.bounds.at_most(scale, 0):
                lowest = lowest + scale * (size - 1)
            elif not self.bounds.at_most(0, scale):
                return False
        return self.bounds.at_most(0, lowest)

    def range_of(self, function: Affine) -> Interval:
        low, high = self.bounds.interval(function.offset)
        for size, scale in zip(self.shape, function.scales, strict=True):
            if last := max(min(self.bounds.interval(size)[1], _MOST_INDICES) - 1, 0):
                least, most = self.bounds.interval(scale)
                low, high = low + min(least, 0) * last, high + max(most, 0) * last
        return low, high
