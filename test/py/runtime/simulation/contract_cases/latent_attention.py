"""Valid and invalid calls of sparse attention, its indexer, and the matmul for each head."""

import torch
from torch import bfloat16, float16, float32, int32

from contract_cases.common import ON_310P, ON_A3, VALID_FLOATS, Operator, values


def ints(*rows):
    return torch.tensor(rows, dtype=int32)


def by_head(dtype=float16, b=3, k=16, n=32, perm_x1=(1, 0, 2), **overrides):
    shape = (5, b, k) if perm_x1[0] else (b, 5, k)
    operands = {"input": values(*shape, dtype=dtype), "weight": values(b, k, n, dtype=dtype)}
    return operands | {"perm_x1": perm_x1, "perm_y": (1, 0, 2)} | overrides


def by_head_reference(input, weight, perm_x1, **_):
    return [torch.einsum("bmk,bkn->mbn", input.permute(perm_x1).double(), weight.double())]


TRANSPOSE_BATCHMATMUL = Operator(
    by_head,
    by_head_reference,
    valid=VALID_FLOATS
    | {
        "A3": ON_A3,
        "heads first": {"perm_x1": (0, 1, 2)},
        "strided": {"input": values(5, 3, 24)[..., :16]},
    },
    invalid={
        "310P": ("does not have it", ON_310P),
        "a bias": ("'bias'", {"bias": values(32)}),
        "rank 2": ("rank 3", {"weight": values(16, 32)}),
        "mixed": ("dtypes differ", {"weight": values(3, 16, 32, dtype=float32)}),
        "another order": ("perm_x1 must be", {"perm_x1": (2, 1, 0)}),
        "another result": ("perm_y must be", {"perm_y": (0, 1, 2)}),
        "other heads": ("does not fit", {"weight": values(4, 16, 32)}),
        "wide": ("B, K and N", {"n": 65536}),
        "long rows": ("K * B", {"b": 128, "k": 512}),
        "unaligned": ("multiples of 16", {"n": 24}),
    },
)


def sparse(dtype=float16, heads=2, depth=512, picks=((4, 0, -1), (1, 5, 2)), **overrides):
    key = values(2, 6, 1, depth, dtype=dtype)
    return {
        "query": values(2, 2, heads, depth, dtype=dtype),
        "key": key,
        "value": key,
        "sparse_indices": ints(picks, picks)[:, :, None],
        "scale_value": 0.05,
        "query_rope": values(2, 2, heads, 64, dtype=dtype),
        "key_rope": values(2, 6, 1, 64, dtype=dtype),
        "sparse_mode": 0,
        "attention_mode": 2,
    } | overrides


def sparse_reference(query, key, sparse_indices, scale_value, query_rope, key_rope, **given):
    result = torch.empty_like(query, dtype=torch.float64)
    for b, s in torch.cartesian_prod(torch.arange(2), torch.arange(2)).tolist():
        limit = given.get("actual_seq_lengths_kv", (6, 6))[b] - (1 - s) * (
            given["sparse_mode"] == 3
        )
        picks = [n for n in sparse_indices[b, s, 0].tolist() if 0 <= n < limit]
        latent, rope = (x[b, picks, 0].double() for x in (key, key_rope))
        scores = query[b, s].double() @ latent.T + query_rope[b, s].double() @ rope.T
        result[b, s] = (scores * scale_value).softmax(1) @ latent if picks else torch.nan
    return [result]


