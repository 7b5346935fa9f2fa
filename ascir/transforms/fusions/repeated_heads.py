"""This rule groups heads in attention that stays written out, as with a soft cap or sinks."""

from ascir.ir import sizes
from ascir.patterns import Node, Plan, Stage, build, rule
from ascir.transforms.attention import before_repeat


@rule("aten.matmul", stage=Stage.LEFTOVERS)
def repeated_heads(root: Node) -> Plan | None:
    """Avoid copying repeated key or value heads for a matmul, as in grouped-query attention."""
    left, repeated = root.args("self", "other")
    if not left.rank == repeated.rank == 4 or left.shape[:2] != repeated.shape[:2]:
        return None
    if (once := before_repeat(repeated)) is repeated:
        return None
    batch, heads, length, depth = left.shape
    if (times := sizes.exact_quotient(heads, once.shape[1])) is None:
        return None
    by_group = build.reshape(left, (batch, once.shape[1], sizes.product((times, length)), depth))
    result = build.reshape(build.matmul(by_group, once), root.result.shape)
    return Plan({root.result: result}, [f"each head serves {times} without a copy"])
