"""A sink is one more score for each head, which takes a share of the softmax and has no value.

Models append it to the scores and drop its weight. Or they scale ordinary attention by the share
that it leaves, which is `sigmoid(logsumexp(scores) - sink)`.
"""

import math
from dataclasses import replace
from typing import Any

from ascir.analysis.views import EXPAND, PERMUTE, base_of, view_of
from ascir.dialects.npu.attention import SinkSoftmaxOp
from ascir.patterns import (
    DType,
    Node,
    Plan,
    Stage,
    Term,
    Value,
    before_widening,
    build,
    either,
    numbers,
    op,
    pattern,
    require,
    variables,
)
from ascir.targets.inventory import Quality
from ascir.transforms import attention_masks
from ascir.transforms.attention import attend

q, keys, v, keep, drop, bias, sinks = variables("q keys v keep drop bias sinks")
x, dim, wide, end, totalled, axes, kept, shape = variables(
    "x dim wide end totalled axes kept shape"
)
scale, fill = numbers("scale fill")
_SOFTMAX = ("aten.softmax.int", "aten._softmax")

scaled = scale * op("aten.matmul", q, keys)
scores = either(
    scaled,
    scaled + bias,
    op("aten.where.self", keep, scaled, fill),
    op("aten.where.self", drop, fill, scaled),
)

joint = op(_SOFTMAX, op("aten.cat", (scores, sinks), 3), 3, wide, bind="softmax")
weights = op("aten.slice.Tensor", joint, 3, 0, end)
appended = op("aten.matmul", either(weights, op("aten.clone", weights)), v)

margin = op("aten.sub.Tensor", op("aten.logsumexp", totalled, axes, kept), sinks)
share = either(op("aten.sigmoid", margin), op("aten.reshape", op("aten.sigmoid", margin), shape))
plain = op("aten.matmul", op(_SOFTMAX, scores, 3, wide, bind="softmax"), v)
rescaled = either(op("aten.mul.Tensor", plain, share), op("aten.mul.Tensor", share, plain))


def _by_head(sinks: Value, heads: Any, rank: int) -> Term:
    """Return the sinks as f32 `[heads]`. They broadcast to a tensor of this rank."""
    source = base_of(sinks, EXPAND)
    padded = (1,) * (rank - source.rank) + source.shape
    require(padded == (1, heads, 1, 1)[:rank], "the sinks are not one for each head")
    return build.cast(build.reshape(source, (heads,)), DType.f32)


def _untransposed(keys: Value) -> Term:
    """Return the keys by row, as they were before any widening."""
    if (view := view_of(keys, PERMUTE)) is None:
        return build.transpose(keys)
    *leading, rows, columns = view.arguments["dims"]
    return build.permute(before_widening(view.source), (*leading, columns, rows))


@pattern(either(appended, rescaled), casts=True, stage=Stage.RECOGNISE)
def attention_sinks(
    root: Node,
    q: Value,
    keys: Value,
    v: Value,
    scale: float,
    sinks: Value,
    softmax: Node,
    keep: Any,
    drop: Any,
    fill: float,
    bias: Value | None,
    end: Any,
    totalled: Value | None,
    axes: Any,
    kept: bool,
    shape: Any,
) -> Plan | None:
    """Recognise attention whose softmax gives a share to a sink for each head."""
    if not q.rank == keys.rank == v.rank == softmax.result.rank == 4:
        return None
    if totalled is None:
        is_one = end == keys.shape[3] and sinks.shape[3] == 1
        require(is_one, "the softmax does not drop exactly one last score")
    else:
        require(totalled is before_widening(softmax.operands[0]), "the share is of other scores")
        require(axes in ((3,), (-1,)), "the share is not over the keys")
        rows = (*totalled.shape[:3], 1)
        require(shape == rows or (kept and shape is None), "the share is not one for each query")
    require(not root.is_differentiated, "it has sinks, and so is left to torch's own gradient")
    mask, empty_row = None, 0.0
    if keep is not None or drop is not None:
        mask = attention_masks.filled(keep or drop, drop is not None, fill)
    elif bias is not None:
        mask = attention_masks.mask_or_bias(bias)
    if mask and not mask.is_finite and totalled is not None:
        empty_row = math.nan  # Its softmax divides 0 by 0 before it is scaled.
    # The sink takes all of a query that has no key, however the mask is filled.
    mask = mask and replace(mask, is_finite=False)
    k, dtype = _untransposed(keys), root.result.dtype
    require(q.dtype is k.dtype is v.dtype is dtype, "the dtypes differ")
    by_head = _by_head(sinks, q.shape[1], 4 if totalled is None or kept else 3)
    return attend(root, q, k, v, mask, scale, empty_row=empty_row, sinks=by_head)


any_joint = op(_SOFTMAX, op("aten.cat", (x, sinks), dim), dim, wide)


@pattern(op("aten.slice.Tensor", any_joint, dim, 0, end), stage=Stage.COMBINE)
def sink_softmax(root: Node, x: Value, sinks: Value, dim: int, end: Any) -> Term | None:
    """Compute a softmax with a sink in one kernel, where its attention is not fused."""
    if dim != x.rank - 1 or end != x.shape[dim] or sinks.shape[dim] != 1:
        return None
    if root.is_differentiated:
        return None
    call = SinkSoftmaxOp.plan(build.cast(x, root.result.dtype), base_of(sinks, EXPAND))
    require(root.result.dtype.size >= max(x.dtype.size, sinks.dtype.size), "the softmax narrows")
    root.implementations(call).require(Quality.KERNEL)
    return call.result
