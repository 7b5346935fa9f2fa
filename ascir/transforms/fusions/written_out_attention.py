"""Attention that is written as matmul, scale, mask, softmax and matmul becomes one call."""

import math
from dataclasses import replace
from typing import Any

from ascir.analysis.content_rules import contents_of
from ascir.patterns import (
    DType,
    Node,
    Plan,
    Refusal,
    Stage,
    Term,
    Value,
    bindings_of,
    build,
    either,
    numbers,
    op,
    pattern,
    require,
    variables,
)
from ascir.rewrite.matching.expressions import ARITHMETIC, CAST
from ascir.transforms import attention_masks
from ascir.transforms.attention import attend

q, keys, v, keep, drop, bias = variables("q keys v keep drop bias")
axis, wide, x, unread, second = variables("axis wide x unread second")
scale, fill, factor = numbers("scale fill factor")
_MATMULS = ("aten.matmul", "aten.bmm", "aten.mm")
_STEPS = (
    *(*ARITHMETIC, CAST, "aten.tanh", "aten.clamp", "aten.maximum"),
    *("aten.where.self", "aten.reshape"),
)

scaled = scale * op(_MATMULS, q, keys)
# A bias that is switched off is often the number 0.
scores = either(scaled, op("aten.add.Tensor", scaled, 0))
masked = either(
    scores,
    op("aten.where.self", keep, scores, fill),
    op("aten.where.self", drop, fill, scores),
    scaled + bias,
    scaled + bias + second,
    unread,  # Anything else, so that the report says why it stays as it is.
)
weights = op(("aten.softmax.int", "aten._softmax"), masked, axis, wide, bind="softmax")


def _unscaled(operand: Value) -> tuple[Value, float]:
    """Split a constant factor off a query or key, which some models scale for the scores."""
    for found in bindings_of(factor * x, operand):
        if found["x"] is not operand and operand.is_only_used_once:
            return found["x"], found["factor"]
    return operand, 1.0


def _transposed(x: Value) -> Term:
    """Swap the last two axes, and return an existing value if there is one."""
    if node := x.made_by("aten.permute"):
        source, order = node.args("self", "dims")
        return build.permute(source, (*order[:-2], order[-1], order[-2]))
    return build.transpose(x)


def _steps_from_matmul(value: Value, budget: int = 10) -> list[str] | None:
    """Return the operations that lead from a matmul of two activations to the value."""
    if (node := value.producer) is None or value.is_constant or budget == 0:
        return None
    if node.key in _MATMULS:
        return None if any(operand.is_constant for operand in node.operands) else []
    if node.key == "aten.baddbmm":
        return ["baddbmm"]
    if node.key in _STEPS:
        for operand in dict.fromkeys(node.operands):
            if (steps := _steps_from_matmul(operand, budget - 1)) is not None:
                return [*steps, node.key.split(".")[1]]
    return None


def _with_nan_gradients(attended: Term, keep: Term, v: Term, *scored: Term) -> Term:
    """Make the NaN of a query with no key from the operands whose gradients it reaches in eager.

    Those are all the values. If the mask is added, and so stops no gradient, `scored` has the
    queries and the keys: it reaches that query and all the keys too.
    """

    def total(x: Term, *from_the_end: int) -> Term:
        axes = tuple(x.rank - n for n in from_the_end)
        return build.cast(build.aten("sum.dim_IntList", x, axes, True), attended.dtype)

    reached = total(v, 2)
    if scored:
        for part in (total(scored[0], 1), total(scored[1], 2, 1)):
            reached = build.aten("add.Tensor", reached, part)
    keep = build.expand(keep, (*keep.shape[:-1], v.shape[-2]))
    has_key = build.aten("any.dim", keep, keep.rank - 1, True)
    nan = build.aten("mul.Tensor", reached, build.where(has_key, 0.0, math.nan, attended.dtype))
    return build.where(has_key, attended, nan, attended.dtype)


@pattern(
    op(_MATMULS, either(weights, op("aten.clone", weights)), v), casts=True, stage=Stage.RECOGNISE
)
def written_out_attention(
    root: Node,
    q: Value,
    keys: Value,
    v: Value,
    scale: float,
    softmax: Node,
    axis: int,
    keep: Any,
    drop: Any,
    fill: float,
    bias: Value | None,
    second: Value | None,
    unread: Value | None,
) -> Plan | None:
    """Recognise attention that is written as matmul, scale, mask, softmax and matmul."""
    if unread is not None:
        if not (steps := _steps_from_matmul(unread)):
            return None
        raise Refusal(f"the scores take more than a scale and a mask: {', '.join(steps)}")
    require(min(q.rank, keys.rank, v.rank) >= 2, "an operand is a vector")
    require(axis == softmax.result.rank - 1, "the softmax is not over the keys")
    mask = None
    if keep is not None or drop is not None:
        mask = attention_masks.filled(keep or drop, drop is not None, fill)
    elif bias is not None and second is not None:
        require(bias.dtype is second.dtype, "the two biases differ in dtype")
        mask = attention_masks.biased(build.aten("add.Tensor", bias, second), "two terms are added")
    elif bias is not None:
        mask = attention_masks.mask_or_bias(bias)
    if not (mask and mask.bias):  # Under a bias, the operands are where the scale belongs.
        (q, query_scale), (keys, key_scale) = _unscaled(q), _unscaled(keys)
        scale *= query_scale * key_scale
    dtypes = {q.dtype, keys.dtype, v.dtype, root.result.dtype}
    dtype = dtypes.pop() if len(dtypes) == 1 else DType.f32
    require(all(z.dtype.size <= 4 for z in (q, keys, v, root.result)), "it is in double precision")
    k = _transposed(keys)
    plan = attend(
        root, build.cast(q, dtype), build.cast(k, dtype), build.cast(v, dtype), mask, scale
    )
    if mask is None or mask.is_finite or not root.is_differentiated:
        return plan
    kept = build.expand(mask.keep, softmax.result.shape)
    if contents_of(kept, root.bounds).each_row_has_a_true:
        return plan
    require(root.bounds.at_most(1, v.shape[-2]), "there may be no key at all")
    require(mask.bias is None, "under a bias, a query with no key has a gradient of its own")
    added_to = (q, k) if bias else ()
    result = _with_nan_gradients(plan.replacements[root.result], mask.keep, v, *added_to)
    return replace(plan, replacements={root.result: result})
