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
FP8 = torch.float8_e4m3fn
FP8_BY_TOKEN = EACH | {"series": "950", "x1": values(3, 8).to(FP8), "x2": values(5, 8).to(FP8).t()}
FP8_BLOCKS = FP8_BY_TOKEN | {
    "group_sizes": [1, 128, 128],
    "scale": torch.ones(1, 1),
    "pertoken_scale": torch.ones(3, 1),
}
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
        "FP8 on A2": ("does not have it", FP8_BY_TOKEN | {"series": "A2"}),
        "FP8 by rows": ("a transposed x2", FP8_BY_TOKEN | {"x2": values(8, 5).to(FP8)}),
        "blocks with a bias": ("take no bias", FP8_BLOCKS | {"bias": values(5, dtype=float32)}),
        "MX without its dtypes": ("must be named", FP8_BY_TOKEN | {"group_sizes": [1, 1, 32]}),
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
    lambda **overrides: {"weight": torch.tensor([[1, 2, 3, 4, 5, -8, -1, 7]]).int()} | overrides,
    lambda weight: [torch.tensor([[0x7F854321]]).int()],
    valid={"plain": {}},
    invalid={
        "int8": ("int32 matrix", {"weight": integers(2, 8)}),
        "a short row": ("multiple of 8", {"weight": integers(2, 12, dtype=int32)}),
    },
)


def rounding(name, width, codes, scales):
    """The 950's operators, on rows whose largest element makes the scale a power of two."""
    row = torch.tensor([448, -1.0625, 0.3, 0] * (width // 4), dtype=float16)
    return Operator(
        lambda **overrides: {name: torch.stack([row, row / 4]), "dst_type": FP8} | overrides,
        lambda **_: [torch.tensor(codes * (width // 4)).expand(2, -1).to(FP8), scales],
        valid={"plain": {"series": "950"}},
        invalid={
            "A2": ("does not have it", {}),
            "fp32": ("half precision", {"series": "950", name: values(2, width, dtype=float32)}),
            "int8": ("dst_type is not simulated", {"series": "950", "dst_type": int8}),
        },
        fp32=(1,),
    )


ROUNDED = [448, -1.0, 0.3125, 0]
DYNAMIC_QUANT = rounding("input", 8, ROUNDED, torch.tensor([1, 0.25]).double())
BLOCK_QUANT = rounding("x", 132, ROUNDED, torch.tensor([[1, 1], [0.25, 0.25]]).double())
MX_QUANT = rounding("input", 64, ROUNDED, torch.tensor([[[127] * 2], [[125] * 2]]).byte())
