"""A link says how the parts of two tensors of one operation follow from each other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ascir.ir import Shape, Size, SSAValue, require
from ascir.rewrite import Value
from ascir.transforms.sharding.parts import Indices, Indivisible, Part


@dataclass(eq=False)
class Slot:
    """One operand or result. A value that an operation takes twice has two."""

    ssa: SSAValue
    value: Value

    @property
    def type(self) -> Any:
        return self.ssa.type

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def rank(self) -> int:
        return self.value.rank


Axis: TypeAlias = tuple[Slot, int]
Parts: TypeAlias = Sequence[Part | None]


def size_of(axis: Axis) -> Size:
    return axis[0].shape[axis[1]]


@dataclass(frozen=True)
class Link:
    """Two axes that are one factor, and so are split alike."""

    source: Sequence[Axis]
    target: Sequence[Axis]

    def down(self, parts: Parts) -> Parts:
        """Return the target's parts, given the source's."""
        return parts

    def up(self, parts: Parts) -> Parts:
        """Return as much as the target's parts say of the source's."""
        return parts

    def implied(self, known: Mapping[Axis, Part]) -> Iterator[tuple[Axis, Part]]:
        for given, other, derive in (
            (self.source, self.target, self.down),
            (self.target, self.source, self.up),
        ):
            parts = [x if x and x.is_complete else None for x in map(known.get, given)]
            if any(parts):
                yield from ((axis, x) for axis, x in zip(other, derive(parts), strict=True) if x)


@dataclass(frozen=True)
class Slice(Link):
    """The target is a slice of the source."""

    start: Size
    step: int = 1

    @property
    def window(self) -> tuple[Size, Size, Size, int]:
        return size_of(self.source[0]), self.start, size_of(self.target[0]), self.step

    def down(self, parts: Parts) -> Parts:
        return [x and x.sliced(*self.window) for x in parts]

    def up(self, parts: Parts) -> Parts:
        return [x and x.embedded(*self.window) for x in parts]


def _reshaped(parts: Parts, old: Shape, new: Shape) -> Parts:
    return next(filter(None, parts)).reshaped(tuple(parts), old, new)


class Reshape(Link):
    """Two runs of axes with the same elements."""

    def down(self, parts: Parts) -> Parts:
        return _reshaped(parts, tuple(map(size_of, self.source)), tuple(map(size_of, self.target)))

    def up(self, parts: Parts) -> Parts:
        return _reshaped(parts, tuple(map(size_of, self.target)), tuple(map(size_of, self.source)))


@dataclass(frozen=True)
class Grouping(Link):
    """Each element of the target serves a group of the source's, as a key head serves queries."""

    keeps_groups: bool = False
    """Whether a rank must hold whole groups, since the operation knows their size."""

    @property
    def _shapes(self) -> tuple[Shape, Shape]:
        fine, coarse = size_of(self.source[0]), size_of(self.target[0])
        require(fine % coarse == 0, f"{fine} elements are not {coarse} equal groups")
        return (fine,), (coarse, fine // coarse)

    def down(self, parts: Parts) -> Parts:
        require(isinstance(parts[0], Indices), "it groups tokens")
        groups, within = _reshaped(parts, *self._shapes)
        if within and self.keeps_groups:
            raise Indivisible(f"it would split a block of {self._shapes[1][1]}")
        return [groups]

    def up(self, parts: Parts) -> Parts:
        is_settled = parts[0] is not None and parts[0].is_disjoint
        return _reshaped([*parts, None], *self._shapes[::-1]) if is_settled else [None]
