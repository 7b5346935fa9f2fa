"""Attention over a latent that all heads share, and the projections that are absorbed into it."""

import math
from typing import Any

from ascir.dialects.npu.attention import SinkSoftmaxOp
from ascir.dialects.npu.fused import FLOATS, PureOp
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.ir import Call, DType, TensorType, Term, check, parse_schema, shapes


class HeadMatmulOp(PureOp):
    """Multiplies each head of `[tokens, heads, inputs]` by its own `[inputs, outputs]` matrix."""

    SCHEMA = parse_schema("npu::head_matmul(Tensor x, Tensor weight) -> Tensor")

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        x, weight = arguments
        check(len(x.shape) == len(weight.shape) == 3, "the operands are not of rank 3")
        check(x.dtype is weight.dtype and x.dtype.is_float, "the operands are not one float type")
        check(x.shape[1:] == weight.shape[:2], "there is not a matrix that fits for each head")
        return [TensorType.of((*x.shape[:2], weight.shape[2]), x.dtype)]


@HeadMatmulOp.decomposition
def batched_over_heads(x: Term, weight: Term) -> Term:
    return build.transpose(build.aten("bmm", build.transpose(x, 0, 1), weight), 0, 1)


def _check_operands(
    query: TensorType, latent: TensorType, query_rope: Any, key_rope: Any, sinks: Any
) -> None:
    check((len(query.shape), len(latent.shape)) == (4, 3), "the ranks are not 4 and 3")
    check(query.dtype is latent.dtype and query.dtype in FLOATS, "they are not one float type")
    check(query.shape[::3] == latent.shape[::2], "query and latent differ in batch or depth")
    check(
        sinks in (None, TensorType.of(query.shape[2:3], DType.f32)), "the sinks are not f32 [heads]"
    )
    check((query_rope is None) == (key_rope is None), "only one has a rotary part")
    if key_rope is not None:
        kinds = (
            TensorType.of((*x.shape[:-1], key_rope.shape[-1]), x.dtype) for x in (query, latent)
        )
        check((query_rope, key_rope) == tuple(kinds), "the rotary parts do not fit")


