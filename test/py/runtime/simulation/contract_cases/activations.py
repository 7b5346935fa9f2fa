"""Valid and invalid calls of the activations, plain and gated."""

import math

from torch import float16, float32

from contract_cases.common import (
    EMPTY,
    INVALID_FLOATS,
    NO_BF16,
    NOT_ON_A3,
    ON_310P,
    ON_A3,
    STRIDED,
    VALID_FLOATS,
    Operator,
    values,
)


def activation(shape=(2, 4, 16), dtype=float16, **overrides):
    return {"input": values(*shape, dtype=dtype) * 2} | overrides


def gelu(x, is_tanh):
    inner = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)
    return x / 2 * (1 + (inner.tanh() if is_tanh else (x / math.sqrt(2)).erf()))


def swiglu_reference(input, dim=-1):
    a, b = input.double().chunk(2, dim)
    return [a / (1 + (-a).exp()) * b]


def geglu_reference(input, dim=-1, approximate=1, activate_left=False):
    a, b = input.double().chunk(2, dim)
    activated = gelu(a if activate_left else b, approximate == 1)
    return [activated * (b if activate_left else a), activated]


FAST_GELU = Operator(
    activation,
    lambda input: [input.double() / (1 + (-1.702 * input.double()).exp())],
    valid=VALID_FLOATS | {"A3": ON_A3, "strided": {"input": STRIDED}, "empty": {"shape": (0, 4)}},
    invalid=INVALID_FLOATS | {"310P": ("another formula", ON_310P)},
)
# Only float32 is fine enough to tell the two GELUs apart.
GELU = Operator(
    activation,
    lambda input, approximate="none": [gelu(input.double(), approximate == "tanh")],
    valid=VALID_FLOATS
    | {
        "310P": ON_310P,
        "tanh": {"approximate": "tanh", "dtype": float32},
        "strided": {"input": STRIDED},
    },
    invalid=(INVALID_FLOATS | EMPTY | NO_BF16 | NOT_ON_A3)
    | {"approximate": ("'none' or 'tanh'", {"approximate": "sigmoid"})},
)
VALID_GATED = VALID_FLOATS | {"rank 1": {"shape": (6,)}, "a middle axis": {"dim": 1}}
INVALID_GATED = (INVALID_FLOATS | EMPTY) | {
    "rank 0": ("rank 1 to 8", {"shape": ()}),
    "odd": ("must be even", {"shape": (2, 7)}),
    "odd along dim": ("must be even", {"shape": (3, 8), "dim": 0}),
    "dim of 3": ("out of range", {"dim": 3}),
    "dim of -4": ("out of range", {"dim": -4}),
}
SWIGLU = Operator(
    activation,
    swiglu_reference,
    valid=VALID_GATED,
    invalid=INVALID_GATED
    | {"310P": ("does not have it", ON_310P), "strided": ("contiguous", {"input": STRIDED})},
)
GEGLU = Operator(
    activation,
    geglu_reference,
    valid=VALID_GATED
    | {
        "A3": ON_A3,
        "310P": ON_310P,
        "erf": {"approximate": 0, "dtype": float32},
        "left": {"activate_left": True},
        "strided": {"input": STRIDED},
    },
    invalid=INVALID_GATED | NO_BF16 | {"approximate": ("0 or 1", {"approximate": 2})},
)
