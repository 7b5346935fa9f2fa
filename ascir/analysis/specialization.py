"""Export types a program for dynamic sizes of 2 or more, but takes 1 too (0/1 specialization)."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from ascir.dialects.torch import TorchOp
from ascir.dialects.torch.shape_functions import SHAPE_FUNCTIONS
from ascir.ir import is_tensor, leaves, map_leaves, shapes, sizes, tensor_type
from ascir.ir.sizes import Bounds, Polynomial, Shape, Size

_SLICE = "aten.slice.Tensor"
_SQUEEZES = ("aten.squeeze", "aten.squeeze.dim", "aten.squeeze.dims")


REASON = (
    "its shape is not the exported one when a dynamic size is 1, so nothing after it is fused; "
    "export with Dim(min=3) or more to rule that out"
)


def specialized_values(
    block: Block, bounds: Bounds, guards: Sequence[Size]
) -> dict[SSAValue, Operation]:
    """Map each value whose type may be wrong at size 1, as `x[:2]`'s is, to the first cause."""
    found: dict[SSAValue, Operation] = {}
    for op in block.ops if bounds.ranges else ():
        cause = next((found[x] for x in op.operands if x in found), None) if found else None
        if cause or (isinstance(op, TorchOp) and _differs_at_one(op, bounds, guards)):
            found.update(dict.fromkeys(op.results, cause or op))
    return found


def _differs_at_one(op: TorchOp, bounds: Bounds, guards: Sequence[Size]) -> bool:
    if op.key not in (_SLICE, *_SQUEEZES) or [*map(is_tensor, op.operands)] != [True]:
        return False
    call = tuple(op.arguments(lambda x: tensor_type(x).shape).values())
    declared = tensor_type(op.results[0]).shape
    used = sizes.symbols_of(*leaves(call)) & bounds.ranges.keys()
    if not (small := {name for name in used if bounds.ranges[name][0] <= 1}):
        return False

    def at(value: int, tree: Any) -> Any:
        def size_of(name: str) -> Size:
            return value if name in small else sizes.symbol(name)

        return map_leaves(
            lambda leaf: sizes.substitute(leaf, size_of) if isinstance(leaf, Polynomial) else leaf,
            tree,
        )

    def is_wrong_at(value: int) -> bool:
        shape_of = SHAPE_FUNCTIONS[_SLICE] if op.key == _SLICE else _squeezed
        found = shape_of(*at(value, call))
        return found is not None and shapes.shapes_differ(found, at(value, declared))

    try:
        # A type that is wrong at 2 as well rests on some other assumption, which is checked.
        return is_wrong_at(1) and not is_wrong_at(2) and 0 not in at(1, guards)
    except (ZeroDivisionError, shapes.ShapeError):
        return False  # The call raises at that size.


def _squeezed(shape: Shape, dims: int | Sequence[int] | None = None) -> Shape:
    asked = leaves(tuple(range(len(shape))) if dims is None else dims)
    axes = {shapes.axis_in(dim, len(shape)) for dim in asked}
    return tuple(size for axis, size in enumerate(shape) if size != 1 or axis not in axes)
