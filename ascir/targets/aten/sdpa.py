"""Implementations of `scaled_dot_product_attention`."""

import math
from typing import Any

from ascir.dialects.npu.attention import aten_attention
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir import Call, DType, Term, ancestor_calls, require, required, shapes, sizes
from ascir.targets.ascend.conditions import require_dtype, require_series
from ascir.targets.inventory import Quality, Query, implementation

SDPA = "aten.scaled_dot_product_attention"


@implementation(SDPA, quality=Quality.VENDOR)
def fused_sdpa(query: Query, q: Term, k: Term, v: Term, mask: Term | None, *_: Any) -> None:
    """Leave the call as it is, where the device's library has a fused kernel behind it."""
    if query.target.series is None:
        return
    require_series(query, "A2", "A3", "950", lacking="fused kernel behind this call")
    require_dtype(query, q, DType.f16, DType.bf16, DType.f32)
    require(q.rank == k.rank == v.rank == 4, "torch_npu fuses it for rank 4 only")
    require(mask is None or mask.dtype is DType.bool, "torch_npu does not fuse an additive mask")
    require(q.shape[0] == k.shape[0] == v.shape[0], "torch_npu does not fuse a broadcast batch")
    require(query.bounds.at_most(q.shape[3], 512), "torch_npu fuses it up to a depth of 512")
    require(q.dtype.is_half or q.shape[3] % 4 == 0, "in f32 the depth must be a multiple of 4")


def _for_each_query_head(x: Term, q: Term) -> Term:
    require(min(x.rank, q.rank) >= 3, "enable_gqa needs a head axis")
    reason = "the query heads are not proved to be a multiple of the key heads"
    groups = required(sizes.exact_quotient(q.shape[-3], x.shape[-3]), reason)
    return build.repeat_interleave(x, x.rank - 3, groups)


def _scaled(scores: Term, scale: Any, depth: sizes.Size) -> Term:
    if scale is None and isinstance(depth, int):
        scale = 1 / math.sqrt(depth or 1)
    elif scale is None:
        scale = build.aten("rsqrt", build.full((), depth, scores.dtype))
    return build.aten("mul.Tensor", scores, scale)


@implementation(SDPA, quality=Quality.DECOMPOSITION)
def matmul_softmax_matmul(
    query: Query, q: Term, k: Term, v: Term, mask: Term | None, *_: Any
) -> Term:
    dropout, causal, scale, grouped = query.args("dropout_p", "is_causal", "scale", "enable_gqa")
    require(dropout == 0, "it has dropout")
    # Some of ATen's kernels mask first and scale after, which gives NaN, and others do not.
    require(not causal or scale is None or scale > 0, "it is causal, and the scale is not positive")
    require(q.dtype.is_float and q.dtype is k.dtype is v.dtype, "the dtypes differ")
    require(q.shape[-1] == k.shape[-1], "query and key are not proved equal in depth")
    require(k.shape[-2] == v.shape[-2], "key and value are not proved equal in length")
    # Scores in half precision would overflow or round where eager's do not.
    wide = q.dtype.arithmetic
    q, k, v = (build.cast(x, wide) for x in (q, k, v))
    if grouped:
        k, v = _for_each_query_head(k, q), _for_each_query_head(v, q)
    scores = _scaled(build.matmul(q, build.transpose(k)), scale, q.shape[-1])
    if causal:
        rows, columns = (build.arange(size, DType.i32) for size in scores.shape[-2:])
        rows = build.reshape(rows, (*rows.shape, 1))
        future = build.aten("gt.Tensor", columns, rows, gives=DType.bool)
        scores = build.where(future, -math.inf, scores, wide)
    if mask is not None:
        require(shapes.broadcasts_to(mask.shape, scores.shape), "the mask is not proved to fit")
        is_bool = mask.dtype is DType.bool
        bias = build.where(mask, 0.0, -math.inf, wide) if is_bool else build.cast(mask, wide)
        scores = build.aten("add.Tensor", scores, bias)
    weights = build.aten("softmax.int", scores, scores.rank - 1)
    if mask is not None:
        kept = build.aten("any.dim", build.compare("ne", scores, -math.inf), scores.rank - 1, True)
        weights = build.where(kept, weights, 0.0, wide)
    return build.cast(build.matmul(weights, v), query.result.dtype)


@samples
def _with_and_without_a_bias(dtype: DType) -> list[Call]:
    x, bias = tensor(dtype, 2, 8, 128, 64), tensor(dtype, 128, 128)
    name = SDPA.removeprefix("aten.")
    return ancestor_calls(build.aten(name, x, x, x, mask, gives=x.type) for mask in (None, bias))


@implementation("npu.attention", quality=Quality.VENDOR, device="cpu")
def library_attention(query: Query, *arguments: Any) -> Term:
    """Plan torch's own fused kernel, which has no sparse mode but the causal one."""
    given = query.arguments
    require(given["bias"] is None, "a bias is left as the model has it")
    require(given["sinks"] is None, "it takes no sinks")
    require(given["mask"] or (given["before"], given["after"]) == (None, None), "it takes no band")
    return aten_attention(*arguments)
