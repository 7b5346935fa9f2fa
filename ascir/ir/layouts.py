"""This module predicts strides.

A prediction decides how many launches a program takes, never what it computes: emitted code
checks the strides of whatever a kernel reads, and copies an operand that does not fit.
"""

import itertools
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, Protocol, cast

from xdsl.ir import Attribute
from xdsl.traits import OpTrait

from ascir.ir import sizes
from ascir.ir.call import CallOp, check, literal_attribute, tensors_in
from ascir.ir.schema import Schema
from ascir.ir.sizes import Shape, Size

Strides = tuple[Size, ...]
Order = tuple[int, ...]
ORDER_ATTRIBUTE = "torch.order"
"""The attribute for the axes, outermost first, of a tensor that was exported not contiguous. It
describes an operation's first result, and is assumed for any other of that rank."""


class Strided(Protocol):
    @property
    def shape(self) -> Shape: ...
    @property
    def strides(self) -> Strides: ...


@lru_cache(maxsize=4096)
def dense_strides(shape: Shape, order: Order | None = None) -> Strides:
    """Return the strides of a tensor without gaps whose axes lie in `order`, outermost first."""
    strides: list[Size] = [0] * len(shape)
    step: Size = 1
    for axis in reversed(order or range(len(shape))):
        strides[axis] = step
        step = step * (shape[axis] or 1)
    return tuple(strides)


def same_strides(shape: Shape, left: Strides, right: Strides) -> bool:
    return all(size == 1 or a == b for size, a, b in zip(shape, left, right, strict=True))


def is_contiguous(x: Strided) -> bool:
    return 0 in x.shape or same_strides(x.shape, x.strides, dense_strides(x.shape))


def is_transposed(x: Strided) -> bool:
    """Return whether a matrix is stored column by column, as `weight.t()` is."""
    return x.strides[0] == 1 and x.shape[0] != 1 and not is_contiguous(x)


@sizes.cached_per_guess
def order_of(shape: Shape, *operand_strides: Strides) -> Order:
    """Return the axes, outermost first, as eager lays out an elementwise operation's result.

    The first operand that tells two axes apart decides between them.
    """
    weights = [
        [0 if size == 1 else sizes.typical(stride) for size, stride in zip(shape, s, strict=True)]
        for s in operand_strides
    ]
    order = list(range(len(shape)))
    for start in range(len(order) - 2, -1, -1):
        at = start
        for inner in range(start + 1, len(order)):
            pairs = ((w[order[at]], w[order[inner]]) for w in weights)
            verdict = next((a - b for a, b in pairs if a and b and a != b), 0)
            if verdict > 0:
                break
            if verdict < 0:
                order[at], order[inner], at = order[inner], order[at], inner
    return tuple(order)


def broadcast_strides(x: Strided, shape: Shape) -> Strides:
    kept = (0 if size == 1 else stride for size, stride in zip(x.shape, x.strides, strict=True))
    return (0,) * (len(shape) - len(x.shape)) + tuple(kept)


def matching_axes(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]] | None:
    """Pair the runs of axes that hold the same elements before and after a reshape.

    Axes of size 1 are left out. Return None unless the element counts are proved equal.
    """
    left = [axis for axis, size in enumerate(old) if size != 1]
    right = [axis for axis, size in enumerate(new) if size != 1]
    groups = []
    while left and right:
        group = ([left.pop()], [right.pop()])
        have, want = old[group[0][0]], new[group[1][0]]
        while have != want:
            if left and (not right or sizes.typical(have) < sizes.typical(want)):
                group[0].insert(0, left.pop())
                have = have * old[group[0][0]]
            elif right:
                group[1].insert(0, right.pop())
                want = want * new[group[1][0]]
            else:
                return None
        groups.append(group)
    return None if left or right else groups


@sizes.cached_per_guess
def view_strides(old: Shape, strides: Strides, new: Shape) -> Strides | None:
    """Return the strides after a reshape, or None if it has to copy."""
    result = list(dense_strides(new))
    if 0 in old:
        return tuple(result)
    if (groups := matching_axes(old, new)) is None:
        return None
    for before, after in groups:
        if any(strides[a] != strides[b] * old[b] for a, b in itertools.pairwise(before)):
            return None
        step = strides[before[-1]]
        for axis in reversed(after):
            result[axis], step = step, step * new[axis]
    return tuple(result)


def strides_like(shape: Shape, *operands: Strided) -> Strides:
    fitting = [broadcast_strides(x, shape) for x in operands if len(x.shape) <= len(shape)]
    return dense_strides(shape, order_of(shape, *fitting))


class LayoutRule(OpTrait):
    """The trait that predicts the strides of results. Without one, they are contiguous."""

    def strides(self, schema: Schema, arguments: Mapping[str, Any], shape: Shape) -> Strides | None:
        return None


class KeepsLayout(LayoutRule):
    """The axes of each result lie in the order of the first operand's."""

    def strides(self, schema: Schema, arguments: Mapping[str, Any], shape: Shape) -> Strides:
        return strides_like(shape, tensors_in(tuple(arguments.values()))[0])


@cache
def _layout_rule(kind: type[CallOp]) -> LayoutRule:
    return kind.get_trait(LayoutRule) or LayoutRule()


def predict_strides(
    kind: type[CallOp], call: Any, arguments: Mapping[str, Any], shape: Shape
) -> Strides:
    """Return the strides of a result of an operation, or of a planned call."""
    if found := _layout_rule(kind).strides(call.schema, arguments, shape):
        return found
    order = literal_attribute(call.attributes, ORDER_ATTRIBUTE, ())
    return dense_strides(shape, order if order and len(order) == len(shape) else None)


def order_hint(attributes: Mapping[str, Attribute], rank: int) -> Order | None:
    order = literal_attribute(attributes, ORDER_ATTRIBUTE)
    valid = order is None or (
        isinstance(order, tuple) and len(order) == rank and set(order) == set(range(rank))
    )
    check(valid, f"'{ORDER_ATTRIBUTE}' is not a permutation of {rank} axes")
    return cast("Order | None", order)
