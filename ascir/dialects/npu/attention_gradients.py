"""Attention in training: the form that also gives its softmax's statistics, and its gradient.

As the vendor has them, the statistics stand eight times along the last axis.
"""

import math
from collections.abc import Sequence
from typing import Any

from ascir.dialects.npu.attention import AttentionOp, per_query_head, scores_of
from ascir.dialects.npu.fused import Gradients, PureOp
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir import Call, DType, TensorType, Term, check, parse_schema

_FORM = "Tensor? mask=None, *, float scale, bool causal=False, int? before=None, int? after=None"


class AttentionForwardOp(PureOp):
    """Computes attention, and each query's softmax maximum and sum. Each query must keep a key."""

    SCHEMA = parse_schema(
        f"npu::attention_forward(Tensor query, Tensor key, Tensor value, {_FORM}) -> "
        "(Tensor, Tensor, Tensor)"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        (attended,) = AttentionOp.infer(*arguments, None, False)
        return [attended, *[TensorType.of((*attended.shape[:3], 8), DType.f32)] * 2]


@AttentionForwardOp.decomposition
def attention_and_statistics(q: Term, k: Term, v: Term, *form: Any) -> Sequence[Term]:
    scores = padded = scores_of(q, k, *form)
    if not (isinstance(k.shape[2], int) and k.shape[2]):  # `amax` refuses an empty axis.
        padded = build.cat([scores, build.full((*q.shape[:3], 1), -math.inf, DType.f32)], 3)
    maxima = build.aten("amax", padded, (3,), True)
    powers = build.aten("exp", build.aten("sub.Tensor", scores, maxima))
    sums = build.aten("sum.dim_IntList", powers, (3,), True)
    attended = build.aten("div.Tensor", build.matmul(powers, per_query_head(v, q)), sums)
    return build.cast(attended, q.dtype), *(build.cat([x] * 8, 3) for x in (maxima, sums))


class AttentionBackwardOp(PureOp):
    """Computes the gradients of query, key and value from `npu.attention_forward`'s results."""

    SCHEMA = parse_schema(
        "npu::attention_backward(Tensor gradient, Tensor attended, Tensor maxima, Tensor sums, "
        f"Tensor query, Tensor key, Tensor value, {_FORM}) -> (Tensor, Tensor, Tensor)"
    )

    @staticmethod
    def infer(gradient: TensorType, *rest: Any) -> list[TensorType]:
        results, arguments = list(rest[:3]), rest[3:]
        fits = results == AttentionForwardOp.infer(*arguments) and gradient == results[0]
        check(fits, "the gradient or a result is not of this attention")
        return list(arguments[:3])


@AttentionBackwardOp.decomposition
def attention_gradients(
    gradient: Term, attended: Term, maxima: Term, sums: Term, *forward: Any
) -> Sequence[Term]:
    q, k, v, mask, scale, *band = forward
    maxima, sums = (build.narrow(x, 3, 0, 1) for x in (maxima, sums))
    powers = build.aten(
        "exp", build.aten("sub.Tensor", scores_of(q, k, mask, scale, *band), maxima)
    )
    weights, given = build.aten("div.Tensor", powers, sums), build.cast(gradient, DType.f32)
    along = build.aten("sum.dim_IntList", build.aten("mul.Tensor", given, attended), (3,), True)
    across = build.matmul(given, build.transpose(per_query_head(v, q)))
    of_scores = build.aten("mul.Tensor", weights, build.aten("sub.Tensor", across, along))
    of_scores = build.aten("mul.Tensor", of_scores, scale)

    def summed(left: Term, right: Term, like: Term) -> Term:
        shape = (*like.shape[:2], q.shape[1] // like.shape[1], *like.shape[2:])
        by_group = build.reshape(build.matmul(left, right), shape)
        return build.cast(build.aten("sum.dim_IntList", by_group, (2,)), like.dtype)

    return (
        summed(of_scores, per_query_head(k, q), q),
        summed(build.transpose(of_scores), build.cast(q, DType.f32), k),
        summed(build.transpose(weights), given, v),
    )


@AttentionForwardOp.gradient
def _of_attention(gradients: Gradients, results: Sequence[Term], *arguments: Any) -> Gradients:
    return AttentionBackwardOp.plan(gradients[0], *results, *arguments).results


@samples
def _causal(dtype: DType) -> list[Call]:
    x, statistic = tensor(dtype, 2, 8, 128, 64), tensor(DType.f32, 2, 8, 128, 8)
    form: dict[str, Any] = {"scale": 0.125, "causal": True}
    return [
        AttentionForwardOp.plan(x, x, x, **form),
        AttentionBackwardOp.plan(x, x, statistic, statistic, x, x, x, **form),
    ]