SPARSE_FLASH_ATTENTION = Operator(
    sparse,
    sparse_reference,
    valid={
        "plain": {},
        "bf16": {"dtype": bfloat16},
        "causal": {"sparse_mode": 3, "picks": ((4, 0, 5), (1, 5, 2))},
        "lengths": {"actual_seq_lengths_kv": ints(6, 4), "picks": ((0, 3, 4), (1, 2, 5))},
        "an idle query": {"picks": ((-1, -1, -1), (1, 5, 2))},
    },
    invalid={
        "310P": ("does not have it", ON_310P),
        "the default mode": ("attention_mode must be 2", {"attention_mode": 0}),
        "a band": ("0 or 3", {"sparse_mode": 4}),
        "fp32": ("does not take", {"dtype": float32}),
        "shallow": ("must be 512", {"depth": 256}),
        "three heads": ("power of two", {"heads": 3}),
        "values of their own": ("the same data", {"value": values(2, 6, 1, 512)}),
        "no rotary part": ("query_rope must", {"query_rope": None}),
        "a shallow rotary part": ("key_rope must", {"key_rope": values(2, 6, 1, 32)}),
        "int64": ("of int32", {"sparse_indices": torch.zeros(2, 2, 1, 3).long()}),
        "strided": ("contiguous", {"query_rope": values(2, 2, 2, 128)[..., ::2]}),
        "a gap": ("must be first", {"picks": ((4, -1, 0), (1, 5, 2))}),
        "too long": ("not 0 to the keys", {"actual_seq_lengths_kv": ints(6, 7)}),
    },
)


def indexer(dtype=float16, heads=3, depth=128, block=None, **overrides):
    paging = {"block_table": ints((2, 0), (0, 1)), "layout_key": "PA_BSND"} if block else {}
    return {
        # With positive products there are no ties.
        "query": values(2, 2, heads, depth, dtype=dtype).abs(),
        "key": values(*((3, block) if block else (2, 32)), 1, depth, dtype=dtype).abs(),
        "weights": values(2, 2, heads, dtype=dtype) - 0.1,
        "actual_seq_lengths_key": ints(20, 3),
        "sparse_count": 5,
        "sparse_mode": 0,
        **paging,
    } | overrides


def indexer_reference(query, key, weights, actual_seq_lengths_key, sparse_count, **given):
    keys = key[given["block_table"]].flatten(1, 2) if "block_table" in given else key
    picks = torch.full((2, 2, 1, sparse_count), -1, dtype=int32)
    for b, length in enumerate(actual_seq_lengths_key.tolist()):
        by_head = (query[b].double() @ keys[b, :length, 0].double().T).relu()
        best = (weights[b, :, None].double() @ by_head).topk(min(length, sparse_count)).indices
        picks[b, ..., : best.shape[2]] = best
    return [picks]


LIGHTNING_INDEXER = Operator(
    indexer,
    indexer_reference,
    valid={
        "plain": {},
        "bf16": {"dtype": bfloat16},
        "fp32 weights": {"weights": values(2, 2, 3, dtype=float32)},
        "paged": {"block": 16},
        "no key": {"actual_seq_lengths_key": ints(0, 32)},
        "more picks than keys": {"sparse_count": 3072},
    },
    invalid={
        "310P": ("does not have it", ON_310P),
        "fp32": ("does not take", {"dtype": float32}),
        "mixed": ("dtypes differ", {"weights": values(2, 2, 3, dtype=bfloat16)}),
        "shallow": ("one head of 128", {"depth": 64}),
        "65 heads": ("at most 64", {"heads": 65}),
        "fewer weights": ("a weight for each head", {"weights": values(2, 2, 2)}),
        "an odd count": ("sparse_count must be", {"sparse_count": 2049}),
        "strided": ("contiguous", {"weights": values(2, 2, 6)[..., ::2]}),
        "a table alone": ("goes with PA_BSND", {"block": 16, "layout_key": "BSND"}),
        "pages without lengths": ("needs actual", {"block": 16, "actual_seq_lengths_key": None}),
        "small blocks": ("a block must be", {"block": 12}),
        "a block past the end": ("block's number", {"block": 16, "block_table": ints((3,), (0,))}),
        "too long": ("not 0 to the keys", {"actual_seq_lengths_key": ints(33, 3)}),
    },
)
