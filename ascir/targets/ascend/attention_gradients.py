"""The vendor's operators for `npu.attention_forward` and `npu.attention_backward`."""

from collections.abc import Sequence
from typing import Any

from ascir.dialects.npu.attention_gradients import AttentionBackwardOp
from ascir.dialects.torch import VendorOperator, build
from ascir.ir import DType, ObjectType, TensorType, Term, require, required
from ascir.targets.ascend.attention import FUSION_OPTIONS, FusionSetup, by_fusion_attention
from ascir.targets.ascend.attention_operands import by_head, masking_of, vendor_attention_time
from ascir.targets.inventory import Query

_IN_LAYOUT = ("query", "key", "value", "dy", "attention_in")


def _meaning(softmax_max: Term, softmax_sum: Term, scale_value: float, **given: Any) -> list[Term]:
    operands = [required(given[name], f"it has no '{name}'") for name in _IN_LAYOUT]
    layout, (q, k, v, gradient, attended) = by_head(
        given["input_layout"], given["head_num"], *operands
    )
    form = {"scale": scale_value, **masking_of(given, q.shape[2], k.shape[2])}
    call = AttentionBackwardOp.plan(gradient, attended, softmax_max, softmax_sum, q, k, v, **form)
    return list(map(layout.operand, call.results))


FUSION_ATTENTION_GRAD = VendorOperator(
    "npu::npu_fusion_attention_grad(Tensor query, Tensor key, Tensor value, Tensor dy, "
    "int head_num, str input_layout, *, Tensor? pse=None, Tensor? padding_mask=None, "
    "Tensor? atten_mask=None, Tensor? softmax_max=None, Tensor? softmax_sum=None, "
    "Tensor? softmax_in=None, Tensor? attention_in=None, float scale_value=1., "
    "float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647, "
    "int inner_precise=0, int seed=0, int offset=0, int numels=0, int[]? prefix=None, "
    "int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None, int sparse_mode=0, "
    'bool gen_mask_parallel=True, bool sync=False, str softmax_layout="", Tensor? sink=None) -> '
    "(Tensor, Tensor, Tensor, Tensor, Tensor)",
    profile_types="FlashAttentionScoreGrad",
    means=_meaning,
    means_options=(*_IN_LAYOUT, *FUSION_OPTIONS),
    # Five matmuls, where the forward has two.
    compute_time=lambda given, speeds: 2.5 * vendor_attention_time(given, speeds),
)


@by_fusion_attention("npu.attention_forward")
def npu_fusion_attention(query: Query, q: Term, k: Term, v: Term, *_: Any) -> Sequence[Term]:
    return FusionSetup(query, q, k, v).attend()


@by_fusion_attention("npu.attention_backward")
def npu_fusion_attention_grad(
    query: Query, gradient: Term, attended: Term, maxima: Term, sums: Term, *_: Any
) -> Sequence[Term]:
    q, k, v, scale = query.args("query", "key", "value", "scale")
    require(not query.target.for_capture, "a graph cannot capture it")
    fusion = FusionSetup(query, q, k, v)
    layout = fusion.layout
    operands = [layout.operand(x) for x in (q, k, v)]
    call = build.torch_npu(
        FUSION_ATTENTION_GRAD,
        *(*operands, layout.operand(gradient), q.shape[1], layout.name),
        softmax_max=build.contiguous(maxima),
        softmax_sum=build.contiguous(sums),
        attention_in=layout.operand(attended),
        scale_value=float(scale),
        **fusion.masking,
        gives=[*(x.type for x in operands), ObjectType(), TensorType.of((0,), DType.f32)],
        guards=fusion.guards,
    )
    return [layout.result(query, own, x) for own, x in zip(call.results, (q, k, v), strict=False)]
