"""The vendor's operators for a mixture of experts."""

from collections.abc import Sequence
from typing import Any

from ascir.dialects.npu.experts import ColumnSumsOp, CombineOp, RouteOp
from ascir.dialects.npu.gates import SigmoidGateOp, SoftmaxGateOp
from ascir.dialects.npu.quantized import negated
from ascir.dialects.torch import VendorOperator, build
from ascir.ir import Call, DType, TensorType, Term, require, sizes
from ascir.targets.ascend.conditions import not_empty, packed, require_dtype, within
from ascir.targets.ascend.matmul import GROUPED_MATMUL, vendor_bias
from ascir.targets.ascend.narrowing import Narrowed
from ascir.targets.ascend.quantized import int4_words, require_sizes
from ascir.targets.inventory import Query, Registration, vendor

_TOTALS, _COUNTS, _SIGMOID, _BEST_TWO = 0, 1, 1, 1
_MOST_EXPERTS, _MOST_PAIRS, _LONGEST_INT4 = 1024, 16777214, 18432
_GATE_OPTIONS = {"group_count": "groups", "k_group": "kept", "routed_scaling_factor": "factor"}


def _sigmoid_gate(x: Term, k: int, bias: Term | None, eps: float, **given: Any) -> Sequence[Term]:
    modes = given["norm_type"], given["group_select_mode"]
    require(modes == (_SIGMOID, _BEST_TWO), "it does not choose by the best two sigmoids")
    options = {ours: given[theirs] for theirs, ours in _GATE_OPTIONS.items()}
    return SigmoidGateOp.plan(x, bias, k=k, eps=eps, **options).results


def _route(x: Term, expert_idx: Term, expert_num: int, **given: Any) -> Sequence[Term]:
    routed = RouteOp.plan(x, expert_idx, experts=expert_num).results
    is_whole = given == _routing_options(routed[0].shape[0], expert_num)
    require(is_whole, "it does not route and count every pair")
    return routed


def _routing_options(pairs: sizes.Size, experts: int) -> dict[str, Any]:
    return {
        "active_num": pairs,
        "expert_tokens_num_type": _COUNTS,
        "expert_tokens_num_flag": True,
        "active_expert_range": (0, experts),
    }


MOE_GATING_TOP_K_SOFTMAX = VendorOperator(
    "npu::npu_moe_gating_top_k_softmax(Tensor x, Tensor? finished=None, int k=1) -> "
    "(Tensor, Tensor, Tensor)",
    profile_types="MoeGatingTopKSoftmax",
    means=lambda x, k: SoftmaxGateOp.plan(x, k=k).results,
)
MOE_GATING_TOP_K = VendorOperator(
    "npu::npu_moe_gating_top_k(Tensor x, int k, *, Tensor? bias=None, Tensor? input_ids=None, "
    "Tensor? tid2eid=None, int k_group=1, int group_count=1, int group_select_mode=0, "
    "int renorm=0, int norm_type=0, bool out_flag=False, float routed_scaling_factor=1., "
    "float eps=1e-20) -> (Tensor, Tensor, Tensor)",
    profile_types="MoeGatingTopK",
    means=_sigmoid_gate,
    means_options=("norm_type", "group_select_mode", *_GATE_OPTIONS),
)
MOE_INIT_ROUTING_V2 = VendorOperator(
    "npu::npu_moe_init_routing_v2(Tensor x, Tensor expert_idx, *, Tensor? scale=None, "
    "Tensor? offset=None, int active_num=-1, int expert_capacity=-1, int expert_num=-1, "
    "int drop_pad_mode=0, int expert_tokens_num_type=0, bool expert_tokens_num_flag=False, "
    "int quant_mode=-1, int[2] active_expert_range=[], int row_idx_type=0, int? x_dtype=None) -> "
    "(Tensor, Tensor, Tensor, Tensor)",
    profile_types="MoeInitRouting",
    means=_route,
    means_options=tuple(_routing_options(0, 0)),
    changed_defaults=("quant_mode",),
    changed_results=(2,),  # For 128 experts and a width of 2048, 2.9.0 counts in int32.
)
MOE_TOKEN_UNPERMUTE = VendorOperator(
    "npu::npu_moe_token_unpermute(Tensor permuted_tokens, Tensor sorted_indices, "
    "Tensor? probs=None, bool padded_mode=False, int[]? restore_shape=None) -> Tensor",
    profile_types="MoeTokenUnpermute",
    means=lambda permuted_tokens, sorted_indices, probs: (
        CombineOp.plan(permuted_tokens, sorted_indices, probs).results
    ),
)


def _for_experts(operation: str) -> Registration:
    return vendor(operation, "A2", "A3", summary="operators for experts")


def _require_experts(count: sizes.Size, fewest: int = 2) -> None:
    fits = isinstance(count, int) and fewest <= count <= _MOST_EXPERTS
    require(fits, f"there are {count} experts, not {fewest} to {_MOST_EXPERTS}")


@_for_experts("npu.softmax_gate")
def npu_moe_gating_top_k_softmax(query: Query, logits: Term, k: int) -> Sequence[Term]:
    _require_experts(logits.shape[1])
    gives, guards = [*query.results, query.results[1]], not_empty(query, logits)
    x = build.contiguous(logits)
    return build.torch_npu(MOE_GATING_TOP_K_SOFTMAX, x, k=k, gives=gives, guards=guards).results[:2]


