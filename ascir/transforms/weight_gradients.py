"""Turns the gradients of small weights and biases into grouped matmuls.

Each is `left^T @ right`, and the vendor's operator takes no transposed left operand. So they are
all copied side by side and transposed once. A bias's gradient is a matmul with ones.
"""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from ascir.dialects.npu.matmul import GroupedMatmulOp
from ascir.dialects.torch import build
from ascir.ir import Call, Size, Term, layouts
from ascir.rewrite import Node, Plan, Value, rule, rule_pass
from ascir.rewrite.costs import bytes_of, cost_of_node
from ascir.targets.inventory import Quality
from ascir.targets.work import GROUPING_LOSS
from ascir.transforms.grouped_matmul import FuseGroupedMatmul, evenly
from ascir.transforms.helpers import independent_before, operand_of

_LOOK_BACK = 2000
_MAX_MEMBERS = 6 * FuseGroupedMatmul.max_groups
"""The most gradients that share one copy. Each keeps its operands alive until the last is there."""


class _Gradient(NamedTuple):
    node: Node
    left: Value
    right: Value | None
    """The right operand, or None for a sum over the rows."""

    @property
    def kind(self) -> tuple[object, ...]:
        return self.left.shape[0], self.left.dtype


def _small_gradient(node: Node) -> _Gradient | None:
    if node.key == "aten.mm":
        transposed, right = node.args("self", "mat2")
        left = operand_of(transposed, "aten.permute", dims=(1, 0))
        if layouts.is_transposed(right):
            return None
    elif node.key == "aten.sum.dim_IntList":
        (left, axes, _, dtype), right = node.args("self", "dim", "keepdim", "dtype"), None
        if left.rank != 2 or axes != (0,) or dtype is not None:
            return None
    else:
        return None
    if left is None or layouts.is_transposed(left) or node.result.is_pinned:
        return None
    speeds = node.target.speeds
    loss = (
        speeds.memory_time(4 * bytes_of(left)) + (GROUPING_LOSS - 1) * cost_of_node(node).device_us
    )
    return _Gradient(node, left, right) if loss < speeds.call(0).us else None


def _calls(members: Sequence[_Gradient]) -> list[Call]:
    (rows, _), dtype = members[0].left.shape, members[0].left.dtype
    lefts = dict.fromkeys(member.left for member in members if member.right)
    transposed: dict[Term, Term] = {}
    if lefts:
        start: Size = 0
        whole = build.contiguous(build.transpose(build.cat(list(lefts), 1)))
        for left in lefts:
            transposed[left] = build.narrow(whole, 0, start, left.shape[1])
            start = start + left.shape[1]
    column, row = (build.full(shape, 1, dtype) for shape in ((rows, 1), (1, rows)))
    factors = [
        (transposed[left], right or column) if left in transposed else (row, left)
        for _, left, right in members
    ]
    groups = evenly(factors, FuseGroupedMatmul.max_groups)
    return [GroupedMatmulOp.plan(*zip(*group, strict=True)) for group in groups]


@rule("aten.mm", "aten.sum.dim_IntList")
def weight_gradients(root: Node) -> Plan | None:
    """Compute the gradients of many small weights and biases with grouped matmuls."""
    if (last := _small_gradient(root)) is None:
        return None
    if not root.implementations(_calls([last])[0]).of_quality(Quality.VENDOR):
        return None

    def alike(node: Node) -> _Gradient | None:
        found = _small_gradient(node)
        return found if found is not None and found.kind == last.kind else None

    members = [last, *islice(independent_before(root, _LOOK_BACK, alike), _MAX_MEMBERS - 1)][::-1]
    if len(members) < FuseGroupedMatmul.min_groups:
        return None
    calls = _calls(members)
    for call in calls:
        root.implementations(call).require(Quality.VENDOR)
    results = (result for call in calls for result in call.results)
    pairs = zip((member.node.result for member in members), results, strict=True)
    return Plan(
        {old: build.reshape(new, old.shape) for old, new in pairs},
        [f"{len(call.results)} gradients in one call" for call in calls],
        delays_users=True,
    )


GroupWeightGradients = rule_pass("group-weight-gradients", weight_gradients, backward=True)
