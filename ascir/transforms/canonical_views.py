"""Each view becomes a slice, select, permute, reshape or expand, with no negative axis."""

from collections.abc import Sequence

from ascir.analysis.views import RESHAPE, view_of
from ascir.dialects.torch import build
from ascir.dialects.torch.facts import Fact, operations_that
from ascir.ir import Size, Term, layouts, require, shapes
from ascir.rewrite import Node, exact_rule


def _source(node: Node) -> Term:
    """Return the viewed tensor, for a rule that reads the other arguments off the result's type."""
    source: Term = node.all_args()["input" if node.key == "aten.dropout" else "self"]
    return source


def _axis(dim: int, rank: int) -> int:
    require(rank > 0 and type(dim) is int and -rank <= dim < rank, "the axis is out of range")
    return dim % rank


def _narrow(node: Node, x: Term, axis: int, start: Size, length: Size, step: int = 1) -> Term:
    at_most = node.bounds.at_most
    end = start if length == 0 else start + (length - 1) * step + 1
    inside = at_most(0, start) and at_most(0, length) and at_most(end, x.shape[axis])
    require(inside, "the slice is not proved to lie inside its source")
    return build.narrow(x, axis, start, length, step)


def _clamped(node: Node, index: Size, size: Size) -> Size:
    """Return a slice's bound as an index from 0 to the size, or refuse if that is unproved."""
    at_most = node.bounds.at_most
    if isinstance(index, int) and index >= 2**62:
        return size
    if at_most(index, -1):
        index = index + size
        if at_most(index, 0):
            return 0
    require(at_most(0, index), "the sign of the index is unknown")
    if at_most(size, index):
        return size
    require(at_most(index, size), "the index is not proved to lie inside its source")
    return index


