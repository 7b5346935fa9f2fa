"""The vendor's operators for latent attention, dense or sparse, and for its projections."""

from collections.abc import Mapping, Sequence
from typing import Any

from ascir.dialects.npu.attention import AttentionOp
from ascir.dialects.npu.latent_attention import HeadMatmulOp, SparseAttentionOp, over_gathered_keys
from ascir.dialects.torch import VendorOperator, build
from ascir.dialects.torch.ops import overload_class
from ascir.ir import Call, DType, Size, TensorType, Term, layouts, require, shapes, sizes
from ascir.targets.ascend import conditions
from ascir.targets.inventory import Quality, Query, Selection, vendor
from ascir.targets.timing import Speeds
from ascir.targets.work import elements, linear_time

_HEADS_FIRST, _TOKENS_FIRST = (0, 1, 2), (1, 0, 2)
_LONGEST = 65535
_LATENT, _ROPE, _MOST_HEADS = 512, 64, 128
_ALL_LISTED, _BOTTOM_RIGHT_CAUSAL, _ABSORBED = 0, 3, 2
_EXACT_IN_F32 = 1 << 24


def _head_matmul(input: Term, weight: Term, perm_x1: Any, perm_y: Any) -> Sequence[Term]:
    require(tuple(perm_y or _TOKENS_FIRST) == _TOKENS_FIRST, "the result is in another order")
    by_head = build.permute(input, perm_x1 or _HEADS_FIRST)
    return HeadMatmulOp.plan(build.transpose(by_head, 0, 1), weight).results


def _head_matmul_time(given: Mapping[str, Any], speeds: Speeds) -> float:
    """Estimate the arithmetic, and the copy that the library is taken to make of strided rows."""
    x = given["input"]
    copied = 0 if layouts.is_contiguous(x) else 2 * elements(x) * x.dtype.size
    return linear_time(x, given["weight"].shape[2], speeds) + speeds.memory_time(copied)


TRANSPOSE_BATCHMATMUL = VendorOperator(
    "npu::npu_transpose_batchmatmul(Tensor input, Tensor weight, *, Tensor? bias=None, "
    "Tensor? scale=None, int[]? perm_x1=None, int[]? perm_x2=None, int[]? perm_y=None, "
    "int? batch_split_factor=1) -> Tensor",
    profile_types="TransposeBatchMatMul",
    means=_head_matmul,
    compute_time=_head_matmul_time,
)


@vendor("npu.head_matmul", "A2", "A3", summary="transposing batched matmul")
def npu_transpose_batchmatmul(query: Query, x: Term, weight: Term) -> Term:
    conditions.require_dtype(query, x, DType.f16, DType.bf16, DType.f32)
    heads, inputs, outputs = weight.shape
    fits = all(isinstance(n, int) and 0 < n <= _LONGEST for n in weight.shape)
    require(fits, f"a size of the weight is not a constant from 1 to {_LONGEST}")
    require(inputs % 16 == outputs % 16 == 0, "the matrices are not in sixteens")
    # It transposes only rows up to that length by itself, but takes a transposed view of any.
    order = _TOKENS_FIRST if query.bounds.at_most(heads * inputs, _LONGEST) else _HEADS_FIRST
    return build.torch_npu(
        TRANSPOSE_BATCHMATMUL,
        x if order == _TOKENS_FIRST else build.transpose(x, 0, 1),
        build.contiguous(weight),
        perm_x1=order,
        perm_y=_TOKENS_FIRST,
        gives=[query.result],
        guards=conditions.not_empty(query, x),
    ).result


