"""Valid and invalid calls of the matrix products."""

import torch
from torch import bfloat16, float16, float32, float64

from contract_cases.common import Operator, values


def matmuls(shapes=((3, 8, 5), (6, 4, 7)), dtype=float16, bias_dtype=None, **overrides):
    return {
        "x": [values(m, k, dtype=dtype) for m, k, _ in shapes],
        "weight": [values(k, n, dtype=dtype) / 8 for _, k, n in shapes],
        "bias": bias_dtype and [values(n, dtype=bias_dtype) for *_, n in shapes],
        "group_type": -1,
    } | overrides


def matmul_reference(x, weight, bias, **_):
    return [
        (a.double()[:, :, None] * w.double()).sum(1) + (bias[i].double() if bias else 0)
        for i, (a, w) in enumerate(zip(x, weight, strict=True))
    ]


def by_expert(*counts):
    operands = {
        "x": [values(6, 8)],
        "weight": [values(3, 8, 5)],
        "group_list": torch.tensor(counts),
    }
    return operands | {"group_type": 0, "group_list_type": 1, "split_item": 2}


W8A8 = by_expert(2, 0, 4) | {
    "x": [torch.ones(6, 8, dtype=torch.int8)],
    "weight": [torch.ones(3, 8, 8, dtype=torch.int8)],
    "scale": [torch.ones(3, 8)],
    "per_token_scale": [torch.ones(6)],
    "output_dtype": float16,
}
INT4 = {"weight": [torch.ones(3, 8, 1, dtype=torch.int32)]}
W4A8 = W8A8 | INT4 | {"scale": [torch.ones(3, 1, 8).long()]}
GROUPS = {name: [values(3, 2, 5)] for name in ("antiquant_scale", "antiquant_offset")}
GROUPED_MATMUL = Operator(
    matmuls,
    matmul_reference,
    valid={
        "plain": {},
        "A3": {"series": "A3"},
        "fp16 bias": {"bias_dtype": float16},
        "fp32 bias beside bf16": {"dtype": bfloat16, "bias_dtype": float32},
        "all transposed": {"weight": [values(5, 8).t(), values(7, 4).t()]},
        "128 groups": {"shapes": [(2, 2, 2)] * 128},
        "N of 65535": {"shapes": [(2, 2, 65535)]},
        "a long transposed N": {"shapes": [(2, 2, 2)], "weight": [values(65536, 2).t()]},
    },
    invalid={
        "no group_type": ("group_type must be given", {"group_type": None}),
        "split along M": ("one x, one weight", {"group_type": 0}),
        "split along K": ("only group_type=-1 and 0", {"group_type": 2}),
        "too few rows": ("within the rows", by_expert(2, 0, 5)),
        "one bias for all": ("[3, 5]", by_expert(2, 0, 4) | {"bias": [values(5)]}),
        "an fp32 scale for bf16": ("one torch.bfloat16", W8A8 | {"output_dtype": bfloat16}),
        "scaled sums": ("'scale' is not simulated", W8A8 | {"output_dtype": torch.int32}),
        "int4 with a float scale": ("one torch.int64", W8A8 | INT4),
        "int4 without its sums": ("bias must be", W4A8),
        "groups of int8": (
            "antiquant_scale must be",
            by_expert(2, 0, 4) | GROUPS | {"weight": [torch.ones(3, 8, 5, dtype=torch.int8)]},
        ),
        "totals that fall": ("within the rows", by_expert(2, 0, 4) | {"group_list_type": 0}),
        "pairs": ("pairs are not", by_expert(2, 0, 4) | {"group_list_type": 2}),
        "310P": ("has no group_type=-1", {"series": "310P"}),
        "activation": ("act_type must be 0", {"act_type": 1}),
        "group_list": ("'group_list'", {"group_list": torch.tensor([3, 9])}),
        "split_item": ("'split_item'", {"split_item": 2}),
        "129 groups": ("1 to 128 groups", {"shapes": [(2, 2, 2)] * 129}),
        "fewer weights": ("differ in length", {"weight": [values(8, 5)]}),
        "some biases": ("every group", {"bias": [values(5)]}),
        "fp32": ("not torch.float32", {"dtype": float32}),
        "fp64": ("not torch.float64", {"dtype": float64}),
        "mixed": ("dtypes differ", {"weight": [values(8, 5), values(4, 7, dtype=bfloat16)]}),
        "bf16 bias": ("must be torch.float32", {"dtype": bfloat16, "bias_dtype": bfloat16}),
        "fp32 bias beside fp16": ("must be torch.float16", {"bias_dtype": float32}),
        "2-D bias": ("must be [N]", {"bias": [values(1, 5), values(1, 7)]}),
        "short bias": ("must be [N]", {"bias": [values(5), values(1)]}),
        "3-D x": ("matrices", {"x": [values(2, 3, 8), values(2, 6, 4)]}),
        "3-D weight": ("matrices", {"weight": [values(1, 8, 5), values(1, 4, 7)]}),
        "K": ("K differs", {"x": [values(3, 8), values(6, 5)]}),
        "empty": ("empty", {"shapes": [(0, 8, 5)]}),
        "transposed x": ("transposed view", {"x": [values(8, 3).t(), values(6, 4)]}),
        "some transposed": ("all or none", {"weight": [values(5, 8).t(), values(4, 7)]}),
        "long K": ("below 65536", {"shapes": [(2, 65536, 2)]}),
        "long N": ("below 65536", {"shapes": [(2, 2, 65536)]}),
    },
)
