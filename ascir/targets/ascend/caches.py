"""The vendor's write to a paged cache."""

from collections.abc import Sequence

from ascir.dialects.npu.caches import CacheWriteOp
from ascir.dialects.npu.experts import rows_of
from ascir.dialects.npu.host import checked_index
from ascir.dialects.torch import VendorOperator, build
from ascir.ir import DType, TensorType, Term, layouts, require, required, sizes
from ascir.ir.terms import Overwritten
from ascir.targets.ascend import conditions
from ascir.targets.inventory import Query, vendor

_BLOCKS = (128, 16)
"""The block sizes to try. Slots count through all blocks, so any that attention takes will do."""


def _scatter(
    key: Term, value: Term, key_cache: Term, value_cache: Term, slot_mapping: Term, cache_mode: str
) -> Sequence[Term]:
    """Plan the write. Like the vendor's it skips a negative slot, which a captured step may have.

    A graph cannot count rows, so a skipped row repeats the write of a row that is kept. If none is
    kept, the last slot gets what it holds.
    """
    require(cache_mode == "Norm", f"the cache mode is {cache_mode!r}")
    (tokens,), block, caches = slot_mapping.shape, key_cache.shape[1], (key_cache, value_cache)
    padded = build.cat([slot_mapping, build.full((1,), -2, slot_mapping.dtype)], 0)  # Never empty.
    kept = build.aten("argmax", padded, gives=TensorType.of((), DType.i64))
    is_skipped = build.compare("lt", slot_mapping, 0)
    sources = build.where(is_skipped, kept, build.arange(tokens, DType.i64), DType.i64)
    slots = rows_of(slot_mapping, sources)
    is_idle = build.reshape(build.compare("lt", slots, 0), (tokens, 1, 1))
    lasts = (build.select(build.select(cache, 0, -1), 0, -1) for cache in caches)
    rows = tuple(
        build.where(is_idle, last, rows_of(given, sources), given.dtype)
        for given, last in zip((key, value), lasts, strict=True)
    )
    blocks = build.aten("div.Scalar_mode", slots, block, rounding_mode="floor")
    places = blocks, build.aten("remainder.Scalar", slots, block)
    return CacheWriteOp.plan(caches, rows, places, axes=(0, 1), wraps=True).results


SCATTER_PA_KV_CACHE = VendorOperator(
    "npu::npu_scatter_pa_kv_cache(Tensor key, Tensor value, Tensor(a!) key_cache, "
    "Tensor(b!) value_cache, Tensor slot_mapping, *, Tensor? compress_lens=None, "
    'Tensor? compress_seq_offsets=None, Tensor? seq_lens=None, str? cache_mode="PA_NZ") -> ()',
    profile_types="ScatterPaKvCache",
    means=_scatter,
)


@vendor("npu.cache_write", "A2", "A3", summary="paged cache write")
def npu_scatter_pa_kv_cache(
    query: Query,
    caches: Sequence[Term],
    rows: Sequence[Term],
    indices: Sequence[Term],
    axes: tuple[int, ...],
    wraps: bool,
) -> Sequence[Term]:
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
