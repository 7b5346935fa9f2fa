"""The vendor's attention operators that are for inference only."""

from collections.abc import Sequence
from typing import Any

from ascir.dialects.npu.attention import (
    AttentionOp,
    log_sum_exp,
    of_rank_4,
    scaled_by,
    scores_of,
    share_beside,
)
from ascir.dialects.npu.caches import gathered
from ascir.dialects.npu.host import checked_index, key_lengths, masks_a_cache
from ascir.dialects.torch import VendorOperator, build
from ascir.ir import DType, Size, TensorType, Term, leaves, require, sizes
from ascir.targets.ascend.attention_operands import (
    BNSD,
    BSND,
    CORRECT_MASKED_ROWS,
    MASK_OPTIONS,
    TOP_LEFT_CAUSAL,
    UNLIMITED,
    Layout,
    above_diagonal,
    by_head,
    dropped_keys,
    fewest_copies,
    keeps_a_key,
    masking_of,
    size_guards,
    sparse_mask,
    static_heads,
    vendor_attention_time,
    with_shallow_values,
)
from ascir.targets.ascend.conditions import require_dtype
from ascir.targets.inventory import Quality, Query, implementation, vendor

_FUSED_LIMITS = (65536, 20_000_000, 262144)
_OPTIONS = (
    *("input_layout", "num_heads", "num_key_value_heads", "actual_seq_lengths_kv"),
    *("pre_tokens", "next_tokens", *MASK_OPTIONS),
)


def _meaning(query: Term, key: Term, value: Term, scale: float, **given: Any) -> list[Term]:
    layout, (q, k, v) = by_head(given["input_layout"], given["num_heads"], query, key, value)
    if (table := given.get("block_table")) is not None:
        # A paged cache of rank 3 is [blocks, block, width], whatever the query's layout is.
        caches = (BSND.by_head(x, q.shape[3]) if x.rank == 3 else x for x in (key, value))
        k, v = (gathered(cache, table, wraps=False) for cache in caches)
    form = masking_of(given, q.shape[2], k.shape[2])
    # Lengths that are read at run time come from the mask, which drops the keys beyond them.
    for length in leaves(given["actual_seq_lengths_kv"] or ()):
        is_implied = "mask" in form if isinstance(length, Term) else length == k.shape[2]
        require(is_implied, "a length is neither the mask's nor that of all keys")
    attended = AttentionOp.plan(q, k, v, scale=scale, zeroes_empty=False, **form).result
    totals = [log_sum_exp(scores_of(q, k, scale=scale, **form))]
    return [layout.operand(attended), *(totals if given.get("softmax_lse_flag") else ())]


FUSED_INFER_ATTENTION_SCORE = VendorOperator(
    "npu::npu_fused_infer_attention_score(Tensor query, Tensor key, Tensor value, *, "
    "Tensor? pse_shift=None, Tensor? atten_mask=None, SymInt[]? actual_seq_lengths=None, "
    "SymInt[]? actual_seq_lengths_kv=None, Tensor? dequant_scale1=None, "
    "Tensor? quant_scale1=None, Tensor? dequant_scale2=None, Tensor? quant_scale2=None, "
    "Tensor? quant_offset2=None, Tensor? antiquant_scale=None, Tensor? antiquant_offset=None, "
    "Tensor? key_antiquant_scale=None, Tensor? key_antiquant_offset=None, "
    "Tensor? value_antiquant_scale=None, Tensor? value_antiquant_offset=None, "
    "Tensor? block_table=None, Tensor? query_padding_size=None, Tensor? kv_padding_size=None, "
    "Tensor? key_shared_prefix=None, Tensor? value_shared_prefix=None, "
    "SymInt[]? actual_shared_prefix_len=None, Tensor? query_rope=None, Tensor? key_rope=None, "
    "Tensor? key_rope_antiquant_scale=None, int num_heads=1, float scale=1., "
    'int pre_tokens=2147483647, int next_tokens=2147483647, str input_layout="BSH", '
    "int num_key_value_heads=0, int sparse_mode=0, int inner_precise=0, int block_size=0, "
    "int antiquant_mode=0, int key_antiquant_mode=0, int value_antiquant_mode=0, "
    "bool softmax_lse_flag=False) -> (Tensor, Tensor)",
    profile_types="FusedInferAttentionScore",
    means=_meaning,
    means_options=("block_table", "block_size", "softmax_lse_flag", *_OPTIONS),
    compute_time=vendor_attention_time,
)
PROMPT_FLASH_ATTENTION = VendorOperator(
    "npu::npu_prompt_flash_attention(Tensor query, Tensor key, Tensor value, *, "
    "Tensor? padding_mask=None, Tensor? atten_mask=None, Tensor? pse_shift=None, "
    "int[]? actual_seq_lengths=None, Tensor? deq_scale1=None, Tensor? quant_scale1=None, "
    "Tensor? deq_scale2=None, Tensor? quant_scale2=None, Tensor? quant_offset2=None, "
    "int num_heads=1, float scale_value=1., int pre_tokens=2147483647, int next_tokens=0, "
    'str input_layout="BSH", int num_key_value_heads=0, int[]? actual_seq_lengths_kv=None, '
    "int sparse_mode=0) -> Tensor",
    profile_types="PromptFlashAttention",
    means=lambda scale_value, **given: _meaning(scale=scale_value, **given),
    means_options=("query", "key", "value", *_OPTIONS),
    compute_time=vendor_attention_time,
)