def _sparse_attention(
    query: Term, key: Term, value: Term, sparse_indices: Term, scale_value: float, **given: Any
) -> Sequence[Term]:
    require(given["attention_mode"] == _ABSORBED, "the projections are not absorbed")
    (batch, queries, *_), keys = query.shape, key.shape[1]
    picks = build.select(sparse_indices, 2, 0)
    limits = given["actual_seq_lengths_kv"] or build.full((batch,), keys, DType.i32)
    limits = build.reshape(limits, (batch, 1, 1))
    if given["sparse_mode"] == _BOTTOM_RIGHT_CAUSAL:
        places = build.reshape(build.arange(queries, DType.i32), (queries, 1))
        limits = build.aten("add.Tensor", build.aten("add.Tensor", limits, places), 1 - queries)
    picks = build.where(
        build.aten("lt.Tensor", picks, limits, gives=DType.bool), picks, -1, DType.i32
    )
    latent, key_rope = (build.select(x, 2, 0) for x in (key, given["key_rope"]))
    operands = query, latent, given["query_rope"], key_rope, picks
    return SparseAttentionOp.plan(*operands, scale=scale_value).results


def _keys_read(given: Mapping[str, Any]) -> float:
    """Return how many entries of its list the average query goes through."""
    queries, keys = (sizes.typical(given[name].shape[1]) for name in ("query", "key"))
    reach = keys - (queries - 1) / 2 if given["sparse_mode"] == _BOTTOM_RIGHT_CAUSAL else keys
    return min(sizes.typical(given["sparse_indices"].shape[3]), max(reach, 1))


def _sparse_attention_time(given: Mapping[str, Any], speeds: Speeds) -> float:
    """Estimate the slowest of the matmuls, all queries' gathers, and one query's transfers."""
    query, keys = given["query"], _keys_read(given)
    rows = sizes.typical(sizes.product(query.shape[:3])) * keys
    matmuls = speeds.matmul_time(2 * rows * (2 * _LATENT + _ROPE), query.dtype)
    gathered = rows / query.shape[2] * (_LATENT + _ROPE) * query.dtype.size
    waiting = keys * speeds.transfer_us
    return max(matmuls / speeds.attention_share, speeds.memory_time(gathered), waiting)


def _unread_keys(given: Mapping[str, Any]) -> int:
    """Return the bytes of the values, which are the keys again, and of the keys that none picks."""
    key, picked = given["key"], _keys_read(given) * sizes.typical(given["query"].shape[1])
    share = max(1 - picked / max(sizes.typical(key.shape[1]), 1), 0)
    unread = elements(key) + share * (elements(key) + elements(given["key_rope"]))
    return int(unread * key.dtype.size)


SPARSE_FLASH_ATTENTION = VendorOperator(
    "npu::npu_sparse_flash_attention(Tensor query, Tensor key, Tensor? value, "
    "Tensor sparse_indices, float scale_value, *, Tensor? block_table=None, "
    "Tensor? actual_seq_lengths_query=None, Tensor? actual_seq_lengths_kv=None, "
    "Tensor? query_rope=None, Tensor? key_rope=None, int sparse_block_size=1, "
    'str layout_query="BSND", str layout_kv="BSND", int sparse_mode=3, '
    "int pre_tokens=9223372036854775807, int next_tokens=9223372036854775807, "
    "int attention_mode=0, bool return_softmax_lse=False, Tensor? sinks=None) -> (Tensor, Tensor, "
    "Tensor)",
    profile_types="SparseFlashAttention",
    means=_sparse_attention,
    means_options=(
        *("actual_seq_lengths_kv", "query_rope", "key_rope", "sparse_mode", "attention_mode"),
    ),
    compute_time=_sparse_attention_time,
    unread_bytes=_unread_keys,
)


def _with_heads(x: Term, heads: Size) -> Term:
    if x.shape[2] == heads:
        return build.contiguous(x)
    idle = build.expand(
        build.full((), 0, x.dtype), shapes.with_size(x.shape, 2, heads - x.shape[2])
    )
    return build.contiguous(build.cat([x, idle], 2))