@exact_rule("aten.slice.Tensor")
def slice_bounds(node: Node) -> Term | None:
    x, dim, start, end, step = node.args("self", "dim", "start", "end", "step")
    require(isinstance(step, int), "the step is symbolic")
    axis = _axis(dim, x.rank)
    size, length = x.shape[axis], node.result.shape[axis]
    first = _clamped(node, start or 0, size)
    last = size if end is None else _clamped(node, end, size)
    require(length == 0 or (last - first + step - 1) // step == length, "the length is unproved")
    if inner := x.made_by("aten.slice.Tensor"):
        base, inner_dim, inner_step = inner.args("self", "dim", "step")
        offset, inner_end = inner.args("start", "end")
        is_plain = offset is not None and inner_end == offset + size and inner_step == 1
        if inner_dim == axis and is_plain and node.bounds.at_most(0, offset):
            return _narrow(node, base, axis, offset + first, length, step)
    result = _narrow(node, x, axis, first, length, step)
    return None if node.is_spelled_as(result) else result


@exact_rule("aten.narrow")
def narrow(node: Node) -> Term:
    x, dim, start, length = node.args("self", "dim", "start", "length")
    axis = _axis(dim, x.rank)
    return _narrow(node, x, axis, _clamped(node, start, x.shape[axis]), length)


@exact_rule(*operations_that(Fact.SPLITS))
def split(node: Node) -> Sequence[Term]:
    x = _source(node)
    axis = _axis(node.arg("dim"), x.rank)
    parts = []
    start: Size = 0
    for result in node.results:
        parts.append(_narrow(node, x, axis, start, result.shape[axis]))
        start = start + result.shape[axis]
    require(start == x.shape[axis], "the parts are not proved to cover their source")
    return parts


@exact_rule("aten.unbind.int")
def unbind(node: Node) -> Sequence[Term]:
    x, dim = node.args("self", "dim")
    axis = _axis(dim, x.rank)
    require(x.shape[axis] == len(node.results), "the number of parts is symbolic")
    return [build.select(x, axis, index) for index in range(len(node.results))]


@exact_rule("aten.select.int")
def select(node: Node) -> Term | None:
    x, dim, index = node.args("self", "dim", "index")
    axis = _axis(dim, x.rank)
    size = x.shape[axis]
    wrapped = index % size if isinstance(index, int) and isinstance(size, int) else index
    return None if (axis, wrapped) == (dim, index) else build.select(x, axis, wrapped)


@exact_rule(
    *("aten.t", "aten.mT", "aten.numpy_T", "aten.transpose.int"),
    *("aten.swapaxes", "aten.swapdims", "aten.movedim.int"),
)
def transpose(node: Node) -> Term:
    x, dims = _source(node), [dim for name, dim in node.all_args().items() if name != "self"]
    if x.rank < 2:
        return x
    if node.key == "aten.numpy_T":
        return build.permute(x, range(x.rank)[::-1])
    first, second = (_axis(dim, x.rank) for dim in dims or (-2, -1))
    if node.key != "aten.movedim.int":
        return build.transpose(x, first, second)
    order = [axis for axis in range(x.rank) if axis != first]
    return build.permute(x, (*order[:second], first, *order[second:]))


@exact_rule("aten.permute")
def permute(node: Node) -> Term | None:
    x, dims = node.args("self", "dims")
    order = tuple(dim % x.rank for dim in dims)
    if inner := x.made_by("aten.permute"):
        base, inner_dims = inner.args("self", "dims")
        return build.permute(base, [inner_dims[axis] % x.rank for axis in order])
    return None if order == dims and list(order) != sorted(order) else build.permute(x, order)


@exact_rule(*operations_that(Fact.RESHAPES))
def reshape(node: Node) -> Term | None:
    x, shape = _source(node), node.result.shape
    if node.key.startswith("aten.squeeze"):
        dims = node.all_args().get("dim", range(x.rank))
        asked = [x.shape[d] for d in ((dims,) if isinstance(dims, int) else dims) if x.rank]
        require(all(isinstance(size, int) for size in asked), "a symbolic size might be 1")
    require(layouts.matching_axes(x.shape, shape) is not None, "the element counts may differ")
    if inner := view_of(x, RESHAPE):
        return build.reshape(inner.source, shape)
    if inner := view_of(x, "aten.slice.Tensor"):  # This is how a select decomposes.
        base, dim, start = inner.source, inner.arguments["dim"], inner.arguments["start"]
        is_plain = isinstance(start, int) and start >= 0 and dim >= 0
        if is_plain and x.shape[dim] == 1 and shape == shapes.with_size(x.shape, dim):
            return build.select(base, dim, start)
    unchanged = node.key == "aten.reshape" and node.arg("shape") == shape and x.shape != shape
    return None if unchanged else build.reshape(x, shape)


@exact_rule("aten.atleast_1d", "aten.atleast_2d", "aten.atleast_3d")
def at_least(node: Node) -> Term:
    return build.reshape(_source(node), node.result.shape)


@exact_rule("aten.expand", "aten.expand_as", "aten.broadcast_to")
def expand(node: Node) -> Term | None:
    x, shape = _source(node), node.result.shape
    require(shapes.broadcasts_to(x.shape, shape), "the broadcast is unproved")
    unchanged = node.key == "aten.expand" and node.arg("size") == shape and x.shape != shape
    return None if unchanged else build.expand(x, shape)


@exact_rule("aten.alias", "aten.detach", "aten.dropout", "aten.lift_fresh", "aten.positive")
def identity(node: Node) -> Term:
    """Drop a no-op. The driver refuses this for an active dropout, which is not pure."""
    require(node.key != "aten.detach" or not node.is_differentiated, "it stops a gradient")
    return _source(node)


@exact_rule("aten.cat")
def without_empty_parts(node: Node) -> Term | None:
    """Drop the parts that add nothing, such as the channels that a full RoPE leaves unturned."""
    parts, axis = node.args("tensors", "dim")
    if any(x.rank != node.result.rank or x.dtype is not node.result.dtype for x in parts):
        return None
    filled = [x for x in parts if x.shape[axis] != 0]
    if len(filled) in (0, len(parts)):
        return None
    require(not node.is_differentiated, "an empty part has a gradient")
    return build.cat(filled, axis)


@exact_rule("aten.cat")
def rejoined(node: Node) -> Term | None:
    """Drop the copy of a single dense part, or of slices that lie end to end in one tensor.

    The driver refuses this if the program could tell.
    """
    parts, axis = node.args("tensors", "dim")
    if len(parts) == 1:
        return parts[0] if layouts.is_contiguous(parts[0]) else None
    if not (views := [view_of(part, "aten.slice.Tensor") for part in parts])[0]:
        return None
    source, start = views[0].source, views[0].start
    for view in views:
        is_next = view and view.source is source and view.start == start
        if not (view and is_next and (view.arguments["dim"], view.arguments["step"]) == (axis, 1)):
            return None
        start += view.result.shape[axis]
    return _narrow(node, source, axis, views[0].start, node.result.shape[axis])
