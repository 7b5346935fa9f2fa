"""Contracts of the attention operators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ascir.runtime.simulation.contracts.invocation import FLOATS, HALVES, Invocation, contract
from ascir.runtime.vendor_fallback import as_bnsd, attention_gradients, gathered, scores_of

_UNLIMITED = 2147483647
_MOST_SCORES = 1 << 26
"""The most scores held at once. Beyond it only the result is simulated, and no statistic."""


@dataclass(frozen=True)
class _Sizes:
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    depth: int

    @property
    def has_few_scores(self) -> bool:
        return self.batch * self.heads * self.queries * self.keys <= _MOST_SCORES


def _checked_sizes(
    call: Invocation, dtypes: Sequence[torch.dtype], heads_name: str, *layouts: str
) -> _Sizes:
    require, layout = call.require, call["input_layout"]
    operands = call.args("query", "key", "value")
    require(layout in layouts, f"layout {layout!r} is unknown or not simulated")
    require(all(x.dim() == len(layout) for x in operands), f"{layout} needs rank {len(layout)}")
    require(all(x.numel() for x in operands), "no size may be 0")
    require(call[heads_name] > 0, f"{heads_name} must be positive")
    require(call.arguments.get("inner_precise", 0) in range(4), "inner_precise must be 0 to 3")
    if layout == "SBH":
        depth, rest = divmod(operands[0].shape[2], call[heads_name])
        require(not rest and all(x.shape[2] % depth == 0 for x in operands), "H is not whole heads")
    require(len({x.dtype for x in operands}) == 1, "the dtypes differ")
    require(operands[0].dtype in dtypes, f"it does not take {operands[0].dtype}")
    query, key, value = as_bnsd(operands, layout, call[heads_name])
    require(key.shape == value.shape, "key and value must have one shape")
    require(query.shape[0] == key.shape[0], "the batch sizes differ")
    require(query.shape[3] == key.shape[3], "query and key differ in depth")
    batch, heads, queries, depth = query.shape
    require(call[heads_name] == heads, f"{heads_name} is not the number of query heads")
    require(heads <= 256, "it takes at most 256 heads")
    require(heads % key.shape[1] == 0, "the query heads are no multiple of the key heads")
    return _Sizes(batch, heads, key.shape[1], queries, key.shape[2], depth)


def _check_mask(
    call: Invocation, sizes: _Sizes, leading: Sequence[tuple[int, ...]], windows: Sequence[str]
) -> None:
    require, mask, mode = call.require, call["atten_mask"], call["sparse_mode"]
    if mask is None:
        require(mode == 0, "without a mask sparse_mode is ignored, so nothing is causal")
        return
    require(mask.dtype in (torch.bool, torch.uint8), "the mask must be bool or uint8")
    has_sparse_modes = "pse" in call.arguments
    require(mode in range(5 if has_sparse_modes else 3), f"sparse_mode={mode} is not simulated")
    before, after = call.args(*windows)
    if mode >= 2:
        upper = torch.ones(2048, 2048, dtype=mask.dtype).triu(1)
        is_fixed = mask.shape == upper.shape and not (mask != upper).any()
        require(is_fixed, f"sparse_mode={mode} takes the fixed 2048 x 2048 mask")
        require(mode < 4 or min(before, after) >= 0, "a band off the diagonal is not simulated")
        skips = mode > 2 and sizes.queries > sizes.keys + (after if mode == 4 else 0)
        require(not skips, "the first queries would have no key")
        return
    allowed = [(*front, sizes.queries, sizes.keys) for front in leading]
    require(mask.shape in allowed, f"the mask is {list(mask.shape)}, not one of {allowed}")
    if mode == 1 or before == after == _UNLIMITED:
        return
    require(has_sparse_modes, f"with a full mask, {' and '.join(windows)} must be unlimited")
    kept = mask == 0
    is_outside = kept.triu(after + 1).any() or kept.tril(-before - 1).any()
    require(not is_outside, f"the mask keeps a key outside {' and '.join(windows)}")


def _check_bias(call: Invocation, sizes: _Sizes) -> None:
    if (bias := call["pse"]) is None:
        return
    forms = [(sizes.batch, sizes.queries), (1, sizes.queries), (sizes.batch, 1)]
    allowed = [(batch, sizes.heads, queries, sizes.keys) for batch, queries in forms]
    call.require(bias.shape in allowed, f"pse is {list(bias.shape)}, not one of {allowed}")
    call.require(bias.dtype is call["query"].dtype, "pse must have the query's dtype")
    # With +inf or NaN a row is NaN in any kernel, as it is in eager.
    call.require(not bias.isneginf().any(), "what -inf in pse does is not documented")


def _idle_queries(call: Invocation) -> Tensor:
    """Return true for each query that keeps no key."""
    mask = call["atten_mask"]
    if mask is None or call["sparse_mode"] >= 2:
        return torch.zeros((), dtype=torch.bool)
    return torch.all(mask != 0, -1, keepdim=True)


def _by_head(call: Invocation, sizes: _Sizes, *tensors: Tensor) -> list[Tensor]:
    return as_bnsd(tensors, call["input_layout"], sizes.heads)


def _log_sum_exp(call: Invocation, sizes: _Sizes) -> Tensor:
    """Return it as [B, N, Sq, 1]. Only the scores of one head are held at a time."""
    query, key = _by_head(call, sizes, *call.args("query", "key"))
    mask, bias = call["atten_mask"], call.arguments.get("pse")

    def of_head(head: int) -> Tensor:
        has_heads = mask is not None and mask.dim() == 4 and mask.shape[1] > 1
        given = {**call.arguments, "atten_mask": mask[:, head, None] if has_heads else mask}
        keys = key[:, head * sizes.key_heads // sizes.heads, None]
        scores = scores_of(query[:, head, None], keys, call["scale"], given)
        scores = scores if bias is None else scores + bias[:, head, None].float() * call["scale"]
        return scores.logsumexp(-1, keepdim=True)

    return torch.cat([of_head(head) for head in range(sizes.heads)], 1)


def _with_undocumented_rows(call: Invocation, sizes: _Sizes, result: Tensor) -> Tensor:
    idle = _idle_queries(call)
    corrected = call["inner_precise"] >= 2 or sizes.queries == 1
    call.require(corrected or not idle.any(), "a fully masked row needs inner_precise=2")
    (by_head,) = _by_head(call, sizes, result)
    by_head.masked_fill_(idle, torch.nan)
    return result


@contract(
    "(Tensor query, Tensor key, Tensor value, int head_num, str input_layout, Tensor? pse=None, "
    "Tensor? padding_mask=None, Tensor? atten_mask=None, float scale=1., float keep_prob=1., "
    "int pre_tockens=2147483647, int next_tockens=2147483647, int inner_precise=0, "
    "int[]? prefix=None, int[]? actual_seq_qlen=None, int[]? actual_seq_kvlen=None, "
    'int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False, str softmax_layout="", '
    "Tensor? sink=None, Tensor? dropout_mask=None, int seed=0, int offset=0) -> (Tensor, Tensor, "
    "Tensor, Tensor, int, int, int)",
    first_newer="dropout_mask",
)
def npu_fusion_attention(call: Invocation) -> Any:
    call.require_series("A2", "A3", "950")
    return _fusion_attention(call)


@contract(
    "(Tensor query, Tensor key, Tensor value, int head_num, str input_layout, Tensor? pse=None, "
    "Tensor? padding_mask=None, Tensor? atten_mask=None, float scale=1., float keep_prob=1., "
    "int pre_tockens=2147483647, int next_tockens=2147483647, int inner_precise=0, "
    "SymInt[]? prefix=None, Tensor? actual_seq_qlen=None, Tensor? actual_seq_kvlen=None, "
    'int sparse_mode=0, bool gen_mask_parallel=True, bool sync=False, str softmax_layout="", '
    "Tensor? sink=None) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    since="2.10.0",
)
def npu_fusion_attention_v3(call: Invocation) -> Any:
    call.require_series("A2", "A3")
    return _fusion_attention(call)


def _fusion_sizes(call: Invocation, *own: str) -> _Sizes:
    windows = ("pre_tockens", "next_tockens")
    call.require(call["padding_mask"] is None, "padding_mask is unsupported")
    call.allow_only("atten_mask", "inner_precise", "sparse_mode", *windows, *own)
    sizes = _checked_sizes(call, FLOATS, "head_num", "BNSD", "BSND", "SBH")
    call.require(sizes.depth <= 768, "the depth must be at most 768")
    call.require(sizes.batch <= 2_000_000, "the batch must be at most 2M")
    call.require(max(sizes.queries, sizes.keys) <= 1_000_000, "a length must be at most 1M")
    _check_mask(call, sizes, [(), (1, 1), (sizes.batch, 1), (sizes.batch, sizes.heads)], windows)
    return sizes


def _fusion_attention(call: Invocation) -> tuple[Any, ...]:
    sizes = _fusion_sizes(call, "pse", "scale", "sink")
    _check_bias(call, sizes)
    result, maxima, sums, *rest = call.compute()
    if call["sink"] is not None:
        call.require_series("A2", "A3")
        sink = call.typed("sink", torch.float32, (sizes.heads,), "be float32 [N]")
        totals, (by_head,) = _log_sum_exp(call, sizes), _by_head(call, sizes, result)
        by_head *= (totals - totals.logaddexp(sink[:, None, None])).exp()
    if call["pse"] is None and call["sink"] is None and sizes.has_few_scores:
        scores = _scores(call, "scale")
        maxima.copy_(top := scores.amax(-1, keepdim=True))
        sums.copy_((scores - top).exp().sum(-1, keepdim=True))
    else:
        maxima.fill_(torch.nan)
        sums.fill_(torch.nan)
    return (_with_undocumented_rows(call, sizes, result), maxima, sums, *rest)


def _scores(call: Invocation, scale: str) -> Tensor:
    query, key = as_bnsd(call.args("query", "key"), call["input_layout"], call["head_num"])
    return scores_of(query, key, call[scale], call.arguments)


@contract(
    "(Tensor query, Tensor key, Tensor value, Tensor dy, int head_num, str input_layout, *, "
    "Tensor? pse=None, Tensor? padding_mask=None, Tensor? atten_mask=None, "
    "Tensor? softmax_max=None, Tensor? softmax_sum=None, Tensor? softmax_in=None, "
    "Tensor? attention_in=None, float scale_value=1., float keep_prob=1., "
    "int pre_tockens=2147483647, int next_tockens=2147483647, int inner_precise=0, int seed=0, "
    "int offset=0, int numels=0, int[]? prefix=None, int[]? actual_seq_qlen=None, "
    "int[]? actual_seq_kvlen=None, int sparse_mode=0, bool gen_mask_parallel=True, "
    'bool sync=False, str softmax_layout="", Tensor? sink=None) -> (Tensor, Tensor, Tensor, '
    "Tensor, Tensor)"
)
def npu_fusion_attention_grad(call: Invocation) -> Any:
    """Take the softmax from the statistics, so that wrong ones give wrong gradients."""
    call.require_series("A2", "A3", "950")
    require, query, kept = call.require, call["query"], ("softmax_max", "softmax_sum")
    sizes = _fusion_sizes(call, "scale_value", "attention_in", *kept)
    require(sizes.has_few_scores, f"more than {_MOST_SCORES} scores are not simulated")
    require(not _idle_queries(call).any(), "what a fully masked row gives is not documented")
    for name in ("dy", "attention_in"):
        call.typed(name, query.dtype, query.shape, "have the query's shape and dtype")
    maxima, sums = statistics = call.args(*kept)
    kind = (sizes.batch, sizes.heads, sizes.queries, 8), torch.float32
    fits = all(x is not None and (x.shape, x.dtype) == kind for x in statistics)
    require(fits, "the statistics must be float32 [B, N, Sq, 8]")
    weights = (_scores(call, "scale_value") - maxima[..., :1]).exp() / sums[..., :1]
    operands = call.args("query", "key", "value", "dy")
    return attention_gradients(operands, weights, sizes.heads, call["input_layout"], call.arguments)


def _inference_attention(call: Invocation, dtypes: Sequence[torch.dtype], *own: str) -> _Sizes:
    require, windows = call.require, ("pre_tokens", "next_tokens")
    allowed = ("atten_mask", "input_layout", "sparse_mode", "inner_precise", *own, *windows)
    call.allow_only(*allowed, "num_heads", "num_key_value_heads")
    sizes = _checked_sizes(call, dtypes, "num_heads", "BNSD", "BSND")
    call.require_contiguous("query", "key", "value")
    key_heads = call["num_key_value_heads"] or sizes.heads
    require(key_heads == sizes.key_heads, "num_key_value_heads is not the number of key heads")
    require(sizes.heads // sizes.key_heads <= 64, "a key head may serve at most 64 query heads")
    require(sizes.depth <= 512 and sizes.depth % 16 == 0, "the depth must be 16, 32, ... 512")
    require(sizes.batch <= 65536, "the batch must be at most 65536")
    require(max(sizes.queries, sizes.keys) <= 20_000_000, "a length must be at most 20M")
    leading = [(1,), (1, 1), (sizes.batch, 1)]
    _check_mask(call, sizes, [*leading, ()] if sizes.queries > 1 else leading, windows)
    return sizes


def _without_pages(call: Invocation) -> Invocation:
    require, layout = call.require, call["input_layout"]
    table, block, query, cache = call.args("block_table", "block_size", "query", "key")
    require(call["actual_seq_lengths_kv"] is not None, "block_table needs actual_seq_lengths_kv")
    require(table.dtype is torch.int32 and table.dim() == 2, "block_table must be an int32 matrix")
    require(layout in ("BNSD", "BSND") and query.dim() == 4, f"paged {layout} is not simulated")
    require(cache.shape == call["value"].shape, "key and value must have one shape")
    call.require_contiguous("key", "value", "block_table")
    fits = cache.dim() == 3 or (cache.dim(), layout) == (4, "BNSD")
    require(fits, "the cache has the wrong rank")
    require(cache.shape[-2] == block, "block_size is not the cache's")
    require(cache.dim() == 4 or cache.shape[2] <= 65535, "a token's heads are wider than 65535")
    grain = 16 if query.shape[layout.index("S")] == 1 else 128
    fits = block % grain == 0 and 0 < block <= 512
    require(fits, f"block_size must be {grain}, {2 * grain}, ... 512")
    require(((table >= 0) & (table < len(cache))).all(), "it does not check a block's number")
    if grain == 128 and query.shape[3] not in (64, 128):  # CANN 8.5 checks this.
        lengths = call["actual_seq_lengths_kv"]
        used = sum(-(-n // block) for n in lengths) * (len(table) if len(lengths) == 1 else 1)
        require(used <= len(cache), "the cache has fewer blocks than the sequences use together")
    dense = {x: gathered(call[x], table, query, layout) for x in ("key", "value")}
    return call.changed(**dense, block_table=None, block_size=0)


def _within_lengths(call: Invocation, sizes: _Sizes) -> Invocation:
    """Drop the keys past each sequence's length, which it never reads, whatever the mask says."""
    lengths, mask = call["actual_seq_lengths_kv"], call["atten_mask"]
    call.require(len(lengths) in (1, sizes.batch), "there is not a length for each sequence")
    call.require(all(1 <= n <= sizes.keys for n in lengths), "a length is not 1 to the keys")
    is_whole = mask is not None and call["sparse_mode"] == 0
    call.require(is_whole, "lengths are simulated with a whole mask")
    is_past = torch.arange(sizes.keys) >= torch.tensor(lengths).view(-1, 1, 1, 1)
    unread = is_past.flatten(1)[:, :, None, None].movedim(1, call["input_layout"].index("S"))
    read = {name: call[name].masked_fill(unread, 0) for name in ("key", "value")}
    return call.changed(**read, atten_mask=(mask != 0) | is_past)


