"""The indexer of sparse attention, which picks the keys that each query attends to."""

import math
from typing import Any

from ascir.dialects.npu.fused import FLOATS, PureOp
from ascir.dialects.npu.latent_attention import picked_rows
from ascir.dialects.samples import samples, tensor
from ascir.dialects.torch import build
from ascir.dialects.torch.ops import overload_class
from ascir.ir import Call, DType, TensorType, Term, check, parse_schema, sizes


class PickKeysOp(PureOp):
    """Lists each query's `count` best keys by `sum(weights * relu(query @ key))` over the heads.

    Queries are `[batch, queries, heads, depth]`, and keys `[batch, keys, depth]`. A query chooses
    among the keys before its entry in `ends`, and the choice between ties is unspecified. The
    result has `slots[key]` for each pick, best first, and then -1s.

    A row of `slots` has an entry for each place of a sequence, padding included, and then a -1. The
    keys have distinct places, and none that a query may pick lies after its own. The last query has
    the last place.
    """

    SCHEMA = parse_schema(
        "npu::pick_keys(Tensor query, Tensor keys, Tensor weights, Tensor ends, Tensor slots, *, "
        "int count) -> Tensor"
    )

    @staticmethod
    def infer(*arguments: Any) -> list[TensorType]:
        query, keys, weights, ends, slots, count = arguments
        check((len(query.shape), len(keys.shape)) == (4, 3), "the ranks are not 4 and 3")
        check(query.shape[::3] == keys.shape[::2], "query and keys differ in batch or depth")
        are_floats = all(x.dtype in FLOATS for x in (query, keys, weights))
        check(are_floats, "a dtype is not f16, bf16 or f32")
        check(weights.shape == query.shape[:3], "there is not a weight for each head")
        check(ends == TensorType.of(query.shape[:2], DType.i32), "the ends are not an i32 a query")
        fits = slots.dtype is DType.i32 and slots.shape[:-1] == query.shape[:1]
        check(fits, "the slots are not a row of i32 for each sequence")
        check(type(count) is int and count > 0, "the count is no positive constant")
        return [TensorType.of((*query.shape[:2], count), DType.i32)]


def candidates(ends: Term, keys: sizes.Size) -> Term:
    """Plan the `[batch, queries, keys]` mask of the keys that each query may pick."""
    column = build.reshape(ends, (*ends.shape, 1))
    return build.aten("lt.Tensor", build.arange(keys, DType.i32), column, gives=DType.bool)


@PickKeysOp.decomposition
def scores_and_topk(
    query: Term, keys: Term, weights: Term, ends: Term, slots: Term, count: int
) -> Term:
    (batch, queries, heads, depth), length = query.shape, keys.shape[1]
    query, keys, weights = (build.cast(x, DType.f32) for x in (query, keys, weights))
    rows = build.reshape(query, (batch, queries * heads, depth))
    by_head = build.aten("relu", build.aten("bmm", rows, build.transpose(keys)))
    scores = build.aten(
        "bmm",
        build.reshape(weights, (batch * queries, 1, heads)),
        build.reshape(by_head, (batch * queries, heads, length)),
    )
    scores = build.reshape(scores, (batch, queries, length))
    scores = build.where(candidates(ends, length), scores, -math.inf, DType.f32)
    found = sizes.apply("min", count, length)
    kinds = [TensorType.of((batch, queries, found), dtype) for dtype in (DType.f32, DType.i64)]
    best, ranks = Call(
        overload_class("torch.aten.topk"), {"self": scores, "k": found}, kinds
    ).results
    picks = build.where(build.compare("eq", best, -math.inf), -1, ranks, DType.i64)
    if found != count:
        picks = build.cat([picks, build.full((batch, queries, count - found), -1, DType.i64)], 2)
    return picked_rows(slots, picks)


@samples
def _a_short_prompt(dtype: DType) -> list[Call]:
    query, keys = tensor(dtype, 2, 8, 16, 128), tensor(dtype, 2, 128, 128)
    ends, slots = tensor(DType.i32, 2, 8), tensor(DType.i32, 2, 129)
    return [PickKeysOp.plan(query, keys, tensor(dtype, 2, 8, 16), ends, slots, count=4)]
