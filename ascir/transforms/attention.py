"""`scaled_dot_product_attention` becomes `npu.attention` where the target has a kernel for it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ascir.dialects.dtypes import DType
from ascir.plans import ops
from ascir.plans.refusal import require
from ascir.plans.terms import Term
from ascir.rewrite.graph import Node
from ascir.rewrite.passes import RulePass
from ascir.rewrite.rule import Plan, Rule, rule
from ascir.targets.inventory import Quality


@dataclass(frozen=True)
class FuseAttention(RulePass):
    """Use the target's attention kernel for scaled_dot_product_attention."""

    name = "fuse-attention"

    def rules(self) -> Sequence[Rule]:
        return [attention]


def _with_heads(x: Term, rank: int, grouped: bool) -> Term:
    """As [batch, heads, ...]. At rank 3, the first axis counts as heads only under enable_gqa."""
    shape = (1,) * (rank - x.rank) + x.shape
    if rank == 3 and not grouped:
        shape = (shape[0], 1, *shape[1:])
    return ops.reshape(x, (1,) * (4 - len(shape)) + shape)


@rule("aten.scaled_dot_product_attention")
def attention(node: Node) -> Plan:
    q, k, v, mask, _, causal, scale, grouped = node.args(
        *("query", "key", "value", "attn_mask"),
        *("dropout_p", "is_causal", "scale", "enable_gqa"),
    )
    require(node.arg("dropout_p") == 0, "it has dropout")
    rank = node.result.rank
    require(rank <= 4, "the rank is above 4")
    require(mask is None or mask.dtype is DType.bool, "the mask is additive")
    if scale is None:
        require(isinstance(q.shape[-1], int) and q.shape[-1], "the default scale is no constant")
        scale = 1 / math.sqrt(q.shape[-1])
    q, k, v = (_with_heads(x, rank, grouped) for x in (q, k, v))
    require(grouped or k.shape[1] in (1, q.shape[1]), "the heads differ without enable_gqa")
    mask = None if mask is None else _with_heads(mask, rank, grouped)
    call = ops.npu("attention", q, k, v, mask, scale=scale, causal=causal)
    chosen = node.implementations(call).require(Quality.KERNEL)
    return Plan({node.result: ops.reshape(call.result, node.result.shape)}, [chosen.name])