@contract(
    "(Tensor query, Tensor key, Tensor value, *, Tensor? pse_shift=None, Tensor? atten_mask=None, "
    "SymInt[]? actual_seq_lengths=None, SymInt[]? actual_seq_lengths_kv=None, "
    "Tensor? dequant_scale1=None, Tensor? quant_scale1=None, Tensor? dequant_scale2=None, "
    "Tensor? quant_scale2=None, Tensor? quant_offset2=None, Tensor? antiquant_scale=None, "
    "Tensor? antiquant_offset=None, Tensor? key_antiquant_scale=None, "
    "Tensor? key_antiquant_offset=None, Tensor? value_antiquant_scale=None, "
    "Tensor? value_antiquant_offset=None, Tensor? block_table=None, "
    "Tensor? query_padding_size=None, Tensor? kv_padding_size=None, "
    "Tensor? key_shared_prefix=None, Tensor? value_shared_prefix=None, "
    "SymInt[]? actual_shared_prefix_len=None, Tensor? query_rope=None, Tensor? key_rope=None, "
    "Tensor? key_rope_antiquant_scale=None, int num_heads=1, float scale=1., "
    'int pre_tokens=2147483647, int next_tokens=2147483647, str input_layout="BSH", '
    "int num_key_value_heads=0, int sparse_mode=0, int inner_precise=0, int block_size=0, "
    "int antiquant_mode=0, int key_antiquant_mode=0, int value_antiquant_mode=0, "
    "bool softmax_lse_flag=False) -> (Tensor, Tensor)"
)
def npu_fused_infer_attention_score(call: Invocation) -> Any:
    call.require_series("A2", "A3", "950")
    call = _without_pages(call) if call["block_table"] is not None else call
    sizes = _inference_attention(call, HALVES, "scale", "actual_seq_lengths_kv", "softmax_lse_flag")
    call = _within_lengths(call, sizes) if call["actual_seq_lengths_kv"] is not None else call
    if sizes.queries == 1:
        call.require(sizes.keys <= 262144, "decoding takes at most 262144 keys")
        call.require(call["sparse_mode"] == 0, "sparse_mode has no effect for one query")
    result, totals = call.compute()
    if call["softmax_lse_flag"]:
        totals = _log_sum_exp(call, sizes).masked_fill(_idle_queries(call), torch.nan)
    return _with_undocumented_rows(call, sizes, result), totals


