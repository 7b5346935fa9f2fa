"""Attention in training: the form that also gives its softmax's statistics, and its gradient.

The statistics are the vendor's own, so no other target has either operation.
"""

from collections.abc import Sequence
from typing import Any

from xdsl.irdl import traits_def

from ascir.dialects.npu.attention import AttentionOp
from ascir.dialects.npu.fused import FusedOp, Gradients
from ascir.dialects.samples import samples, tensor
from ascir.ir import Call, DType, SchemaEffects, TensorType, Term, check, parse_schema

_FORM = "Tensor? mask=None, *, float scale, bool causal=False, int? before=None, int? after=None"


class AttentionForwardOp(FusedOp):
    """`npu.attention` in which each query keeps a key, then each query's maximum and sum."""

    name = "npu.attention_forward"
    traits = traits_def(SchemaEffects())
    SCHEMA = parse_schema(
        f"npu::attention_forward(Tensor query, Tensor key, Tensor value, {_FORM}) -> "
        "(Tensor, Tensor, Tensor)"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        (attended,) = AttentionOp.infer(*arguments, None, False)
        return [attended, *[TensorType.of((*attended.shape[:3], 8), DType.f32)] * 2]


class AttentionBackwardOp(FusedOp):
    """The gradients of query, key and value, from the results of `npu.attention_forward`."""

    name = "npu.attention_backward"
    traits = traits_def(SchemaEffects())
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
