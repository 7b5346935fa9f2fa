"""`scaled_dot_product_attention` becomes `npu.attention` where the target has a kernel for it."""

import math
from collections.abc import Sequence

from ascir.dialects.npu.attention import AttentionOp
from ascir.dialects.torch import build
from ascir.ir import DType, Term, require, sizes
from ascir.rewrite import Node, Plan, Rule, RulePass, Value, rule
from ascir.targets.inventory import Quality
from ascir.transforms import attention_masks
from ascir.transforms.attention_masks import Mask
from ascir.transforms.helpers import viewed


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
    return build.reshape(x, (1,) * (4 - len(shape)) + shape)


def _before_repeat(x: Term) -> Term:
    """The tensor with each head once, if this one repeats each several times in a row."""
    value = x
    while isinstance(value, Value) and (
        step := value.made_by("aten.reshape", "aten.clone", "aten.contiguous")
    ):
        value = viewed(step)
    if not isinstance(value, Value) or (expand := value.made_by("aten.expand")) is None:
        return x
    source = viewed(expand)
    if x.rank != 4 or source.rank != 5 or source.shape[2] != 1:
        return x
    batch, heads, _, *rest = source.shape
    if value.shape != (batch, heads, value.shape[2], *rest) or (batch, *rest) != (
        x.shape[0],
        *x.shape[2:],
    ):
        return x
    return build.reshape(source, (batch, heads, *rest))


def attend(
    root: Node,
    q: Term,
    k: Term,
    v: Term,
    mask: Mask | None,
    scale: float,
    *,
    causal: bool = False,
    grouped: bool = False,
    idle: float = math.nan,
) -> Plan:
    """Replaces the root by attention. `idle` is what a query gives whose scores are all -inf."""
    result = root.result
    require(result.rank <= 4, "the rank is above 4")
    q, k, v = (_with_heads(x, result.rank, grouped) for x in (q, k, v))
    require(grouped or k.shape[1] in (1, q.shape[1]), "the heads differ without enable_gqa")
    single = [_before_repeat(x) for x in (k, v)]
    if single[0].shape[1] == single[1].shape[1]:
        k, v = single
    if mask and mask.is_causal and not causal and mask.keep.shape == (q.shape[2], k.shape[2]):
        mask, causal = None, True
    keep = mask and _with_heads(mask.keep, result.rank, grouped)
    call = AttentionOp.plan(q, k, v, keep, scale=scale, causal=causal)
    # A causal kernel may mask first and scale after, as ATen's does, which then gives NaN.
    require(scale > 0 or not causal, "it is causal, and the scale is not positive")
    chosen = root.implementations(call).require(Quality.KERNEL)
    attended: Term = call.result
    if mask and keep and (mask.is_finite or idle != 0):
        otherwise: Term | float = idle
        if mask.is_finite:
            mean = build.aten("mean.dim", v, (2,), True)
            otherwise = build.repeat_each(mean, 1, q.shape[1] // v.shape[1])
        stands = build.aten("any.dim", keep, 3, True)
        if not root.bounds.at_most(1, k.shape[2]):  # With no key at all, eager sums nothing.
            needed = sizes.apply("min", k.shape[2], 1)
            stands = build.aten(
                "ge.Scalar", build.cast(stands, DType.f32), needed, gives=DType.bool
            )
        attended = build.where(stands, attended, otherwise, v.dtype)
    return Plan(
        {result: build.cast(build.reshape(attended, result.shape), result.dtype)}, [chosen.name]
    )


@rule("aten.scaled_dot_product_attention")
def attention(node: Node) -> Plan:
    q, k, v, given, dropout, causal, scale, grouped = node.all_args().values()
    require(dropout == 0, "it has dropout")
    mask = None
    if given is not None:
        mask = Mask(given) if given.dtype is DType.bool else attention_masks.additive(given)
    if scale is None:
        require(isinstance(q.shape[-1], int) and q.shape[-1], "the default scale is no constant")
        scale = 1 / math.sqrt(q.shape[-1])
    return attend(node, q, k, v, mask, scale, causal=causal, grouped=grouped, idle=0)