class LatentAttentionOp(PureOp):
    """Computes `softmax(scale * (query @ latent^T + query_rope @ key_rope^T)) @ latent`.

    Queries are `[batch, queries, heads, depth]`, and all heads share the `[batch, keys, depth]`. A
    true element of the `[batch, 1, queries, keys]` mask keeps a key. A query that keeps none
    gives anything. `sinks` are as in `npu.attention`.
    """

    SCHEMA = parse_schema(
        "npu::latent_attention(Tensor query, Tensor latent, Tensor? query_rope, Tensor? key_rope, "
        "Tensor mask, *, float scale, Tensor? sinks=None) -> Tensor"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        query, latent, query_rope, key_rope, mask, _scale, sinks = arguments
        _check_operands(query, latent, query_rope, key_rope, sinks)
        check(mask.dtype is DType.bool, "the mask is not bool")
        scores = (query.shape[0], 1, query.shape[1], latent.shape[1])
        fits = mask.shape[3:] == scores[3:] and shapes.broadcasts_to(mask.shape, scores)
        check(fits, "the mask does not fit the scores of one head")
        return [query]


def _products(query: Term, keys: Term) -> Term:
    """Plan the scores in f32. The heads are rows of one matmul, so each key is read once."""
    batch, queries, heads, depth = query.shape
    rows = build.reshape(build.cast(query, DType.f32), (batch, queries * heads, depth))
    scores = build.aten("bmm", rows, build.transpose(build.cast(keys, DType.f32)))
    return build.reshape(scores, (batch, queries, heads, keys.shape[1]))


@LatentAttentionOp.decomposition
def matmuls_and_softmax(
    query: Term, latent: Term, query_rope: Any, key_rope: Any, mask: Term, scale: float, sinks: Any
) -> Term:
    (batch, queries, heads, _), wide = query.shape, build.cast(latent, DType.f32)
    scores = _products(query, wide)
    if key_rope is not None:
        scores = build.aten("add.Tensor", scores, _products(query_rope, key_rope))
    scores = build.aten("mul.Tensor", scores, scale)
    scores = build.where(build.transpose(mask, 1, 2), scores, -math.inf, DType.f32)
    if sinks is None:
        weights = build.aten("softmax.int", scores, 3)
    else:
        weights = SinkSoftmaxOp.plan(scores, build.reshape(sinks, (heads, 1))).result
    rows = build.reshape(weights, (batch, queries * heads, latent.shape[1]))
    return build.cast(build.reshape(build.aten("bmm", rows, wide), query.shape), query.dtype)


class SparseAttentionOp(PureOp):
    """Computes `npu.latent_attention` over the keys that `[batch, queries, count]` picks list.

    A query's picks are distinct keys, and then -1s. With none it gives anything. `causal` says that
    no pick lies after the query's own key, where the last query has the last key.
    """

    SCHEMA = parse_schema(
        "npu::sparse_attention(Tensor query, Tensor latent, Tensor? query_rope, Tensor? key_rope, "
        "Tensor picks, *, float scale, Tensor? sinks=None, bool causal=False) -> Tensor"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        query, latent, query_rope, key_rope, picks, _scale, sinks, _causal = arguments
        _check_operands(query, latent, query_rope, key_rope, sinks)
        fits = picks.dtype is DType.i32 and picks.shape[:-1] == query.shape[:2]
        check(fits, "the picks are not a row of i32 for each query")
        return [query]


def picked_rows(table: Term, picks: Term) -> Term:
    """Plan `table[b, picks[b, ...]]` for each sequence `b`. A pick of -1 takes its last row."""
    batch = table.shape[0]
    sequences = build.reshape(build.arange(batch, picks.dtype), (batch, *[1] * (picks.rank - 1)))
    kind = TensorType.of((*picks.shape, *table.shape[2:]), table.dtype)
    return build.aten("index.Tensor", table, (sequences, picks), gives=kind)


def over_gathered_keys(
    query: Term, latent: Term, query_rope: Any, key_rope: Any, picks: Term, scale: float, sinks: Any
) -> Call:
    """Plan latent attention with each query as a sequence, whose keys are those that it picks."""
    tokens, count = picks.shape[0] * picks.shape[1], picks.shape[2]
    q, q_rope = (x and build.reshape(x, (tokens, 1, *x.shape[2:])) for x in (query, query_rope))
    # A slot that is not in use may hold anything, so a -1 takes the query's first key.
    is_key = build.compare("ge", picks, 0)
    slots = build.where(is_key, picks, build.narrow(picks, 2, 0, 1), picks.dtype)
    k, k_rope = (
        x and build.reshape(picked_rows(x, slots), (tokens, count, x.shape[2]))
        for x in (latent, key_rope)
    )
    mask = build.reshape(is_key, (tokens, 1, 1, count))
    return LatentAttentionOp.plan(q, k, q_rope, k_rope, mask, scale=scale, sinks=sinks)


@SparseAttentionOp.decomposition
def gather_and_attend(query: Term, *rest: Any) -> Term:
    dense = over_gathered_keys(query, *rest[:-1])
    return build.reshape(matmuls_and_softmax(*dense.arguments.values()), query.shape)


@samples
def _one_query(dtype: DType) -> list[Call]:
    query, query_rope = (tensor(dtype, 2, 1, 16, depth) for depth in (512, 64))
    latent, key_rope = (tensor(dtype, 2, 256, depth) for depth in (512, 64))
    operands = query, latent, query_rope, key_rope
    return [
        HeadMatmulOp.plan(tensor(dtype, 8, 16, 128), tensor(dtype, 16, 128, 512)),
        LatentAttentionOp.plan(*operands, tensor(DType.bool, 2, 1, 1, 256), scale=0.04),
        SparseAttentionOp.plan(*operands, tensor(DType.i32, 2, 1, 64), scale=0.04),
    ]
