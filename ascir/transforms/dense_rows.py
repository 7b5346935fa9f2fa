"""A transposed tensor is copied once, where the norms after it would each have to gather it."""

from ascir.dialects.torch import build
from ascir.ir import Term
from ascir.rewrite import Node, Value, exact_rule, rule_pass
from ascir.targets.inventory import Quality, operations_with

_OVER_ROWS = ("aten.layer_norm", "aten.rms_norm", "aten.mean.dim")
_LOOK_AHEAD = 8


def _has_strided_rows(value: Value) -> bool:
    return bool(value.rank) and value.shape[-1] != 1 and value.strides[-1] not in (0, 1)


def _reduces_rows(node: Node) -> bool:
    is_mean = node.key == "aten.mean.dim"
    return node.key in _OVER_ROWS and (not is_mean or node.arg("dim") == (node.result.rank - 1,))


@exact_rule("aten.permute")
def dense_rows(node: Node) -> Term | None:
    """Make a transposed tensor contiguous if it reaches a norm through elementwise operations."""
    if not _has_strided_rows(node.result) or node.result.is_constant:
        return None
    carriers = [node.result]
    for steps in range(_LOOK_AHEAD):
        users = list(dict.fromkeys(user for value in carriers for user in value.users))
        # A norm of the view itself makes the one copy that is needed.
        if steps and any(map(_reduces_rows, users)):
            return build.contiguous(build.permute(*node.args("self", "dims")))
        results = (user.result for user in users if user.key in operations_with(Quality.KERNEL))
        carriers = [x for x in results if x.shape == node.result.shape and _has_strided_rows(x)]
    return None


DenseRows = rule_pass("dense-rows", dense_rows)
