"""Scaled dot-product attention, with its masks, bands, bias and sinks."""

import itertools
import math
from typing import Any

from ascir.dialects.kernel import Formula, apply, reduce
from ascir.dialects.npu.fused import PureOp, computed_in_f32
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir import Call, DType, Size, TensorType, Term, check, parse_schema, shapes, sizes


class AttentionOp(PureOp):
    """Computes `softmax(scale * query @ key^T) @ value` on `[batch, heads, length, depth]`.

    A true mask element keeps a key, and `causal` keeps keys up to the query's own index. `before`
    and `after` keep those no further from that index; a mask beside them must keep no others.
    `bias` is added to the scaled scores, and is never -inf. A query that keeps no key gives zeros
    with `zeroes_empty`, and otherwise anything. Each key head serves a run of adjacent query heads.
    With `scales_bias`, the bias is added before the scale.
    `cached` only advises that the keys are a cache, whose end the mask is likely to leave out.
    `sinks` has one more score for each query head, which joins the softmax but has no value.
    """

    SCHEMA = parse_schema(
        "npu::attention(Tensor query, Tensor key, Tensor value, Tensor? mask=None, *, "
        "float scale, bool causal=False, int? before=None, int? after=None, Tensor? bias=None, "
        "bool zeroes_empty=True, bool cached=False, bool scales_bias=False, Tensor? sinks=None) "
        "-> Tensor"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        query, key, value, mask, _scale, causal, before, after, bias, zeroes_empty = arguments[:10]
        check(all(len(x.shape) == 4 for x in (query, key, value)), "the operands are not of rank 4")
        check(query.dtype is key.dtype is value.dtype, "the dtypes differ")
        check(query.dtype.is_float, "the operands are not floating point")
        batch, heads, length, depth = query.shape
        check(key.shape[0] == batch, "the batch sizes differ")
        check(key.shape[3] == depth, "query and key differ in depth")
        check(key.shape[:3] == value.shape[:3], "key and value differ in shape")
        groups = sizes.exact_quotient(heads, key.shape[1])
        check(groups is not None, "the query heads are no multiple of the key heads")
        scores = (batch, heads, length, key.shape[2])
        if (before, after) != (None, None):
            check(not causal, "it has a band and is causal too")
            check(mask or not zeroes_empty, "a band alone does not zero a query with no key")
        if bias is not None:
            check(bias.dtype is query.dtype, "the bias has another dtype")
            check(shapes.broadcasts_to(bias.shape, scores), "the bias does not fit the scores")
        if mask is not None:
            check(not causal, "it has a mask and is causal too")
            check(mask.dtype is DType.bool, "the mask is not bool")
            check(shapes.broadcasts_to(mask.shape, scores), "the mask does not fit the scores")
        for sinks in filter(None, arguments[12:]):
            check(sinks == TensorType.of((heads,), DType.f32), "the sinks are not f32 [heads]")
        return [TensorType.of((batch, heads, length, value.shape[3]), query.dtype)]


def of_rank_4(mask: Term) -> Term:
    return build.reshape(mask, (1,) * (4 - mask.rank) + mask.shape)


def inside_band(queries: Size, keys: Size, before: Size | None, after: Size | None) -> Term:
    kept = build.full((queries, keys), True, DType.bool)
    kept = kept if after is None else build.aten("tril", kept, after)
    return kept if before is None else build.aten("triu", kept, -before)


def per_query_head(x: Term, q: Term) -> Term:
    return build.repeat_interleave(build.cast(x, DType.f32), 1, q.shape[1] // x.shape[1])


def scores_of(
    q: Term,
    k: Term,
    mask: Term | None = None,
    scale: float = 1.0,
    causal: bool = False,
    before: Size | None = None,
    after: Size | None = None,
) -> Term:
    """Plan the scaled scores in f32, with -inf for each key that is dropped."""
    scores = build.matmul(build.cast(q, DType.f32), build.transpose(per_query_head(k, q)))
    kept = mask or inside_band(q.shape[2], k.shape[2], *((None, 0) if causal else (before, after)))
    return build.where(kept, build.aten("mul.Tensor", scores, scale), -math.inf, DType.f32)


def log_sum_exp(scores: Term) -> Term:
    kind = TensorType.of((*scores.shape[:3], 1), scores.dtype)
    return build.aten("logsumexp", scores, (3,), True, gives=kind)


def share_beside(sinks: Term, total: Term) -> Term:
    """Plan the share of a softmax that the sinks leave to keys whose log-sum-exp is `total`."""
    by_head = build.reshape(sinks, (1, *sinks.shape, 1, 1))
    return build.aten("sigmoid", build.aten("sub.Tensor", total, by_head))


def scaled_by(attended: Term, share: Term) -> Term:
    product = build.aten("mul.Tensor", attended, share, gives=share.dtype)
    return build.cast(product, attended.dtype)


@AttentionOp.decomposition
def aten_attention(
    q: Term,
    k: Term,
    v: Term,
    mask: Term | None,
    scale: float,
    causal: bool = False,
    before: Size | None = None,
    after: Size | None = None,
    bias: Term | None = None,
    _zeroes_empty: bool = True,
    _cached: bool = False,
    scales_bias: bool = False,
    sinks: Term | None = None,
) -> Term:
    if bias is not None and scales_bias and scale != 1:
        bias = build.aten("mul.Tensor", bias, scale)
    attended = _sdpa(q, k, v, mask, scale, causal, before, after, bias)
    if sinks is None:
        return attended
    scores = scores_of(q, k, mask, scale, causal, before, after)
    scores = scores if bias is None else build.aten("add.Tensor", scores, bias)
    return scaled_by(attended, share_beside(sinks, log_sum_exp(scores)))


def _sdpa(q: Term, k: Term, v: Term, mask: Term | None, scale: float, *rest: Any) -> Term:
    causal, before, after, bias = rest
    if bias is not None and causal:
        causal, after = False, 0
    if mask is None and (before, after) != (None, None):
        mask = inside_band(q.shape[2], k.shape[2], before, after)
    if bias is not None:
        mask = bias if mask is None else build.where(mask, bias, -math.inf, bias.dtype)
    return build.aten(
        "scaled_dot_product_attention",
        *(q, k, v, mask if mask is None else of_rank_4(mask)),
        is_causal=causal,
        scale=float(scale),
        enable_gqa=q.shape[1] != k.shape[1],
        gives=TensorType.of((*q.shape[:3], v.shape[3]), q.dtype),
    )


class SinkSoftmaxOp(PureOp):
    """Computes a softmax over the last axis whose sum also has `exp(sinks)`, one for each row."""

    SCHEMA = parse_schema("npu::sink_softmax(Tensor x, Tensor sinks) -> Tensor")

    @staticmethod
    def infer(x: TensorType, sinks: TensorType) -> list[TensorType]:
        result = computed_in_f32(x, x.dtype, sinks)
        check(shapes.broadcasts_to(sinks.shape, (*x.shape[:-1], 1)), "the sinks are not by row")
        return result


@SinkSoftmaxOp.formula
def sink_softmax(x: Formula, sinks: Formula) -> Formula:
    row, sink = x.to(DType.f32), sinks.to(DType.f32)
    top = apply("maximum", reduce("max", row), sink)
    powers = apply("exp", row - top)
    return (powers / (reduce("sum", powers) + apply("exp", sink - top))).to(x.dtype)


@SinkSoftmaxOp.decomposition
def append_and_drop(x: Term, sinks: Term) -> Term:
    axis, column = x.rank - 1, build.expand(sinks, (*x.shape[:-1], 1))
    joint = build.cat([build.cast(y, DType.f32) for y in (x, column)], axis)
    weights = build.narrow(build.aten("softmax.int", joint, axis), axis, 0, x.shape[axis])
    return build.contiguous(build.cast(weights, x.dtype))


@samples
def _scores_with_sinks(dtype: DType) -> list[Call]:
    return [SinkSoftmaxOp.plan(tensor(dtype, 2, 8, 1, 128), tensor(dtype, 8, 1, 1))]


@samples
def _prefill_and_decode(dtype: DType) -> list[Call]:
    keys = tensor(dtype, 2, 8, 128, 64)
    queries = (tensor(dtype, 2, 8, length, 64) for length in (128, 1))
    forms = itertools.product(queries, (None, tensor(DType.f32, 8)))
    return [AttentionOp.plan(q, keys, keys, scale=0.125, sinks=sinks) for q, sinks in forms]
