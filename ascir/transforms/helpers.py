"""The rules share these questions about a value, and these small plans."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from ascir.analysis.views import RESHAPE, view_of
from ascir.dialects.npu.caches import INDEX_DTYPES
from ascir.dialects.torch import build
from ascir.ir import Call, DType, Shape, Size, Term, map_leaves, sizes
from ascir.rewrite import Node, Value
from ascir.rewrite.matching.expressions import before_widening
from ascir.targets.inventory import Quality, operations_with

Member = TypeVar("Member")


def with_rank(x: Term, rank: int) -> Term:
    """Return the tensor with leading axes of size 1, as broadcasting would add them."""
    return build.reshape(x, (1,) * (rank - x.rank) + x.shape)


def as_matrix(shape: Shape) -> Shape:
    """Return the shape with all axes but the last merged into rows."""
    return sizes.product(shape[:-1]), shape[-1]


def is_broadcast(x: Term) -> bool:
    """Return whether its predicted strides repeat elements along an axis."""
    return any(size != 1 and stride == 0 for size, stride in zip(x.shape, x.strides, strict=True))


def per_channel(x: Term | None, channels: Size) -> Term | None:
    """Return `[1, 1, C]` as `[C]`. Any other shape stays, for the operation to refuse."""
    if x is not None and x.shape[-1:] == (channels,) and set(x.shape[:-1]) <= {1}:
        return build.reshape(x, (channels,))
    return x


def columns_of(value: Value) -> tuple[Value, Size, int] | None:
    """Return the tensor whose last axis this slices, the first column and the step."""
    if (node := before_widening(value).made_by("aten.slice.Tensor")) is None:
        return None
    source, dim, start, _, step = node.args("self", "dim", "start", "end", "step")
    is_plain = dim == value.rank - 1 and start is not None and node.bounds.at_most(0, start)
    return (before_widening(source), start, step) if is_plain else None


def half_of(value: Value) -> tuple[Value, int, bool] | None:
    """Return the tensor whose last axis this is half of, which half, and if halves interleave."""
    if node := before_widening(value).made_by("aten.select.int"):
        pairs, dim, index = node.args("self", "dim", "index")
        if dim == value.rank and pairs.shape[-1] == 2 and (reshape := view_of(pairs, RESHAPE)):
            return before_widening(reshape.source), index, True
    match columns_of(value):
        case (whole, start, step) if whole.shape[-1] == 2 * value.shape[-1]:
            if (step, start) in ((2, 0), (2, 1), (1, 0), (1, value.shape[-1])):
                return whole, int(start != 0), step == 2
    return None


def row_lookup(node: Node | None) -> tuple[Value, Value] | None:
    """Return the table and the indices, if the node is `table[indices]` on the first axis alone."""
    if node is None or node.key not in ("aten.index.Tensor", "aten.index_select"):
        return None
    given = node.all_args()
    index, *others = given.get("indices") or [given.get("index")]
    is_plain = index and index.dtype in INDEX_DTYPES and not others and given.get("dim", 0) == 0
    return (given["self"], index) if is_plain else None


def with_operands(node: Node, replace: Callable[[Value], Term]) -> Call:
    """Plan the same call, on what `replace` returns for each operand."""
    given = node.all_args()
    values = map_leaves(lambda x: replace(x) if isinstance(x, Value) else x, tuple(given.values()))
    return node.changed(**dict(zip(given, values, strict=True)))


def operand_orders(node: Node) -> list[tuple[Any, Any]]:
    """Return the orders in which an add, sub, mul or div may be read. An alpha allows none."""
    if node.all_args().get("alpha", 1) != 1:
        return []
    left, right = node.args("self", "other")
    commutes = node.key in ("aten.add.Tensor", "aten.mul.Tensor")
    return [(left, right), (right, left)] if commutes else [(left, right)]


def arguments_of_call(x: Any, key: str, **expected: Any) -> dict[str, Any] | None:
    """Return the arguments of the call that made `x`, if it is that operation and has these."""
    if not isinstance(x, Value) or (node := x.made_by(key)) is None:
        return None
    given = node.all_args()
    return given if all(given[name] == expected[name] for name in expected) else None


def operand_of(x: Any, key: str, **expected: Any) -> Any:
    """Return `self` of the call that made `x`, if it is that operation with these arguments."""
    given = arguments_of_call(x, key, **expected)
    return given and given["self"]


def ancestors(
    values: Iterable[Value], where: Callable[[Value], bool] = lambda _: True
) -> Iterator[Value]:
    """Yield the values, then, nearest first, those they are computed from that pass `where`."""
    queue = list(dict.fromkeys(values))
    seen = set(queue)
    for value in queue:
        yield value
        for operand in node.operands if (node := value.producer) else ():
            if operand not in seen and where(operand):
                seen.add(operand)
                queue.append(operand)


def independent_before(
    root: Node, look_back: int, as_member: Callable[[Node], Member | None]
) -> Iterator[Member]:
    """Yield the members before the root, latest first, that no later member depends on."""
    needed = set(root.operands)
    for node in root.preceding(look_back):
        if needed.isdisjoint(node.results):
            if (member := as_member(node)) is None:
                continue
            yield member
        needed.update(node.operands)


def is_quantised(x: Value, steps: int = 8) -> bool:
    """Return whether a kernel will round it to int8, and so could compute it too."""
    users = [n for n in x.users if n.results and n.key in operations_with(Quality.KERNEL)]
    return x.dtype is DType.i8 or bool(
        steps
        and any(is_quantised(n.result, steps - 1) for n in users if not n.key.startswith("npu."))
    )
