"""The contract of the paged cache write."""

import torch

from ascir.runtime import host_reads
from ascir.runtime.simulation.contracts.invocation import HALVES, Invocation, contract


@contract(
    "(Tensor key, Tensor value, Tensor(a!) key_cache, Tensor(b!) value_cache, Tensor slot_mapping, "
    "*, Tensor? compress_lens=None, Tensor? compress_seq_offsets=None, Tensor? seq_lens=None, "
    'str? cache_mode="PA_NZ") -> ()'
)
def npu_scatter_pa_kv_cache(call: Invocation) -> None:
    call.require_series("A2", "A3")
    call.allow_only("cache_mode")
    require, slots = call.require, call["slot_mapping"]
    require(call["cache_mode"] == "Norm", "only cache_mode='Norm' is simulated; the default is NZ")
    require(slots.dtype in (torch.int32, torch.int64), "slot_mapping must be int32 or int64")
    require(call["key"].dtype in (*HALVES, torch.int8), f"it does not take {call['key'].dtype}")
    call.require_contiguous("key", "value", "key_cache", "value_cache", "slot_mapping")
    for rows, cache in (call.args("key", "key_cache"), call.args("value", "value_cache")):
        require(rows.dtype is cache.dtype is call["key"].dtype, "the dtypes differ")
        require(cache.dim() == 4 and rows.numel(), "a cache must have rank 4, and no size be 0")
        require(rows.shape == (*slots.shape, *cache.shape[2:]), "the rows do not fit the cache")
        require(slots.dim() == 1, "slot_mapping must be a vector")
        by_slot = cache.flatten(0, 1)
        # The kernel's source skips a negative slot. The page is silent, so only a graph, which
        # cannot raise first, may rely on that.
        is_kept = slots >= 0
        may_skip = host_reads.is_capturing(slots.device)
        is_inside = slots.max() < len(by_slot) and (may_skip or is_kept.all())
        require(is_inside, "it does not check a slot")
        # The page leaves open which of two tokens with one slot stays, and so does eager.
        by_slot[slots[is_kept]] = rows[is_kept]
