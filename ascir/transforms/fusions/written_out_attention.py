"""Attention that is written as matmul, scale, mask, softmax and matmul becomes one call."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ascir.analysis.content_rules import contents_of
from ascir.analysis.views import COPIES, PERMUTE, RESHAPE, base_of, view_of
from ascir.ir import Shape, sizes
from ascir.patterns import (
    DType,
    Node,
    Plan,
    Refusal,
    Stage,
    Term,
    Value,
    before_widening,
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
from ascir.transforms import attention_masks, position_bias
from ascir.transforms.attention import attend
from ascir.transforms.attention_masks import Mask

q, keys, v, keep, drop, bias = variables("q keys v keep drop bias")
axis, wide, x, shape, unread, second = variables("axis wide x shape unread second")
scale, beta, fill, factor = numbers("scale beta fill factor")
_MATMULS = ("aten.matmul", "aten.bmm", "aten.mm")
_STEPS = (
    *(*ARITHMETIC, CAST, "aten.tanh", "aten.clamp", "aten.maximum"),
    *("aten.where.self", "aten.reshape"),
)

scaled = scale * op(_MATMULS, q, keys, bind="product")
batched = op("aten.baddbmm", bias, q, keys, beta, scale, bind="product")
accumulated = either(batched, op("aten.reshape", batched, shape))
# A bias that is switched off is often the number 0.
scores = either(scaled, op("aten.add.Tensor", scaled, 0), scaled + bias, accumulated)
masked = either(
    scores,
    op("aten.where.self", keep, scores, fill),
    op("aten.where.self", drop, fill, scores),
    scaled + bias + second,
    accumulated + second,
    unread,  # Anything else, so that the report says why it stays as it is.
)
weights = op(("aten.softmax.int", "aten._softmax"), masked, axis, wide, bind="softmax")


def _unscaled(operand: Term) -> tuple[Term, float]:
    """Split a constant factor off a query or key, which some models scale for the scores."""
    if not isinstance(operand, Value):
        return operand, 1.0
    for found in bindings_of(factor * x, operand):
        if found["x"] is not operand and operand.is_only_used_once:
            return found["x"], found["factor"]
    return operand, 1.0


def _transposed(x: Term) -> Term:
    """Swap the last two axes, and return an existing value if there is one."""
    if view := view_of(x, PERMUTE):
        order = view.arguments["dims"]
        return build.permute(view.source, (*order[:-2], order[-1], order[-2]))
    return build.transpose(x)


def _unflattened(x: Value, batch: Shape) -> Term:
    """Give an operand of `baddbmm` the scores' batch axes, as it had them if it was flattened."""
    if (view := view_of(x, PERMUTE)) and view.arguments["dims"] == (0, 2, 1):
        return build.transpose(_unflattened(view.source, batch))
    if x.rank < 3 or x.shape[0] == 1 != sizes.product(batch):  # A bias that is broadcast.
        return x
    shape = (*batch, *x.shape[1:])
    source = base_of(x, RESHAPE, *COPIES, where=lambda y: y.shape != shape)
    return build.reshape(source if source.shape == shape else x, shape)


def _mask(
    root: Node,
    terms: Sequence[Term],
    summed_in: DType,
    condition: Value | None,
    drops: bool,
    fill: float,
) -> Mask | None:
    """Join the terms that are added to the scores, and the condition of a `where` after them."""
    if condition is None:
        return position_bias.summed(root, summed_in, *terms) if terms else None
    filled = attention_masks.filled(condition, drops, fill)
    return position_bias.filled_after(root, filled, fill, *terms) if terms else filled


def _steps_from_matmul(value: Value, budget: int = 10) -> list[str] | None:
    """Return the operations that lead from a matmul of two activations to the value."""
    if (node := value.producer) is None or value.is_constant or budget == 0:
        return None
    if node.key in (*_MATMULS, "aten.baddbmm"):
        return None if any(operand.is_constant for operand in node.operands[-2:]) else []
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
    beta: float,
    product: Node,
    softmax: Node,
    axis: int,
    keep: Any,
    drop: Any,
    fill: float,
    bias: Value | None,
    second: Value | None,
    unread: Value | None,
) -> Plan | None:
    """Recognise attention that is written as matmul or baddbmm, bias, mask, softmax and matmul."""
    if unread is not None:
        if not (steps := _steps_from_matmul(unread)):
            return None
        raise Refusal(f"the scores take more than a scale and a mask: {', '.join(steps)}")
    require(min(q.rank, keys.rank, v.rank) >= 2, "an operand is a vector")
    require(axis == softmax.result.rank - 1, "the softmax is not over the keys")
    size = softmax.result.shape
    operands: Sequence[Term] = q, keys
    added: Term | None = bias
    if product.key == "aten.baddbmm":
        assert bias is not None
        require(beta in (0, 1), "its bias has a factor")
        require(beta or not root.is_differentiated, "its unused bias would lose its gradient")
        require(size[-2:] == product.result.shape[1:], "the scores are reshaped across queries")
        require(sizes.product(size[:-2]) == product.result.shape[0], "the mask adds axes")
        operands = _unflattened(q, size[:-2]), _unflattened(keys, size[:-2])
        added = _unflattened(bias, size[:-2]) if beta else None
    terms = [position_bias.fitted(root, x, size) for x in (added, second) if x is not None]
    summed_in = before_widening(softmax.operands[0]).dtype
    mask = _mask(root, terms, summed_in, keep or drop, drop is not None, fill)
    if not (mask and mask.bias):  # Under a bias, the operands are where the scale belongs.
        operands, factors = zip(*map(_unscaled, operands), strict=True)
        scale *= math.prod(factors)
    dtypes = {q.dtype, keys.dtype, v.dtype, root.result.dtype}
    dtype = dtypes.pop() if len(dtypes) == 1 else DType.f32
    require(all(z.dtype.size <= 4 for z in (q, keys, v, root.result)), "it is in double precision")
    if mask and mask.bias and product.result.dtype is dtype:
        mask = position_bias.for_kernel(root, mask, size, summed_in, dtype, scale)
    query, k = operands[0], _transposed(operands[1])
    plan = attend(
        root, build.cast(query, dtype), build.cast(k, dtype), build.cast(v, dtype), mask, scale
    )
    if mask is None or mask.is_finite or not root.is_differentiated:
        return plan
    kept = build.expand(mask.keep, softmax.result.shape)
    if contents_of(kept, root.bounds).each_row_has_a_true:
        return plan
    require(root.bounds.at_most(1, v.shape[-2]), "there may be no key at all")
    require(mask.bias is None, "under a bias, a query with no key has a gradient of its own")
    added_to = (query, k) if terms else ()
    result = _with_nan_gradients(plan.replacements[root.result], mask.keep, v, *added_to)
    return replace(plan, replacements={root.result: result})
