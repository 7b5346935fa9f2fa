"""Scaled dot-product attention, with its masks, bands and bias."""

import math
from typing import Any

from ascir.dialects.npu.fused import PureOp
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir import Call, DType, Size, TensorType, Term, check, parse_schema, shapes, sizes


class AttentionOp(PureOp):
    """Computes `softmax(scale * query @ key^T) @ value` on `[batch, heads, length, depth]`.

    A true mask element keeps a key, and `causal` keeps keys up to the query's own index. `before`
    and `after` keep those no further from that index; a mask beside them must keep no others.
    `bias` is added to the scaled scores, and is never -inf. A query that keeps no key gives zeros
    with `zeroes_empty`, and otherwise anything. Each key head serves a run of adjacent query heads.
    `cached` only advises that the keys are a cache, whose end the mask is likely to leave out.
    """

    SCHEMA = parse_schema(
        "npu::attention(Tensor query, Tensor key, Tensor value, Tensor? mask=None, *, "
        "float scale, bool causal=False, int? before=None, int? after=None, Tensor? bias=None, "
        "bool zeroes_empty=True, bool cached=False) -> Tensor"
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
        return [TensorType.of((batch, heads, length, value.shape[3]), query.dtype)]


def of_rank_4(mask: Term) -> Term:
    return build.reshape(mask, (1,) * (4 - mask.rank) + mask.shape)


def inside_band(queries: Size, keys: Size, before: Size | None, after: Size | None) -> Term:
    kept = build.full((queries, keys), True, DType.bool)
    kept = kept if after is None else build.aten("tril", kept, after)
    return kept if before is None else build.aten("triu", kept, -before)


@AttentionOp.decomposition
def aten_attention(q: Term, k: Term, v: Term, mask: Term | None, scale: float, *rest: Any) -> Term:
    causal, before, after, bias, *_ = rest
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


@samples
def _prefill_and_decode(dtype: DType) -> list[Call]:
    keys = tensor(dtype, 2, 8, 128, 64)
    queries = (tensor(dtype, 2, 8, length, 64) for length in (128, 1))
    return [AttentionOp.plan(q, keys, keys, scale=0.125) for q in queries]
