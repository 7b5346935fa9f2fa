"""The implementation of `npu.attention` by fusion attention, the operator that also trains."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ascir.dialects.npu.attention import AttentionOp, of_rank_4
from ascir.dialects.npu.attention_gradients import AttentionForwardOp
from ascir.dialects.torch import VendorOperator, build
from ascir.ir import DType, IntType, TensorType, Term, require
from ascir.targets.ascend.attention_operands import (
    BAND,
    BNSD,
    BOTTOM_RIGHT_CAUSAL,
    BSND,
    CORRECT_MASKED_ROWS,
    MASK_OPTIONS,
    SBH,
    TOP_LEFT_CAUSAL,
    by_head,
    dropped_keys,
    fewest_copies,
    masking_of,
    size_guards,
    sparse_mask,
    static_heads,
    vendor_attention_time,
    with_shallow_values,
)
from ascir.targets.ascend.conditions import require_dtype, require_series
from ascir.targets.inventory import Query, Registration, vendor


def _why_not_captured(series: str | None, arguments: Mapping[str, Any]) -> str | None:
    """Return why a graph cannot take the call, even as the v3 that loading for capture uses."""
    if series == "950":
        return "cannot be captured on the 950"
    is_bnsd = arguments["input_layout"] == "BNSD"
    return None if is_bnsd else "can be captured only in the BNSD layout"


def _meaning(query: Term, key: Term, value: Term, scale: float, **given: Any) -> Sequence[Term]:
    layout, (q, k, v) = by_head(given["input_layout"], given["head_num"], query, key, value)
    form = {"scale": scale, **masking_of(given, q.shape[2], k.shape[2])}
    bias, sinks = given["pse"], given["sink"]
    extra = {"bias": bias, "scales_bias": bool(bias), "sinks": sinks}
    attended = AttentionOp.plan(q, k, v, zeroes_empty=False, **form, **extra).result
    # Only the statistics need the scores in memory, and only training reads them.
    statistics = () if bias or sinks else AttentionForwardOp.plan(q, k, v, **form).results[1:]
    return layout.operand(attended), *statistics


FUSION_OPTIONS = ("head_num", "input_layout", "pre_tockens", "next_tockens", *MASK_OPTIONS)
FUSION_ATTENTION = VendorOperator(
    "npu::npu_fusion_attention(Tensor query, Tensor key, Tensor value, int head_num, "
    "str input_layout, Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None, "
    "float scale=1., float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647, "
    "int inner_precise=0, int[]? prefix=None, int[]? actual_seq_qlen=None, "
    "int[]? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, "
    'bool sync=False, str softmax_layout="", Tensor? sink=None, Tensor? dropout_mask=None, '
    "int seed=0, int offset=0) -> (Tensor, Tensor, Tensor, Tensor, int, int, "
    "int)\tnondeterministic_seeded",
    profile_types="FlashAttentionScore",
    means=_meaning,
    means_options=("pse", "sink", *FUSION_OPTIONS),
    compute_time=vendor_attention_time,
    why_not_captured=_why_not_captured,
)
FUSION_ATTENTION_V3 = replace(
    FUSION_ATTENTION,
    schema="npu::npu_fusion_attention_v3(Tensor query, Tensor key, Tensor value, int head_num, "
    "str input_layout, Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None, "
    "float scale=1., float keep_prob=1., int pre_tockens=2147483647, int next_tockens=2147483647, "
    "int inner_precise=0, SymInt[]? prefix=None, Tensor? actual_seq_qlen=None, "
    "Tensor? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, "
    'bool sync=False, str softmax_layout="", Tensor? sink=None) -> (Tensor, Tensor, Tensor, '
    "Tensor, Tensor, Tensor)\tnondeterministic_seeded",
)


def _masking(query: Query, q: Term, k: Term) -> dict[str, Any]:
    """Return the mask, and the arguments by which the operator skips the blocks outside a band."""
    mask, causal, before, after = query.args("mask", "causal", "before", "after")
    at_most = query.bounds.at_most
    if causal:
        return sparse_mask(TOP_LEFT_CAUSAL) | {"next_tockens": 0}
    if mask is not None:
        precision = 0 if q.shape[2] == 1 else CORRECT_MASKED_ROWS
        whole = {"atten_mask": dropped_keys(mask, q, k.shape[2]), "inner_precise": precision}
        windows = {"pre_tockens": before, "next_tockens": after}  # They start at the top left.
        return whole | {name: n for name, n in windows.items() if n is not None and at_most(0, n)}
    if (before, after) == (None, None):
        return {}
    shift = k.shape[2] - q.shape[2]
    if before is None and after == shift:
        return sparse_mask(BOTTOM_RIGHT_CAUSAL)
    earlier = k.shape[2] if before is None else before + shift
    later = q.shape[2] if after is None else after - shift
    holds_diagonal = at_most(0, earlier) and at_most(0, later)
    require(holds_diagonal, "the band is not proved to reach the last query's last key")
    return sparse_mask(BAND) | {"pre_tockens": earlier, "next_tockens": later}


def _position_bias(query: Query, q: Term, k: Term, scale: float) -> Term | None:
    if (bias := query.arguments["bias"]) is None:
        return None
    is_scaled_alike = scale == 1 or query.arguments["scales_bias"]
    require(is_scaled_alike, "it adds a bias before it scales, and the scale is not 1")
    bias = of_rank_4(bias)
    is_per_key = bias.shape[2] == 1
    batch, queries = (q.shape[0], 1) if is_per_key else (bias.shape[0], q.shape[2])
    return build.contiguous(build.expand(bias, (batch, q.shape[1], queries, k.shape[2])))


class FusionSetup:
    """The layout, masks and guards that fusion attention and its gradient have in common."""

    def __init__(self, query: Query, q: Term, k: Term, v: Term) -> None:
        self.query, self.tensors, target = query, (q, k, v), query.target
        self.operator = FUSION_ATTENTION_V3 if target.for_capture else FUSION_ATTENTION
        name = self.operator.name
        is_there = name not in target.lacks and not (target.for_capture and target.series == "950")
        require(is_there, f"a graph captures only {name}, which this device or torch_npu lacks")
        require_dtype(query, q, DType.f16, DType.bf16, DType.f32)
        *_, depth = static_heads(q, k, v)
        require(q.dtype.is_half or depth % 4 == 0, "in f32 the depth must be a multiple of 4")
        self.guards = size_guards(query, q, k.shape[2], (2_000_000, 1_000_000, 1_000_000))
        self.masking = _masking(query, q, k)
        # A graph can capture it only in BNSD.
        self.layout = BNSD if target.for_capture else fewest_copies((q, k, v), BSND, BNSD, SBH)

    def attend(self, bias: Term | None = None, sinks: Term | None = None) -> Sequence[Term]:
        """Plan the forward call, and return its result and the softmax's maxima and sums."""
        q, operands = self.tensors[0], [self.layout.operand(x) for x in self.tensors]
        statistics = TensorType.of((*q.shape[:3], 8), DType.f32)
        unused, counter = TensorType.of((0,), q.dtype), TensorType.of((1,), DType.i64, "cpu")
        about_dropout = [counter] * 2 if self.operator is FUSION_ATTENTION_V3 else [IntType()] * 3
        attended, maxima, sums, *_ = build.torch_npu(
            self.operator,
            *(*operands, q.shape[1], self.layout.name),
            pse=bias,
            sink=sinks and build.contiguous(sinks),
            scale=float(self.query.arguments["scale"]),
            **self.masking,
            gives=[operands[0].type, statistics, statistics, unused, *about_dropout],
            guards=self.guards,
        ).results
        return self.layout.result(self.query, attended, q), maxima, sums


def by_fusion_attention(operation: str) -> Registration:
    return vendor(operation, "A2", "A3", "950", summary="fusion attention")


@by_fusion_attention("npu.attention")
@with_shallow_values
def npu_fusion_attention(
    query: Query, q: Term, k: Term, v: Term, mask: Term | None, scale: float, *_: Any
) -> Term:
    """Plan the call that torch_npu's own scaled_dot_product_attention makes."""
    require(not query.arguments["cached"], "it takes no lengths for a cache")
    if sinks := query.arguments["sinks"]:
        require_series(query, "A2", "A3", lacking="sinks in fusion attention")
    return FusionSetup(query, q, k, v).attend(_position_bias(query, q, k, scale), sinks)[0]
