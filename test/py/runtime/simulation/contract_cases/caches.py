"""Valid and invalid calls of the paged cache write."""

import torch
from torch import bfloat16, float16, float32, float64

from contract_cases.common import ON_310P, Operator, values


def write(dtype=float16, slots=(17, 0, 31), **overrides):
    return {
        **{name: values(3, 2, 8, dtype=dtype) for name in ("key", "value")},
        **{name: values(2, 16, 2, 8, dtype=dtype) for name in ("key_cache", "value_cache")},
        "slot_mapping": torch.tensor(slots),
        "cache_mode": "Norm",
    } | overrides


def written(key, value, key_cache, value_cache, slot_mapping, **_):
    caches = key_cache.double(), value_cache.double()
    for token, slot in enumerate(slot_mapping.tolist()):
        for cache, rows in zip(caches, (key, value), strict=True):
            cache[divmod(slot, 16)] = rows[token]
    return caches


SCATTER_PA_KV_CACHE = Operator(
    write,
    written,
    valid={"plain": {}, "bf16": {"dtype": bfloat16}},
    invalid={
        "310P": ("does not have it", ON_310P),
        "the default layout": ("the default is NZ", {"cache_mode": "PA_NZ"}),
        "fp64": ("does not take", {"dtype": float64}),
        "fp32": ("does not take", {"dtype": float32}),
        "mixed": ("dtypes differ", {"value": values(3, 2, 8, dtype=bfloat16)}),
        "strided rows": ("contiguous", {"key": values(3, 2, 16)[..., ::2]}),
        "fewer slots": ("do not fit", {"slots": (1, 2)}),
        "a slot past the end": ("does not check a slot", {"slots": (1, 2, 32)}),
        "a negative slot": ("does not check a slot", {"slots": (1, 2, -1)}),
    },
    writes=("key_cache", "value_cache"),
)
