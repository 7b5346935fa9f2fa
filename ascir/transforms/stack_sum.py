"""A sum over a stacked axis becomes a chain of adds, which one kernel reads in place."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from ascir.analysis.views import RESHAPE, base_of, view_of
from ascir.dialects.torch import build
from ascir.ir import require, shapes
from ascir.ir.terms import Result
from ascir.rewrite import Node, Plan, Rule, RulePass, Value, option, rule
from ascir.targets.inventory import Quality


@dataclass(frozen=True)
class FuseStackSum(RulePass):
    """Turn a sum over a stacked axis into a chain of adds."""

    name = "fuse-stack-sum"

    max_operands: int = option(64, "a stack of more operands than this stays", least=2)

    def rules(self) -> Sequence[Rule]:
        return [stack_sum.given(self)]


def _unstacked(stacked: Value) -> tuple[Sequence[Value], int] | None:
    """Return the operands of a stack, in any spelling, and the stacked axis."""
    joined = reshape.source if (reshape := view_of(stacked, RESHAPE)) else stacked
    if (join := joined.made_by("aten.cat") or stacked.made_by("aten.stack")) is None:
        return None
    parts, dim = join.args("tensors", "dim")
    axis = dim % joined.rank
    if reshape is None:
        layer = shapes.with_size(stacked.shape, axis, 1)
        is_stack = join.key == "aten.stack" or all(part.shape == layer for part in parts)
        return (parts, axis) if is_stack else None
    require(
        stacked.shape[: axis + 1] == (*joined.shape[:axis], len(parts))
        and all(part.shape == parts[0].shape for part in parts),
        "the reshape is not a stack",
    )
    require(joined.is_only_used_once, "the stack has another user")
    return parts, axis


@rule("aten.sum.dim_IntList")
def stack_sum(node: Node, options: FuseStackSum) -> Plan | None:
    stacked, dims, _, _ = node.args("self", "dim", "keepdim", "dtype")
    if stacked.is_constant or (found := _unstacked(stacked)) is None:
        return None
    parts, axis = found
    reduced = [d % stacked.rank for d in ((dims,) if isinstance(dims, int) else dims or ())]
    require(
        (reduced or list(range(stacked.rank))) == [axis], "the sum is not over the stacked axis"
    )
    require(stacked.is_only_used_by(node), "the stack has another user")
    require(len(parts) >= 2, "the stack has one operand")
    many = f"{len(parts)} operands are more than max-operands={options.max_operands}"
    require(len(parts) <= options.max_operands, many)
    dtype = node.result.dtype
    require(stacked.dtype.is_float, "the operands are not floating point, so the sum widens them")
    require(dtype.is_float, "dtype= is not floating point")

    # Eager converts to the stack's dtype, then to the sum's, and only then accumulates.
    layer = shapes.with_size(stacked.shape, axis)
    layers = (build.reshape(base_of(part, RESHAPE), layer) for part in parts)
    dtypes = (stacked.dtype, dtype, dtype.arithmetic)
    summands = [functools.reduce(build.cast, dtypes, x) for x in layers]
    total = functools.reduce(functools.partial(build.aten, "add.Tensor"), summands)
    assert isinstance(total, Result)
    node.implementations(total.call).require(Quality.KERNEL)
    result = build.reshape(build.cast(total, dtype), node.result.shape)
    return Plan({node.result: result}, [f"{len(parts)} operands in one chain of adds"])
