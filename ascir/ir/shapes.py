"""These functions do arithmetic on shapes whose sizes may be symbolic."""

import itertools
from collections.abc import Sequence
from typing import Any

from ascir.ir.sizes import Polynomial, Shape, Size


class ShapeError(ValueError):
    pass


def differ(left: Size, right: Size) -> bool:
    """Return whether two sizes are unequal whatever their symbols are."""
    return isinstance(difference := left - right, int) and difference != 0


def shapes_differ(left: Shape, right: Shape) -> bool:
    return len(left) != len(right) or any(map(differ, left, right))


def axis_in(dim: Any, rank: int) -> int:
    if type(dim) is not int or not -max(rank, 1) <= dim < max(rank, 1):
        raise ShapeError(f"axis {dim} is out of range for rank {rank}")
    return dim % max(rank, 1)


def with_size(shape: Shape, axis: int, *size: Size) -> Shape:
    """Return the shape with one axis replaced by none, one or several."""
    return (*shape[:axis], *size, *shape[axis + 1 :])


def broadcast(*shapes: Shape) -> Shape | None:
    if len(distinct := {*shapes} - {()}) == 1:
        return distinct.pop()
    rank = max(map(len, shapes), default=0)
    result: list[Size] = []
    for axis in range(-rank, 0):
        found = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        if sum(isinstance(size, int) for size in found) > 1:
            raise ShapeError(
                f"shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast"
            )
        if len(found) > 1:
            return None
        result.append(found.pop() if found else 1)
    return tuple(result)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def covers(pieces: Sequence[tuple[Any, Any, Any]], size: Size) -> str | None:
    """Return how slices (start, end, step) cover an axis: "interleaved", "consecutive" or None."""
    if not isinstance(size, int) or any(
        isinstance(n, Polynomial) for piece in pieces for n in piece
    ):
        return None
    spans, count = [range(size)[slice(*piece)] for piece in pieces], len(pieces)
    if size % count == 0 and spans == [range(start, size, count) for start in range(count)]:
        return "interleaved"
    ends = [0, *(span.stop for span in spans)]
    are_consecutive = (
        spans == [range(*pair) for pair in itertools.pairwise(ends)] and ends[-1] == size
    )
    return "consecutive" if are_consecutive else None
