"""Valid and invalid calls of rotary embedding."""

import torch
from torch import float16, float32, float64

from contract_cases.common import (
    INVALID_FLOATS,
    NO_BF16,
    ON_310P,
    ON_A3,
    VALID_FLOATS,
    Operator,
    values,
)


def rotary(shape=(2, 3, 5), table=(1, 1, 5), d=8, dtype=float16, table_dtype=None, **overrides):
    angles, table_dtype = torch.randn(*table, d), table_dtype or dtype
    tables = {"r1": angles.cos().to(table_dtype), "r2": angles.sin().to(table_dtype)}
    return {"input": values(*shape, d, dtype=dtype), **tables} | overrides


def rotary_reference(input, r1, r2, rotary_mode="half"):
    x, cos, sin = (t.to(input.dtype).double() for t in (input, r1, r2))
    result, half = torch.empty_like(x), x.shape[-1] // 2
    for pair in range(half):
        i, j = (pair, pair + half) if rotary_mode == "half" else (2 * pair, 2 * pair + 1)
        result[..., i] = x[..., i] * cos[..., i] - x[..., j] * sin[..., i]
        result[..., j] = x[..., j] * cos[..., j] + x[..., i] * sin[..., j]
    return [result]


INTERLEAVE = {"rotary_mode": "interleave"}
ROTARY_310P = ON_310P | {"d": 128}
ROTARY_MUL = Operator(
    rotary,
    rotary_reference,
    valid=VALID_FLOATS
    | {
        "A3": ON_A3,
        "B1SD": {"table": (2, 1, 5)},
        "1S1D": {"table": (1, 3, 1)},
        "BS1D or SB1D": {"table": (2, 3, 1)},
        "S11D": {"table": (2, 1, 1)},
        "full tables": {"table": (2, 3, 5)},
        "fp32 tables": {"table_dtype": float32},
        "a long sequence": {"shape": (2, 1000, 3), "table": (1, 1000, 1)},
        "999 heads": {"shape": (2, 999, 5)},
        "the greatest depth": {"d": 894},
        "strided": {"input": values(2, 5, 3, 8).transpose(1, 2)},
        "a NaN table": {"r2": torch.full((1, 1, 5, 8), torch.nan, dtype=float16)},
        "interleaved": INTERLEAVE,
        "interleaved 1S1D": INTERLEAVE | {"table": (1, 3, 1)},
        "interleaved S11D": INTERLEAVE | {"table": (2, 1, 1)},
        "310P": ROTARY_310P | {"shape": (32, 32, 5)},
        "310P, 1000 heads": ROTARY_310P | {"shape": (1, 1000, 5)},
    },
    invalid={case: INVALID_FLOATS[case] for case in ("an unlisted series", "fp64")}
    | NO_BF16
    | {
        "mode": ("'quarter'", {"rotary_mode": "quarter"}),
        "rotate": ("'rotate'", {"rotate": values(8, 8)}),
        "empty": ("must not be empty", {"shape": (0, 3, 5)}),
        "3-D": ("4-D", {"shape": (5, 3), "table": (5, 1)}),
        "2-D tables": ("4-D", {"table": (5,)}),
        "fp64 tables": ("a table must be", {"table_dtype": float64}),
        "unlike tables": ("one shape", {"r2": torch.zeros(2, 1, 5, 8, dtype=float16)}),
        "half-width tables": ("full depth", {"input": values(2, 3, 5, 16)}),
        "odd": ("even and below 896", {"d": 7}),
        "deep": ("even and below 896", {"d": 896}),
        "broadcast over B alone": ("must broadcast", {"table": (1, 3, 5)}),
        "broadcast over S": ("must broadcast", {"table": (1, 1, 1)}),
        "another length": ("must broadcast", {"table": (1, 1, 4)}),
        "1000 heads": ("below 1000", {"shape": (2, 1000, 5)}),
        "large batch": ("below 1000", {"shape": (1000, 3, 5)}),
        "scaled cosines": ("[-1, 1]", {"r1": torch.full((1, 1, 5, 8), 1.01)}),
        "scaled sines": ("[-1, 1]", {"r2": torch.full((1, 1, 5, 8), -1.01)}),
        "interleaved B1SD": ("both B and N", INTERLEAVE | {"table": (2, 1, 5)}),
        "interleaved, many rows": ("B times N", INTERLEAVE | {"shape": (10, 100, 5)}),
        "310P, interleaved": ("only rotary_mode", ROTARY_310P | INTERLEAVE),
        "310P, shallow": ("must be 128", ON_310P),
        "310P, 1001 heads": ("at most 1000", ROTARY_310P | {"shape": (1, 1001, 5)}),
        "310P, a wide broadcast": ("1024", ROTARY_310P | {"shape": (25, 41, 5)}),
    },
    undefined={"a NaN table": (0,)},
)
