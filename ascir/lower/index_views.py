"""Where a tensor of ids or weights lies in its source, and what arithmetic it has been through."""

from __future__ import annotations

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from ascir.dialects.npu.embedding import COMPARISONS
from ascir.dialects.torch.traits import strides_of_view
from ascir.ir import DType, Shape, Size, Strides, layouts, represent, shapes
from ascir.rewrite import Node, Value
from ascir.transforms.helpers import COPIES, VIEWS, viewed

_INDICES = (DType.i32, DType.i64)
_DEPTH = 12
Steps = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class IndexView:
    source: Value
    start: Size
    strides: Strides
    """Both are for a contiguous source."""
    steps: Steps = ()


def _steps_of(node: Node, x: Value) -> Steps | None:
    """None unless it is elementwise, and the same when it is done in i64."""
    name, given, dtype = node.key.split(".")[1].strip("_"), node.all_args(), node.result.dtype
    if node.key in COPIES:
        return ()
    if node.key == "aten._to_copy":
        is_exact = (x.dtype, dtype) == _INDICES or (x.dtype is DType.bool and dtype.is_float)
        return () if is_exact else None
    found: list[tuple[str, Any]]
    if name == "clamp":
        found = [(step, given[end]) for step, end in (("maximum", "min"), ("minimum", "max"))]
        found = [step for step in found if step[1] is not None]
    elif name in ("remainder", "and", "bitwise_and", *COMPARISONS):
        found = [(name.removeprefix("bitwise_"), given["other"])]
    elif name in ("add", "mul") and dtype is DType.i64 and given.get("alpha", 1) == 1:
        found = [(name, given["other"])]
    else:
        return None
    are_numbers = all(type(n) is int and represent(n, x.dtype) == n > -(2**63) for _, n in found)
    if x.dtype not in _INDICES or not are_numbers:
        return None
    return None if name == "remainder" and not 2 <= given["other"] < 2**31 else tuple(found)


def _skipped(node: Node, x: Value) -> Size | None:
    """The place along its axis at which a slice or a selection starts, if it lies inside."""
    given, at_most = node.all_args(), node.bounds.at_most
    first = given.get("start") or given.get("index") or 0
    count = node.result.shape[given["dim"]] if "start" in given else 1
    last = first + (count - 1) * given.get("step", 1)
    return first if at_most(0, first) and at_most(last + 1, x.shape[given["dim"]]) else None


def _followed(x: Value, depth: int = _DEPTH) -> IndexView:
    node, own = x.producer, IndexView(x, 0, layouts.dense_strides(x.shape))
    if node is None or not depth or not node.key.startswith("aten.") or len(node.operands) != 1:
        return own
    if (source := viewed(node)) is not node.operands[0]:
        return own
    if node.key not in VIEWS:
        if source.shape != x.shape or (steps := _steps_of(node, source)) is None:
            return own
        found = _followed(source, depth - 1)
        return replace(found, steps=(*found.steps, *steps))
    found, given = _followed(source, depth - 1), node.all_args()
    laid_out = SimpleNamespace(shape=source.shape, strides=found.strides)
    strides = strides_of_view(node.key, laid_out, given, x.shape)
    skipped = _skipped(node, source) if "dim" in given else 0
    is_spread = node.key != "aten.expand" or shapes.broadcasts_to(source.shape, x.shape)
    if strides is None or skipped is None or not is_spread:
        return own
    start = found.start + (skipped * found.strides[given["dim"]] if "dim" in given else 0)
    return replace(found, start=start, strides=strides)


def index_view_of(x: Value, shape: Shape) -> IndexView:
    """Of the tensor, once it is reshaped."""
    while node := x.made_by("aten.reshape", *COPIES):
        x = viewed(node)
    found = _followed(x)
    if (strides := layouts.view_strides(x.shape, found.strides, shape)) is None:
        return IndexView(x, 0, layouts.dense_strides(shape))
    return replace(found, strides=strides)
