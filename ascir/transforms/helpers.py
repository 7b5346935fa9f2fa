"""What several rules need to ask of a value."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from ascir.dialects.torch import build
from ascir.ir import Call, DType, Size, Term, map_leaves
from ascir.rewrite import Node, Value
from ascir.rewrite.matching.expressions import before_widening
from ascir.targets.inventory import Quality, operations_with

VIEWS = ("aten.reshape", "aten.expand", "aten.slice.Tensor", "aten.permute", "aten.select.int")
"""Those that are left once the program is canonical."""
COPIES = ("aten.clone", "aten.contiguous")

Member = TypeVar("Member")


def viewed(node: Node) -> Value:
    """The first operand, for a caller that reads the rest off the result's type."""
    source: Value = next(iter(node.all_args().values()))
    return source


def per_channel(x: Term | None, channels: Size) -> Term | None:
    """`[1, 1, C]` as `[C]`. Anything else stays as it is, for the operation to refuse."""
    if x is not None and x.shape[-1:] == (channels,) and set(x.shape[:-1]) <= {1}:
        return build.reshape(x, (channels,))
    return x


def half_of(value: Value) -> tuple[Value, int, bool] | None:
    """The tensor whose last axis this is half of, which half, and whether the halves interleave."""
    value = before_widening(value)
    if node := value.made_by("aten.select.int"):
        pairs, dim, index = node.args("self", "dim", "index")
        reshape = pairs.made_by("aten.reshape")
        if reshape and dim == value.rank and pairs.shape[-1] == 2:
            return before_widening(viewed(reshape)), index, True
    elif node := value.made_by("aten.slice.Tensor"):
        whole, dim, start, _, step = node.args("self", "dim", "start", "end", "step")
        width, source = value.shape[-1], before_widening(whole)
        if dim == value.rank - 1 and whole.shape[-1] == 2 * width:
            if step == 2 and start in (0, 1):
                return source, start, True
            if step == 1 and start in (0, width):
                return source, int(start != 0), False
    return None


def viewed_alike(x: Term, views: Sequence[Node]) -> Term:
    """Through these permutes and reshapes, which are listed from the last to the first."""
    for view in reversed(views):
        is_permute = view.key == "aten.permute"
        x = (
            build.permute(x, view.arg("dims"))
            if is_permute
            else build.reshape(x, view.result.shape)
        )
    return x


def with_operands(node: Node, replace: Callable[[Value], Term]) -> Call:
    """The same call, on what `replace` gives for each operand."""
    given = node.all_args()
    values = map_leaves(lambda x: replace(x) if isinstance(x, Value) else x, tuple(given.values()))
    return node.changed(**dict(zip(given, values, strict=True)))


def operand_of(x: Any, key: str, *rest: Any) -> Any:
    """The first argument of the call that made `x`, if the next ones are these. Else None."""
    if not isinstance(x, Value) or (node := x.made_by(key)) is None:
        return None
    first, *others = node.all_args().values()
    return first if others[: len(rest)] == list(rest) else None


def behind_reshapes(x: Value) -> Value:
    while source := operand_of(x, "aten.reshape"):
        x = source
    return x


def independent_before(
    root: Node, look_back: int, as_member: Callable[[Node], Member | None]
) -> Iterator[Member]:
    """Earlier members of the root's group, latest first. None is needed for a later one."""
    needed = set(root.operands)
    for node in root.preceding(look_back):
        if needed.isdisjoint(node.results):
            if (member := as_member(node)) is None:
                continue
            yield member
        needed.update(node.operands)


def is_quantised(x: Value, steps: int = 8) -> bool:
    """Whether a kernel will round it to int8, and so could compute it too."""
    users = [n for n in x.users if n.results and n.key in operations_with(Quality.KERNEL)]
    return x.dtype is DType.i8 or bool(
        steps
        and any(is_quantised(n.result, steps - 1) for n in users if not n.key.startswith("npu."))
    )
