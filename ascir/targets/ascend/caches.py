"""The vendor's write to a paged cache."""

from __future__ import annotations

from collections.abc import Sequence

from ascir.dialects.npu.host import checked_index
from ascir.dialects.torch import VendorOperator, build
from ascir.ir import DType, Term, layouts, require, required, sizes
from ascir.ir.terms import Overwritten
from ascir.targets.ascend import conditions
from ascir.targets.inventory import Quality, Query, implementation

_BLOCKS = (128, 16)
"""It counts slots through all blocks, so any size that its attention takes will do."""


SCATTER_PA_KV_CACHE = VendorOperator(
    "npu::npu_scatter_pa_kv_cache(Tensor key, Tensor value, Tensor(a!) key_cache, "
    "Tensor(b!) value_cache, Tensor slot_mapping, *, Tensor? compress_lens=None, "
    'Tensor? compress_seq_offsets=None, Tensor? seq_lens=None, str? cache_mode="PA_NZ") -> ()',
    profile_types="ScatterPaKvCache",
)


@implementation("npu.cache_write", quality=Quality.VENDOR)
def npu_scatter_pa_kv_cache(
    query: Query,
    caches: Sequence[Term],
    rows: Sequence[Term],
    indices: Sequence[Term],
    axes: tuple[int, ...],
    wraps: bool,
) -> Sequence[Term]:
    conditions.require_series(query, "A2", "A3", lacking="paged cache write")
    require(SCATTER_PA_KV_CACHE.name not in query.target.lacks, "this torch_npu lacks it")
    is_pair = len(caches) == 2 and caches[0].type == caches[1].type
    require(is_pair, "it writes keys and values of one type together")
    require(caches[0].rank == 3 and axes == (0,), "the caches are not [slots, heads, depth]")
    require(all(map(layouts.is_contiguous, caches)), "the caches have gaps")
    conditions.require_dtype(query, caches[0], DType.f16, DType.bf16, DType.i8)
    (slots, *token), (index,) = caches[0].shape, indices
    require(query.bounds.at_most(1, slots), "the caches may be empty")
    cuts = ((count, n) for n in _BLOCKS if (count := sizes.exact_quotient(slots, n)) is not None)
    blocks = required(next(cuts, None), f"the slots are no multiple of {_BLOCKS[-1]}")
    tokens = sizes.product(index.shape)
    keys, values = (build.contiguous(build.reshape(x, (tokens, *token))) for x in rows)
    places = checked_index(
        build.reshape(index, (tokens,)), -slots if wraps else 0, slots, DType.i32, skips=True
    )
    call = build.torch_npu(
        SCATTER_PA_KV_CACHE,
        keys,
        values,
        *(build.reshape(cache, (*blocks, *token)) for cache in caches),
        places,
        cache_mode="Norm",
        gives=[],
        guards=conditions.not_empty(query, keys),
    )
    return [build.reshape(Overwritten(call, x), caches[0].shape) for x in call.written]