@_for_experts("npu.sigmoid_gate")
def npu_moe_gating_top_k(
    query: Query, logits: Term, bias: Term | None, k: int, groups: int, kept: int, *_: float
) -> Sequence[Term]:
    _require_experts(logits.shape[1])
    size = sizes.typical(logits.shape[1]) // groups
    padded = -(-size // 32) * 32
    require(size > 2 and padded * groups <= 2048, "the groups are too small, or too many")
    return build.torch_npu(
        MOE_GATING_TOP_K,
        *(build.contiguous(logits), k),
        bias=bias and packed(bias, False),
        k_group=kept,
        group_count=groups,
        group_select_mode=_BEST_TWO,
        norm_type=_SIGMOID,
        routed_scaling_factor=float(query.arguments["factor"]),
        eps=float(query.arguments["eps"]),
        gives=[*query.results, logits.type],
        guards=not_empty(query, logits),
    ).results[:2]


@_for_experts("npu.route")
def npu_moe_init_routing_v2(query: Query, x: Term, ids: Term, experts: int) -> Sequence[Term]:
    _require_experts(experts)
    require_dtype(query, x, DType.f16, DType.bf16, DType.f32)
    pairs = query.result.shape[0]
    return build.torch_npu(
        MOE_INIT_ROUTING_V2,
        *map(build.contiguous, (x, ids)),
        expert_num=experts,
        **_routing_options(pairs, experts),
        gives=[*query.results, TensorType.of((pairs,), DType.f32)],
        guards=not_empty(query, x),
    ).results[:3]


def _by_expert(
    query: Query, rows: Term, weight: Term, counts: Term, bits: int, **given: Any
) -> Term:
    _require_experts(weight.shape[0], fewest=1)
    is_single = weight.shape[0] == 1  # It takes one count only as a running total.
    require_sizes(weight)
    is_transposed = weight.strides[1] == 1 and weight.strides[2] != 1
    return build.torch_npu(
        GROUPED_MATMUL,
        (rows,),
        (int4_words(weight) if bits == 4 else packed(weight, is_transposed),),
        **given,
        group_list=build.contiguous(counts),
        split_item=2,
        group_type=0,
        group_list_type=_TOTALS if is_single else _COUNTS,
        gives=query.results,
        guards=not_empty(query, rows),
    ).result


@_for_experts("npu.expert_matmul")
def npu_grouped_matmul(
    query: Query, x: Term, weight: Term, counts: Term, scale: Term | None, *rest: Any
) -> Term:
    (zero, bias, bits), rows = rest, build.contiguous(x)
    if scale is None:
        return _by_expert(query, rows, weight, counts, bits, bias=bias and (vendor_bias(bias, x),))
    require_dtype(query, x, DType.f16, DType.bf16)
    require(bias is None, "it is used with a bias only for weights that are floats")
    require(scale.shape[1] == 1 or bits == 4, "it takes groups only for int4")
    parts = Narrowed(x.dtype, scale, zero, None)
    offset = negated(parts.zero) if parts.zero else build.full(scale.shape, 0, x.dtype)
    shape = scale.shape[::2] if scale.shape[1] == 1 else scale.shape
    factors = {
        f"antiquant_{name}": (packed(build.reshape(factor, shape), False),)
        for name, factor in (("scale", parts.scale), ("offset", offset))
    }
    return parts.corrected(_by_expert(query, rows, weight, counts, bits, **factors), rows, counts)


@_for_experts("npu.int8_expert_matmul")
def npu_grouped_matmul_of_int8(
    query: Query, x: Term, weight: Term, counts: Term, scale: Term | None, *rest: Any
) -> Term:
    (row_scale, dtype, bits), given = rest, dict[str, Any]()
    require(dtype.is_half or (dtype is DType.i32 and bits == 8), f"it cannot give {dtype}")
    if scale is not None and bits == 8:
        given["scale"] = (
            packed(build.cast(scale, DType.bf16 if dtype is DType.bf16 else DType.f32), False),
        )
    elif scale is not None:
        fits = sizes.typical(x.shape[1]) <= _LONGEST_INT4
        require(fits, f"with int4 the inner size is at most {_LONGEST_INT4}")
        # It takes 8 off each input, and each scale as the bits of an f32 in an i64.
        sums = Call(ColumnSumsOp, {"words": int4_words(weight)}, [scale.type]).result
        given["bias"] = (build.aten("mul.Tensor", sums, build.aten("mul.Tensor", scale, 8)),)
        kind = TensorType.of(scale.shape, DType.i32)
        wide = build.cast(
            build.aten("view.dtype", build.contiguous(scale), DType.i32, gives=kind), DType.i64
        )
        unsigned = build.aten("bitwise_and.Scalar", wide, 0xFFFFFFFF)
        given["scale"] = (build.reshape(unsigned, (scale.shape[0], 1, scale.shape[1])),)
    given |= {
        "per_token_scale": row_scale and (build.contiguous(row_scale),),
        "output_dtype": dtype,
    }
    return _by_expert(query, build.contiguous(x), weight, counts, bits, **given)


@_for_experts("npu.combine")
def npu_moe_token_unpermute(
    query: Query, rows: Term, places: Term, weights: Term, kept: Term | None
) -> Term:
    require(kept is None, "it reads the rows of all pairs")
    require(query.bounds.at_most(weights.shape[1], 512), "a token has more than 512 experts")
    guards = within(query, rows.shape[0], _MOST_PAIRS, "the number of pairs")
    guards += within(query, rows.shape[1], None, "the width")
    dense = map(build.contiguous, (rows, places, weights))
    return build.torch_npu(MOE_TOKEN_UNPERMUTE, *dense, gives=query.results, guards=guards).result
