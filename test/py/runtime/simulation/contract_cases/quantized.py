"""Valid and invalid calls of the products with integer weights."""

import torch
from torch import bfloat16, float16, float32, int8, int32

from contract_cases.common import ON_310P, Operator, values


def integers(*shape, dtype=int8):
    return torch.randint(-8, 8, shape, dtype=dtype)


def int8_product(**overrides):
    scale = values(5, dtype=float32) / 64
    return {
        "x1": integers(3, 8),
        "x2": integers(8, 5),
        "scale": scale,
        "output_dtype": bfloat16,
    } | overrides


def scaled(x1, x2, scale, output_dtype, pertoken_scale=None, bias=None):
    is_early = bias is not None and bias.dtype is int32
    sums = (x1.int()[:, :, None] * x2).sum(1, dtype=int32) + (bias if is_early else 0)
    if output_dtype is int32:
        return [sums]
    result = sums.double() * scale * (1 if pertoken_scale is None else pertoken_scale[:, None])
    return [result if bias is None or is_early else result + bias]


EACH = {"pertoken_scale": values(3, dtype=float32)}
WIDE = {"scale": torch.ones(1), "output_dtype": int32}
QUANT_MATMUL = Operator(
    int8_product,
    scaled,
    valid={
        "plain": {},
        "by token, fp16": EACH | {"output_dtype": float16, "bias": values(5, dtype=float32)},
        "int32 bias": {"bias": integers(5, dtype=int32)},
        "sums": {"output_dtype": int32, "x2": integers(5, 8).t()},
        "many columns, transposed": WIDE | {"x2": integers(65536, 8).t()},
    },
    invalid={
        "many columns": ("as it is stored", WIDE | {"x2": integers(8, 65536)}),
        "310P": ("does not have it", ON_310P),
        "the default output": ("int8 output", {"output_dtype": None}),
        "floats": ("must be int8", {"x1": values(3, 8)}),
        "empty": ("must not be empty", {"x1": integers(0, 8)}),
        "sums by token": ("takes no pertoken_scale", EACH | {"output_dtype": int32}),
        "a column of scales": ("float32 [M]", {"pertoken_scale": values(3, 1, dtype=float32)}),
        "fp16 with a float bias": ("the bias cannot", {"output_dtype": float16, "bias": values(5)}),
    },
)


def weight_only(dtype=float16, **overrides):
    scale = values(5, dtype=dtype) / 16
    return {
        "x": values(3, 64, dtype=dtype),
        "weight": integers(64, 5),
        "antiquant_scale": scale,
    } | overrides


def widened(x, weight, antiquant_scale, antiquant_offset=None, **_):
    def spread(factor):
        return factor.repeat_interleave(32, 0) if factor.dim() == 2 else factor

    shift = 0 if antiquant_offset is None else spread(antiquant_offset)
    return [x.double() @ ((weight.double() + shift) * spread(antiquant_scale))]


GROUPS = {"antiquant_scale": values(2, 5) / 16, "antiquant_group_size": 32}
WEIGHT_QUANT = Operator(
    weight_only,
    widened,
    valid={
        "plain": {},
        "bf16": {"dtype": bfloat16},
        "groups": GROUPS | {"antiquant_offset": values(2, 5)},
    },
    invalid={
        "fp32": ("cannot be torch.float32", {"dtype": float32}),
        "many columns": ("below 65536", {"x": values(3, 2), "weight": integers(2, 65536)}),
        "rank 3": ("only matrices", {"x": values(1, 3, 64)}),
        "groups of 16": ("a multiple of 32", GROUPS | {"antiquant_group_size": 16}),
        "groups on 310P": ("neither groups", GROUPS | ON_310P),
        "wide scales": ("x's dtype", {"antiquant_scale": values(5, dtype=float32)}),
        "bf16 bias": (
            "must be torch.float32",
            {"dtype": bfloat16, "bias": values(5, dtype=bfloat16)},
        ),
        "mixed layouts": ("laid out as the weight", GROUPS | {"weight": integers(5, 64).t()}),
    },
)
INT4PACK = Operator(
    lambda **overrides: {"weight": torch.full((2, 16), -1, dtype=int32)} | overrides,
    lambda weight: [weight[:, :2]],  # Any order gives this.
    valid={"plain": {}},
    invalid={
        "int8": ("int32 matrix", {"weight": integers(2, 8)}),
        "a short row": ("multiple of 8", {"weight": integers(2, 12, dtype=int32)}),
    },
)