def _over_listed_keys(query: Query, picks: Term, **options: Any) -> Term:
    q, latent, q_rope, k_rope = query.args("query", "latent", "query_rope", "key_rope")
    conditions.require_dtype(query, q, DType.f16, DType.bf16)
    require(query.arguments["sinks"] is None, "what it does with sinks is not documented")
    depths, heads = (latent.shape[2], k_rope and k_rope.shape[2]), q.shape[2]
    require(depths == (_LATENT, _ROPE), f"it takes a latent of {_LATENT} + {_ROPE} only")
    is_taken = isinstance(heads, int) and 0 < heads <= _MOST_HEADS
    require(is_taken, f"there are {heads} heads, not 1 to {_MOST_HEADS}")
    q, q_rope = (_with_heads(x, sizes.power_of_two_above(heads)) for x in (q, q_rope))
    latent, k_rope, picks = (
        build.contiguous(build.reshape(x, (*x.shape[:2], 1, x.shape[2])))
        for x in (latent, k_rope, picks)
    )
    unused = TensorType.of((0,), DType.f32)
    call = build.torch_npu(
        SPARSE_FLASH_ATTENTION,
        *(q, latent, latent, picks, float(query.arguments["scale"])),
        query_rope=q_rope,
        key_rope=k_rope,
        attention_mode=_ABSORBED,
        **options,
        gives=[q.type, unused, unused],
        guards=conditions.not_empty(query, picks) + conditions.not_empty(query, latent),
    )
    return build.narrow(call.results[0], 2, 0, heads)


@vendor("npu.sparse_attention", "A2", "A3", summary="sparse attention")
def npu_sparse_flash_attention(query: Query, *_: Any) -> Term:
    picks, causal = query.args("picks", "causal")
    return _over_listed_keys(
        query, picks, sparse_mode=_BOTTOM_RIGHT_CAUSAL if causal else _ALL_LISTED
    )


@vendor("npu.latent_attention", "A2", "A3", summary="sparse attention")
def npu_sparse_flash_attention_by_mask(query: Query, *_: Any) -> Term:
    """Plan sparse attention over all keys that the mask keeps. Layers share the list of them.

    The vendor's dense operator takes no mask beside a latent, and so no padding. This one takes its
    lengths from the device, so even a captured step reads only the part of the cache in use.
    """
    q, mask = query.args("query", "mask")
    (batch, queries), keys = q.shape[:2], mask.shape[3]
    require(not query.bounds.at_most(_EXACT_IN_F32, keys), "there are too many keys to sort")
    kept = build.expand(build.select(mask, 1, 0), (batch, queries, keys))
    # Ascend's vector cores sort only floating point.
    places = build.where(kept, build.arange(keys, DType.f32), -1, DType.f32)
    kinds = [places.type, TensorType.of(places.shape, DType.i64)]
    ordered = Call(overload_class("torch.aten.sort"), {"self": places, "descending": True}, kinds)
    picks = build.cast(ordered.results[0], DType.i32)
    last = build.aten("amax", picks, (1, 2))
    lengths = build.aten("add.Tensor", last, 1)
    return _over_listed_keys(query, picks, actual_seq_lengths_kv=lengths, sparse_mode=_ALL_LISTED)


@vendor("npu.latent_attention", "A2", "A3", "950", summary="attention with shared keys")
def shared_head_attention(
    query: Query,
    q: Term,
    latent: Term,
    q_rope: Any,
    k_rope: Any,
    mask: Term,
    scale: float,
    sinks: Any,
) -> Term:
    """Plan ordinary attention with one key head. A rotary part costs a copy of the keys."""
    depth = latent.shape[2]
    if k_rope is not None:
        q, latent = build.cat([q, q_rope], 3), build.cat([latent, k_rope], 2)
    keys = build.reshape(latent, (latent.shape[0], 1, *latent.shape[1:]))
    by_head = build.transpose(q, 1, 2)
    call = AttentionOp.plan(by_head, keys, keys, mask, scale=scale, zeroes_empty=False, sinks=sinks)
    return build.narrow(build.transpose(_by_vendor(query, call), 1, 2), 3, 0, depth)


@vendor("npu.sparse_attention", "A2", "A3", "950", summary="attention with shared keys")
def shared_head_attention_by_picks(query: Query, *arguments: Any) -> Term:
    call = over_gathered_keys(*arguments[:-1])
    return build.reshape(_by_vendor(query, call), query.result.shape)


def _by_vendor(query: Query, call: Call) -> Term:
    selection = Selection(Query.about(call, query.target, query.bounds))
    return selection.require_tier(Quality.VENDOR).terms[0]
