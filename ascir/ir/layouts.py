"""Predicted strides.

A prediction decides how many launches a program takes, never what it computes: emitted code
checks the strides of whatever a kernel reads, and copies an operand that does not fit.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, Protocol

from ascir.ir import sizes
from ascir.ir.call import leaves
from ascir.ir.literals import TorchName
from ascir.ir.schema import Schema
from ascir.ir.shapes import with_size
from ascir.ir.sizes import Shape, Size
from ascir.ir.types import is_tensor

Strides = tuple[Size, ...]
Order = tuple[int, ...]


class Strided(Protocol):
    @property
    def shape(self) -> Shape: ...
    @property
    def strides(self) -> Strides: ...


def dense_strides(shape: Shape, order: Order | None = None) -> Strides:
    """The strides of a tensor without gaps whose axes lie in `order`, outermost first."""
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
    """Whether a matrix is stored column by column, as `weight.t()` is."""
    return x.strides[0] == 1 and x.shape[0] != 1 and not is_contiguous(x)


def order_of(shape: Shape, *operand_strides: Strides) -> Order:
    """The axes, outermost first, as eager lays out the result of an elementwise operation.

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
    """Pairs the runs of axes that hold the same elements before and after a reshape.

    Axes of size 1 are left out. None if the element counts are not provably equal.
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


def view_strides(old: Shape, strides: Strides, new: Shape) -> Strides | None:
    """The strides after a reshape, or None if it has to copy."""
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


RESHAPES = frozenset(
    f"aten.{name}"
    for name in (
        *("reshape", "view", "_unsafe_view", "reshape_as", "view_as", "ravel"),
        *("flatten.using_ints", "unflatten.int"),
        *("unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims"),
    )
)
_ROW_WISE = frozenset(
    f"npu.{name}" for name in ("rms_norm", "ada_layer_norm", "gated_residual", "rotary", "gelu")
)
_LAYOUT_KEEPERS = (
    "_to_copy",
    "to",
    "type_as",
    "copy",
    "alias",
    "detach",
    "dropout",
    "slice_scatter",
)


def _strides_of_view(
    key: str, x: Strided, arguments: Mapping[str, Any], shape: Shape
) -> Strides | None:
    if key in RESHAPES:
        return view_strides(x.shape, x.strides, shape)
    if any(hasattr(arguments.get(name), "type") for name in ("dim", "step")):
        return None
    match key:
        case "aten.permute":
            return tuple(x.strides[axis] for axis in arguments["dims"])
        case "aten.slice.Tensor":
            axis = arguments["dim"] % len(shape)
            return with_size(x.strides, axis, x.strides[axis] * arguments["step"])
        case "aten.select.int":
            return with_size(x.strides, arguments["dim"] % len(x.shape))
        case "aten.expand":
            return broadcast_strides(x, shape)
    return None


def follows_operands(schema: Schema) -> bool:
    """Whether the result is laid out like the operands."""
    return "pointwise" in schema.tags or schema.operator in _LAYOUT_KEEPERS


def predict_strides(
    schema: Schema, arguments: Mapping[str, Any], shape: Shape, order: Order | None
) -> Strides:
    """The strides of a result. `order` is how export saw it laid out, if that is known."""
    tensors = [x for x in leaves(tuple(arguments.values())) if is_tensor(x)]
    if not tensors or arguments.get("memory_format") not in (None, TorchName("preserve_format")):
        return dense_strides(shape, order)
    if (viewed := _strides_of_view(schema.name, tensors[0], arguments, shape)) is not None:
        return viewed
    if schema.parameters[0].is_written and tensors[0].shape == shape:
        return tuple(tensors[0].strides)
    if follows_operands(schema) or schema.name in _ROW_WISE:
        tensors = tensors if "pointwise" in schema.tags else tensors[:1]
        fitting = [broadcast_strides(x, shape) for x in tensors if len(x.shape) <= len(shape)]
        order = order_of(shape, *fitting)
    return dense_strides(shape, order)