def _require_plain_mask(query: Query) -> None:
    given = query.arguments
    require(given["bias"] is None, "whether it scales a bias is not documented")
    is_banded = (given["before"], given["after"]) != (None, None)
    require(given["mask"] or not is_banded, "it is used for no band")


def _inference_heads(q: Term, k: Term, v: Term, mask: Term | None) -> dict[str, int]:
    heads, key_heads, depth = static_heads(q, k, v)
    require(depth % 16 == 0, f"the depth, {depth}, is not a multiple of 16")
    require(heads // key_heads <= 64, "a key head serves more than 64 query heads")
    require(heads * depth < 65535, "the heads are too wide in all")
    require(mask is None or of_rank_4(mask).shape[1] == 1, "the mask differs between heads")
    return {"num_heads": heads, "num_key_value_heads": 0 if key_heads == heads else key_heads}


def _for_masked_rows(query: Query, q: Term) -> Size:
    """Return the `inner_precise` that corrects masked rows. The kernel for one query has none."""
    if query.bounds.at_most(2, q.shape[2]):
        return CORRECT_MASKED_ROWS
    return CORRECT_MASKED_ROWS * sizes.apply("min", q.shape[2] - 1, 1)


def _fused_call(query: Query, layout: Layout, operands: Sequence[Term], **options: Any) -> Term:
    """Plan fused inference attention on operands that are in the layout."""
    options |= {"scale": float(query.arguments["scale"]), "input_layout": layout.name}
    q, sinks = query.arguments["query"], query.arguments.get("sinks")
    gives = [operands[0].type, TensorType.of((*q.shape[:3], 1) if sinks else (0,), DType.f32)]
    attended, totals = build.torch_npu(
        FUSED_INFER_ATTENTION_SCORE, *operands, **options, softmax_lse_flag=bool(sinks), gives=gives
    ).results
    if sinks:  # The operator that takes them itself has only the layout TND, and only bf16.
        share = build.permute(share_beside(sinks, totals), layout.order)
        return layout.result(query, scaled_by(attended, share), q)
    return layout.result(query, attended, q)


def _is_decoding(query: Query) -> bool:
    return bool(query.arguments["query"].shape[2] == 1)


@vendor("npu.attention", "A2", "A3", "950", summary="fused inference attention", suits=_is_decoding)
@with_shallow_values
def npu_fused_infer_attention_score(
    query: Query, q: Term, k: Term, v: Term, mask: Term | None, scale: float, causal: bool, *_: Any
) -> Term:
    """Plan the operator that has a kernel of its own for a single query."""
    require_dtype(query, q, DType.f16, DType.bf16)
    _require_plain_mask(query)
    heads = _inference_heads(q, k, v, mask)
    guards = size_guards(query, q, k.shape[2], _FUSED_LIMITS)
    masking: dict[str, Any] = {}
    if causal:
        require(query.bounds.at_most(2, q.shape[2]), "its causal mode is ignored for one query")
        masking = sparse_mask(TOP_LEFT_CAUSAL)
    elif mask is not None:
        dropped = dropped_keys(mask, q, k.shape[2], per_batch=True)
        masking = {"atten_mask": dropped, "inner_precise": _for_masked_rows(query, q)}
    layout = fewest_copies((k, v) if query.arguments["cached"] else (q, k, v), BSND, BNSD)
    operands = [layout.operand(x) for x in (q, k, v)]
    if mask is not None and masks_a_cache(dropped, k):
        masking["actual_seq_lengths_kv"] = key_lengths(dropped, drops=True)
    return _fused_call(query, layout, operands, **heads, **masking, guards=guards)


@vendor("npu.paged_attention", "A2", "A3", summary="paged attention")
def npu_paged_attention_score(
    query: Query, q: Term, k: Term, v: Term, table: Term, mask: Term, scale: float, wraps: bool
) -> Term:
    """Plan fused inference attention with a block table."""
    require_dtype(query, q, DType.f16, DType.bf16)
    heads, (blocks, key_heads, block, depth) = _inference_heads(q, k, v, mask), k.shape
    grain = 16 if q.shape[2] == 1 else 128
    is_taken = isinstance(block, int) and 0 < block <= 512 and block % grain == 0
    require(is_taken, f"a block holds {block} tokens, not a multiple of {grain} up to 512")
    # At other depths CANN 8.5 wants as many blocks as all sequences use, shared or not.
    require(q.shape[2] == 1 or depth in (64, 128), "it takes several queries at depths 64 and 128")
    capacity = table.shape[1] * block
    guards = size_guards(query, q, capacity, _FUSED_LIMITS)
    require(query.bounds.at_most(1, blocks), "the cache may have no block")

    layout = fewest_copies((k, v), BSND, BNSD)
    caches = [layout.operand(x) for x in (k, v)]
    if layout is BSND:
        caches = [build.reshape(x, (blocks, block, key_heads * depth)) for x in caches]
    operands = [layout.operand(q), *caches]
    dropped = dropped_keys(mask, q, capacity, per_batch=True)
    return _fused_call(
        query,
        layout,
        operands,
        atten_mask=dropped,
        block_table=checked_index(table, -blocks if wraps else 0, blocks, DType.i32),
        actual_seq_lengths_kv=key_lengths(dropped, drops=True),
        block_size=block,
        inner_precise=_for_masked_rows(query, q),
        **heads,
        guards=guards,
    )


@implementation("npu.attention", quality=Quality.VENDOR)
@with_shallow_values
def npu_prompt_flash_attention(
    query: Query, q: Term, k: Term, v: Term, mask: Term | None, scale: float, causal: bool, *_: Any
) -> Term:
    require(query.target.series == "310P", "it is used on 310P only, which has nothing newer")
    require(not query.arguments["cached"], "it takes no lengths for a cache")
    require(query.arguments["sinks"] is None, "it takes no sinks")
    require_dtype(query, q, DType.f16)
    _require_plain_mask(query)
    # On inference cards it takes no grouped heads.
    query_heads, key_heads, _depth = static_heads(q, k, v)
    k, v = (build.repeat_interleave(x, 1, query_heads // key_heads) for x in (k, v))
    heads = _inference_heads(q, k, v, mask)
    guards = size_guards(query, q, k.shape[2], (128, 65535, 65535))
    dropped = None
    if causal:
        kept = build.aten("logical_not", above_diagonal(q.shape[2], k.shape[2]))
        dropped = dropped_keys(kept, q, k.shape[2])
    elif mask is not None:
        # It does not take a query with no key, so such a query attends to all and is zeroed after.
        idle = build.aten("logical_not", keeps_a_key(mask))
        dropped = dropped_keys(build.aten("logical_or", mask, idle), q, k.shape[2], per_batch=True)
    if dropped is not None:
        length = q.shape[2]
        require(length == k.shape[2] and length % 16 == 0, "a mask must be square, in sixteens")
    call = build.torch_npu(
        PROMPT_FLASH_ATTENTION,
        *map(build.contiguous, (q, k, v)),
        atten_mask=dropped,
        scale_value=float(scale),
        next_tokens=UNLIMITED,
        input_layout="BNSD",
        **heads,
        gives=[q.type],
        guards=guards,
    )
    return BNSD.result(query, call.result, q)
