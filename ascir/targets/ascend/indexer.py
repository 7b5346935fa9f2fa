"""The vendor's indexer for sparse attention."""

from collections.abc import Mapping, Sequence
from typing import Any

from ascir.dialects.npu.indexer import PickKeysOp
from ascir.dialects.npu.latent_attention import picked_rows
from ascir.dialects.torch import VendorOperator, build
from ascir.ir import DType, TensorType, Term, require, shapes, sizes
from ascir.targets.ascend import conditions
from ascir.targets.inventory import Query, vendor
from ascir.targets.timing import Speeds
from ascir.targets.work import linear_time

_DEPTH, _MOST_HEADS = 128, 64
_COUNTS = (range(1, 2049), range(3072, 8193, 1024))
_BLOCKS = (128, 16)
_NO_MASK = 0


def _meaning(query: Term, key: Term, weights: Term, **given: Any) -> Sequence[Term]:
    require(given["sparse_mode"] == _NO_MASK, "it is causal")
    (batch, queries), keys = query.shape[:2], build.select(key, 2, 0)
    if (table := given["block_table"]) is not None:
        kind = TensorType.of((*table.shape, *keys.shape[1:]), keys.dtype)
        blocks = build.aten("index.Tensor", keys, (table,), gives=kind)
        keys = build.reshape(blocks, (batch, table.shape[1] * key.shape[1], key.shape[3]))
    lengths = given["actual_seq_lengths_key"] or build.full((batch,), keys.shape[1], DType.i32)
    ends = build.expand(build.reshape(lengths, (batch, 1)), (batch, queries))
    own = build.cat([build.arange(keys.shape[1], DType.i32), build.full((1,), -1, DType.i32)], 0)
    slots = build.expand(own, (batch, *own.shape))
    picks = PickKeysOp.plan(query, keys, weights, ends, slots, count=given["sparse_count"]).result
    return [build.reshape(picks, (batch, queries, 1, picks.shape[2]))]


def _time(given: Mapping[str, Any], speeds: Speeds) -> float:
    table, keys = given["block_table"], given["key"].shape[1]
    scores = linear_time(given["query"], keys if table is None else keys * table.shape[1], speeds)
    return scores / speeds.attention_share


LIGHTNING_INDEXER = VendorOperator(
    "npu::npu_lightning_indexer(Tensor query, Tensor key, Tensor weights, *, "
    "Tensor? actual_seq_lengths_query=None, Tensor? actual_seq_lengths_key=None, "
    'Tensor? block_table=None, str layout_query="BSND", str layout_key="BSND", '
    "int sparse_count=2048, int sparse_mode=3, int pre_tokens=9223372036854775807, "
    "int next_tokens=9223372036854775807, bool return_value=False) -> (Tensor, Tensor)",
    profile_types="LightningIndexer",
    means=_meaning,
    means_options=(
        *("actual_seq_lengths_key", "block_table", "layout_key", "sparse_count", "sparse_mode"),
    ),
    compute_time=_time,
)


def _paged(keys: Term, queries: sizes.Size) -> tuple[Term, Term]:
    """Plan the keys as blocks, and a table that gives each query those of its sequence."""
    batch, length, depth = keys.shape
    block = next((n for n in _BLOCKS if sizes.exact_quotient(length, n) is not None), None)
    if block is None:
        block = _BLOCKS[0]
        spare = sizes.apply("floordiv", length + block - 1, block) * block - length
        zeros = build.expand(build.full((), 0, keys.dtype), shapes.with_size(keys.shape, 1, spare))
        keys = build.cat([keys, zeros], 1)
    blocks = sizes.exact_quotient(keys.shape[1], block)
    assert blocks is not None
    numbers = build.reshape(build.arange(batch * blocks, DType.i32), (batch, 1, blocks))
    table = build.contiguous(build.expand(numbers, (batch, queries, blocks)))
    cache = build.reshape(keys, (batch * blocks, block, depth))
    return cache, build.reshape(table, (batch * queries, blocks))


@vendor("npu.pick_keys", "A2", "A3", summary="indexer")
def npu_lightning_indexer(
    query: Query, q: Term, keys: Term, weights: Term, ends: Term, slots: Term, count: int
) -> Term:
    """Plan each query as a sequence of its own, since the operator takes one length for each."""
    conditions.require_dtype(query, q, DType.f16, DType.bf16)
    require(keys.dtype is q.dtype, "query and keys differ in dtype")
    require(weights.dtype in (q.dtype, DType.f32), "the weights have a third dtype")
    batch, queries, heads, depth = q.shape
    require(depth == _DEPTH, f"the depth is not {_DEPTH}")
    require(
        isinstance(heads, int) and 0 < heads <= _MOST_HEADS, f"it takes 1 to {_MOST_HEADS} heads"
    )
    require(any(count in taken for taken in _COUNTS), f"it cannot pick {count} keys")
    guards = conditions.not_empty(query, q) + conditions.not_empty(query, keys)
    tokens, paging = batch * queries, {}
    if queries != 1:
        keys, table = _paged(keys, queries)
        paging = {"block_table": table, "layout_key": "PA_BSND"}
    ranks = build.torch_npu(
        LIGHTNING_INDEXER,
        build.contiguous(build.reshape(q, (tokens, 1, heads, depth))),
        build.contiguous(build.reshape(keys, (*keys.shape[:2], 1, depth))),
        build.contiguous(build.reshape(weights, (tokens, 1, heads))),
        actual_seq_lengths_key=build.contiguous(build.reshape(ends, (tokens,))),
        sparse_count=count,
        sparse_mode=_NO_MASK,
        **paging,
        gives=[TensorType.of((tokens, 1, 1, count), DType.i32), TensorType.of((0,), q.dtype)],
        guards=guards,
    ).results[0]
    return picked_rows(slots, build.reshape(ranks, query.result.shape))
