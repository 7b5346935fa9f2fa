"""An index view says where ids or weights lie in their source, and what arithmetic they had."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ascir.analysis.affine import Affine
from ascir.analysis.views import COPIES, RESHAPE, VIEWS, View, base_of, view_chain
from ascir.dialects.npu.embedding import COMPARISONS
from ascir.ir import Bounds, DType, Shape, Size, Strides, layouts, represent
from ascir.rewrite import Value

_INDICES = (DType.i32, DType.i64)
_DEPTH = 12
_BINARY = ("add", "mul", "remainder", "__and__", "bitwise_and", *COMPARISONS)
_ELEMENTWISE = (
    *(f"aten.{name}.{kind}" for name in _BINARY for kind in ("Tensor", "Scalar")),
    *("aten.clamp", "aten._to_copy", *COPIES),
)
Steps = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class IndexView:
    """A strided view of a contiguous source, and the arithmetic to apply to each element."""

    source: Value
    start: Size
    strides: Strides
    steps: Steps = ()


def _steps_of(view: View[Value]) -> Steps | None:
    """Return the link's arithmetic, or None unless it gives the same when it is done in i64."""
    name, given = view.key.split(".")[1].strip("_").removeprefix("bitwise_"), view.arguments
    x, dtype = view.source, view.result.dtype
    if view.key in (*VIEWS, *COPIES):
        return ()
    if view.key == "aten._to_copy":
        is_exact = (x.dtype, dtype) == _INDICES or (x.dtype is DType.bool and dtype.is_float)
        return () if is_exact else None
    if name in ("add", "mul") and (dtype is not DType.i64 or given.get("alpha", 1) != 1):
        return None
    operands = {"maximum": "min", "minimum": "max"} if name == "clamp" else {name: "other"}
    found = tuple((step, given[key]) for step, key in operands.items() if given[key] is not None)
    are_numbers = all(type(n) is int and represent(n, x.dtype) == n > -(2**63) for _, n in found)
    if x.dtype not in _INDICES or not are_numbers:
        return None
    return None if name == "remainder" and not 2 <= given["other"] < 2**31 else found


def _dense(x: Value, shape: Shape) -> IndexView:
    return IndexView(x, 0, layouts.dense_strides(shape))


def _followed(found: IndexView, view: View[Value], bounds: Bounds) -> IndexView:
    """Extend an index view by one link, or start again at its result if it cannot be."""
    address, steps = view.map(Affine(found.start, found.strides), bounds), _steps_of(view)
    if address is None or steps is None or not view.is_in_bounds(bounds):
        return _dense(view.result, view.result.shape)
    return IndexView(found.source, address.offset, address.scales, found.steps + steps)


def index_view_of(x: Value, shape: Shape) -> IndexView:
    """Return the index view of the tensor, once it is reshaped to `shape`."""
    x = base_of(x, RESHAPE, *COPIES)
    if (node := x.producer) is None:
        return _dense(x, shape)
    chain = view_chain(x, *VIEWS, *_ELEMENTWISE, limit=_DEPTH)
    found = _dense(chain.base, chain.base.shape)
    for view in chain.views:
        found = _followed(found, view, node.bounds)
    strides = layouts.view_strides(x.shape, found.strides, shape)
    return _dense(x, shape) if strides is None else replace(found, strides=strides)
