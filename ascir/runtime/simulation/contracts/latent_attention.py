"""Contracts of sparse attention over a latent, its indexer, and the matmul for each head."""

from typing import Any

import torch
from torch import Tensor

from ascir.runtime.simulation.contracts.invocation import HALVES, Invocation, contract


@contract(
    "(Tensor input, Tensor weight, *, Tensor? bias=None, Tensor? scale=None, int[]? perm_x1=None, "
    "int[]? perm_x2=None, int[]? perm_y=None, int? batch_split_factor=1) -> Tensor"
)
def npu_transpose_batchmatmul(call: Invocation) -> Any:
    call.require_series("A2", "A3")
    call.allow_only("perm_x1", "perm_y")
    require, x, weight = call.require, call.operand("input"), call.operand("weight")
    require(x.dim() == weight.dim() == 3, "both operands must have rank 3")
    require(x.dtype is weight.dtype, "the dtypes differ")
    order = list(call["perm_x1"] or (0, 1, 2))
    require(order in ([0, 1, 2], [1, 0, 2]), "perm_x1 must be [0, 1, 2] or [1, 0, 2]")
    require(list(call["perm_y"] or (1, 0, 2)) == [1, 0, 2], "perm_y must be [1, 0, 2]")
    x, (batch, inputs, outputs) = x.permute(order), weight.shape
    require((x.shape[0], x.shape[2]) == (batch, inputs), "the weight does not fit the input")
    require(max(weight.shape) < 65536, "B, K and N must be below 65536")
    require(order[0] == 0 or batch * inputs < 65536, "to transpose, K * B must be below 65536")
    require(inputs % 16 == outputs % 16 == 0, "K and N must be multiples of 16")
    return (x.float() @ weight.float()).transpose(0, 1).to(x.dtype).contiguous()


def _lengths(call: Invocation, name: str, batch: int, keys: int) -> Tensor:
    if call[name] is None:
        return torch.full((batch,), keys)
    lengths = call.typed(name, torch.int32, (batch,), "be an int32 for each sequence")
    call.require(not ((lengths < 0) | (lengths > keys)).any(), "a length is not 0 to the keys")
    return lengths


def _limits(call: Invocation, lengths: Tensor, queries: int) -> Tensor:
    """Return how many keys each query may see, as [batch, queries, 1]."""
    call.require(call["sparse_mode"] in (0, 3), "sparse_mode must be 0 or 3")
    later = torch.arange(queries - 1, -1, -1) * int(call["sparse_mode"] == 3)
    return (lengths[:, None] - later)[..., None]


@contract(
    "(Tensor query, Tensor key, Tensor? value, Tensor sparse_indices, float scale_value, *, "
    "Tensor? block_table=None, Tensor? actual_seq_lengths_query=None, "
    "Tensor? actual_seq_lengths_kv=None, Tensor? query_rope=None, Tensor? key_rope=None, "
    'int sparse_block_size=1, str layout_query="BSND", str layout_kv="BSND", int sparse_mode=3, '
    "int pre_tokens=9223372036854775807, int next_tokens=9223372036854775807, "
    "int attention_mode=0, bool return_softmax_lse=False, Tensor? sinks=None) -> (Tensor, Tensor, "
    "Tensor)",
    first_newer="sinks",
)
def npu_sparse_flash_attention(call: Invocation) -> Any:
    call.require_series("A2", "A3")
    own = "actual_seq_lengths_kv", "query_rope", "key_rope", "sparse_mode", "attention_mode"
    call.allow_only(*own)
    require, query, key = call.require, call.operand("query"), call.operand("key")
    require(call["attention_mode"] == 2, "attention_mode must be 2")
    require(query.dtype in HALVES, f"it does not take {query.dtype}")
    require(query.dim() == key.dim() == 4, "BSND needs rank 4")
    (batch, queries, heads, depth), keys = query.shape, key.shape[1]
    require(depth == 512, "the depth must be 512")
    require(heads in (1, 2, 4, 8, 16, 32, 64, 128), "the heads must be a power of two up to 128")
    for name in ("key", "value"):
        call.typed(name, query.dtype, (batch, keys, 1, 512), "be one head of 512, as the query's")
    differs = key.view(torch.int16) != call["value"].view(torch.int16)
    require(not differs.any(), "key and value must be the same data")
    call.typed("query_rope", query.dtype, (batch, queries, heads, 64), "be the query's, 64 deep")
    call.typed("key_rope", query.dtype, (batch, keys, 1, 64), "be the key's, 64 deep")
    listed = (batch, queries, 1, call["sparse_indices"].shape[-1] or 1)
    picks = call.typed("sparse_indices", torch.int32, listed, "be [B, S, 1, count] of int32")[
        :, :, 0
    ]
    call.require_contiguous("query", "key", "value", "query_rope", "key_rope", "sparse_indices")
    limits = _limits(call, _lengths(call, "actual_seq_lengths_kv", batch, keys), queries)
    is_valid = (picks >= 0) & (picks < limits)
    require(not (is_valid[..., 1:] & ~is_valid[..., :-1]).any(), "the valid indices must be first")
    # The vendor's kernel goes through no more of a list than the query may see keys.
    is_valid &= torch.arange(picks.shape[2]) < limits

    times = torch.zeros(batch, queries, keys).scatter_add(
        2, (picks * is_valid).long(), is_valid.float()
    )
    both = torch.cat([key, call["key_rope"]], 3)[:, :, 0].float()
    both = torch.where(times.sum(1)[..., None] > 0, both, 0)  # It reads no other key.
    rows = torch.cat([query, call["query_rope"]], 3).float().flatten(1, 2)
    scores = (rows @ both.mT * call["scale_value"]).unflatten(1, (queries, heads))
    weights = (scores + times.log()[:, :, None]).softmax(3).flatten(1, 2)  # NaN, with no key.
    result = (weights @ both[..., :512]).view(query.shape).to(query.dtype)
    return result, torch.empty(0), torch.empty(0)