@contract(
    "(Tensor query, Tensor key, Tensor value, *, Tensor? padding_mask=None, "
    "Tensor? atten_mask=None, Tensor? pse_shift=None, int[]? actual_seq_lengths=None, "
    "Tensor? deq_scale1=None, Tensor? quant_scale1=None, Tensor? deq_scale2=None, "
    "Tensor? quant_scale2=None, Tensor? quant_offset2=None, int num_heads=1, "
    'float scale_value=1., int pre_tokens=2147483647, int next_tokens=0, str input_layout="BSH", '
    "int num_key_value_heads=0, int[]? actual_seq_lengths_kv=None, int sparse_mode=0) -> Tensor"
)
def npu_prompt_flash_attention(call: Invocation) -> Any:
    call.require_series("A2", "A3", "310P")
    is_310p = call.series == "310P"
    sizes = _inference_attention(call, HALVES[:1] if is_310p else HALVES, "scale_value")
    narrow = call["input_layout"] == "BNSD" or sizes.heads * sizes.depth < 65535
    call.require(narrow, "heads times depth must be below 65535")
    if is_310p:
        call.require(sizes.batch <= 128, "on 310P the batch must be at most 128")
        call.require(max(sizes.queries, sizes.keys) <= 65535, "on 310P a length is at most 65535")
        call.require(call["num_key_value_heads"] == 0, "310P has only num_key_value_heads=0")
        call.require(call["sparse_mode"] == 0, "310P has only sparse_mode=0")
    result: Tensor = call.compute()
    call.require(not _idle_queries(call).any(), "a fully masked row is unsupported")
    return result
