"""A row-parallel layer's matmul and the all-reduce of its result become one operation."""

from collections.abc import Sequence

from ascir.analysis.views import COPIES, RESHAPE, base_of
from ascir.dialects.npu.matmul import MatmulAllReduceOp
from ascir.dialects.torch import build, collectives
from ascir.ir import Term, require, required
from ascir.rewrite import Node, Plan, Rule, RulePass, Value, rule
from ascir.targets.inventory import Quality
from ascir.transforms.helpers import operand_orders
from ascir.transforms.matmuls import MATMULS, Matmul, matmul_of, matmul_plus_bias


class FuseMatmulAllReduce(RulePass):
    """Fuse a matmul with the all-reduce that sums it over the ranks."""

    name = "fuse-matmul-all-reduce"

    def rules(self) -> Sequence[Rule]:
        return [matmul_all_reduce.given([])]


def _matmul(value: Value) -> Matmul | None:
    if value.is_constant:
        return None
    if add := value.made_by("aten.add.Tensor"):
        return matmul_plus_bias(add)
    if node := value.made_by(*MATMULS):
        return required(matmul_of(node), "the matmul is not `x @ matrix + bias`")
    return None


def _terms(part: Value) -> tuple[Matmul, Term | None] | None:
    """Return the matmul in a rank's part of the sum, and any other addend, as a residual."""
    if matmul := _matmul(part := base_of(part, RESHAPE, *COPIES)):
        return matmul, None
    if (add := part.made_by("aten.add.Tensor")) is None or len(add.operands) != 2:
        return None
    for side, addend in operand_orders(add):
        is_free = side.type == part.type and side.is_only_used_once
        if is_free and (matmul := _matmul(base_of(side, RESHAPE, *COPIES))):
            spread = build.expand(addend, part.shape)
            return matmul, build.reshape(spread, matmul.node.result.shape)
    return None


@rule(collectives.ALL_REDUCE, f"{collectives.ALL_REDUCE}_")
def matmul_all_reduce(root: Node, fused_groups: list[str]) -> Plan | None:
    part, reduction, group = root.args("input", "reduce_op", "group_name")
    if not root.target.has_vendor_library or (terms := _terms(part)) is None:
        return None
    matmul, addend = terms
    require(root.key == collectives.ALL_REDUCE, "the all-reduce is in place")
    require(reduction == "sum", f"the reduction is {reduction}, not sum")
    users = root.result.users
    is_awaited = len(users) == 1 and users[0].key == collectives.WAIT
    require(is_awaited, "the all-reduce's only user is not its wait")
    operands = (matmul.x, matmul.weight, matmul.bias, addend)
    call = MatmulAllReduceOp.plan(*operands, group_name=group)
    chosen = root.implementations(call).require(Quality.VENDOR)
    fused_groups.append(group)
    require(
        group == fused_groups[0],
        f"a model's fused collectives must share one group, which is '{fused_groups[0]}'",
    )
    users[0].all_args()  # This makes the wait a part of the match.
    return Plan({users[0].result: build.reshape(call.result, part.shape)}, [chosen.name])