def _indexer_keys(call: Invocation, batch: int) -> Tensor:
    require, key, table = call.require, call.operand("key"), call["block_table"]
    require(call["layout_key"] in ("BSND", "PA_BSND"), "the layout is unknown or not simulated")
    require((table is None) == (call["layout_key"] == "BSND"), "block_table goes with PA_BSND")
    if table is None:
        require(len(key) == batch, "the batch sizes differ")
        return key[:, :, 0]
    require(call["actual_seq_lengths_key"] is not None, "PA_BSND needs actual_seq_lengths_key")
    require(key.shape[1] % 16 == 0 and key.shape[1] <= 1024, "a block must be 16, 32, ... 1024")
    call.typed("block_table", torch.int32, (batch, table.shape[-1]), "be an int32 row a sequence")
    require(not ((table < 0) | (table >= len(key))).any(), "it does not check a block's number")
    return key[table].flatten(1, 3)


@contract(
    "(Tensor query, Tensor key, Tensor weights, *, Tensor? actual_seq_lengths_query=None, "
    'Tensor? actual_seq_lengths_key=None, Tensor? block_table=None, str layout_query="BSND", '
    'str layout_key="BSND", int sparse_count=2048, int sparse_mode=3, '
    "int pre_tokens=9223372036854775807, int next_tokens=9223372036854775807, "
    "bool return_value=False) -> (Tensor, Tensor)"
)
def npu_lightning_indexer(call: Invocation) -> Any:
    """Fill a short list with -1, as the vendor's kernel does. The page does not say so."""
    call.require_series("A2", "A3")
    own = "actual_seq_lengths_key", "block_table", "layout_key", "sparse_count", "sparse_mode"
    call.allow_only(*own)
    require, count = call.require, call["sparse_count"]
    query, key, weights = map(call.operand, ("query", "key", "weights"))
    require(query.dtype in HALVES, f"it does not take {query.dtype}")
    require(
        key.dtype is query.dtype and weights.dtype in (query.dtype, torch.float32),
        "the dtypes differ",
    )
    require(query.dim() == key.dim() == 4, "BSND needs rank 4")
    batch, queries, heads, depth = query.shape
    require(depth == 128 and key.shape[2:] == (1, 128), "the keys must be one head of 128")
    require(heads <= 64, "it takes at most 64 heads")
    require(weights.shape == (batch, queries, heads), "there is not a weight for each head")
    is_taken = 1 <= count <= 2048 or count in range(3072, 8193, 1024)
    require(is_taken, "sparse_count must be up to 2048, or a multiple of 1024 up to 8192")
    call.require_contiguous("query", "key", "weights")
    keys = _indexer_keys(call, batch).float()
    limits = _limits(call, _lengths(call, "actual_seq_lengths_key", batch, keys.shape[1]), queries)

    by_head = (query.float() @ keys.mT[:, None]).relu()
    scores = (by_head * weights.float()[..., None]).sum(2)
    scores = scores.masked_fill(torch.arange(keys.shape[1]) >= limits, -torch.inf)
    ranked = scores.argsort(dim=2, descending=True, stable=True)[..., :count]
    picks = torch.nn.functional.pad(ranked, (0, count - ranked.shape[2]))
    picks = picks.masked_fill(torch.arange(count) >= limits, -1)
    return picks[:, :, None].int().contiguous(), query.new_empty(0)
