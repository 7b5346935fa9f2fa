"""Valid and invalid calls of the normalization operators."""

import torch
from torch import bfloat16, float16, float32, float64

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


def norm(operands, parameters):
    def arguments(shape=(2, 4, 16), axes=1, dtype=float16, **overrides):
        given = {name: values(*shape, dtype=dtype) for name in operands}
        given |= {name: values(*shape[-axes:], dtype=dtype) for name in parameters}
        return given | overrides

    return arguments


def average(x, like):
    axes = [*range(x.dim() - like.dim(), x.dim())]
    return x.sum(axes, keepdim=True) / like.numel()


def rms_reference(input, gamma, epsilon=1e-6):
    x = input.double()
    root = (average(x * x, gamma) + epsilon).sqrt()
    return [x / root * gamma.double(), 1 / root]


def add_rms_reference(x1, x2, gamma, epsilon=1e-6):
    total = (x1.double() + x2.double()).to(x1.dtype).double()
    return [*rms_reference(total, gamma, epsilon), total]


def add_layer_reference(x1, x2, gamma, beta, epsilon=1e-5, **_):
    total = (x1.double() + x2.double()).to(x1.dtype).double()
    mean = average(total, gamma)
    root = (average(total * total, gamma) - mean * mean + epsilon).sqrt()
    return [(total - mean) / root * gamma.double() + beta.double(), mean, 1 / root, total]


RMS_NORM = Operator(
    norm(["input"], ["gamma"]),
    rms_reference,
    valid=VALID_FLOATS
    | {
        "A3": ON_A3,
        "310P": ON_310P,
        "310P, 32 bytes of fp32": ON_310P | {"shape": (2, 8), "dtype": float32},
        "two axes": {"axes": 2},
        "fp32 gamma": {"gamma": values(16, dtype=float32)},
        "epsilon": {"epsilon": 0.5},
        "strided": {"input": STRIDED},
        "empty": {"shape": (0, 16)},
        "squares beyond fp16": {"input": values(2, 16) * 1000},
    },
    invalid=INVALID_FLOATS
    | NO_BF16
    | {
        "rank 1": ("rank 2 to 8", {"shape": (16,)}),
        "short gamma": ("trailing axes", {"gamma": values(1)}),
        "scalar gamma": ("trailing axes", {"gamma": values()}),
        "gamma of a higher rank": ("trailing axes", {"gamma": values(1, 2, 4, 16)}),
        "bf16 gamma": ("float32 or like the input", {"gamma": values(16, dtype=bfloat16)}),
        "310P, fp32 gamma": ("input's dtype", ON_310P | {"gamma": values(16, dtype=float32)}),
        "310P, narrow": ("32 bytes", ON_310P | {"shape": (2, 15)}),
    },
    fp32=(1,),
)
VALID_ADD_NORM = VALID_FLOATS | {
    "A3": ON_A3,
    "310P": ON_310P,
    "rank 1": {"shape": (16,)},
    "epsilon": {"epsilon": 0.5},
    "strided": {"x1": STRIDED, "x2": STRIDED},
}
INVALID_ADD_NORM = (INVALID_FLOATS | EMPTY | NO_BF16) | {
    "rank 0": ("rank 1 to 8", {"shape": ()}),
    "broadcast": ("one shape", {"x2": values(1, 4, 16)}),
    "mixed": ("x2 must have the dtype", {"x2": values(2, 4, 16, dtype=float32)}),
    "fp32 gamma": ("gamma must have the dtype", {"gamma": values(16, dtype=float32)}),
    "short gamma": ("gamma must have the shape", {"gamma": values(1)}),
}
ADD_RMS_NORM = Operator(
    norm(["x1", "x2"], ["gamma"]),
    add_rms_reference,
    valid=VALID_ADD_NORM | {"two axes": {"axes": 2}},
    invalid=INVALID_ADD_NORM,
    undefined={"310P": (1,)},
    fp32=(1,),
)
ADD_LAYER_NORM = Operator(
    norm(["x1", "x2"], ["gamma", "beta"]),
    add_layer_reference,
    valid={case: given | {"additional_output": True} for case, given in VALID_ADD_NORM.items()}
    | {"no sum by default": {}},
    invalid=INVALID_ADD_NORM
    | {
        "two axes": ("must be 1-D", {"axes": 2}),
        "fp32 beta": ("beta must have the dtype", {"beta": values(16, dtype=float32)}),
        "short beta": ("beta must have the shape", {"beta": values(1)}),
    },
    undefined={"no sum by default": (3,)},
    fp32=(1, 2),
)


def group_norm(shape=(2, 4, 3, 5), dtype=float16, affine=None, **overrides):
    given = {name: values(*shape[1:2], dtype=affine or dtype) for name in ("weight", "bias")}
    return {"input": values(*shape, dtype=dtype), **given, "group": 2} | overrides


def group_norm_reference(input, weight, bias, group, eps=1e-5):
    x, size = input.double(), input.shape[1] // group
    result = torch.empty_like(x)
    mean, rstd = torch.empty(2, len(x), group, dtype=float64)
    for n in range(len(x)):
        for channel in range(x.shape[1]):
            g = channel // size
            members = x[n, g * size : (g + 1) * size]
            mean[n, g] = members.mean()
            rstd[n, g] = (((members - mean[n, g]) ** 2).mean() + eps) ** -0.5
            y = (x[n, channel] - mean[n, g]) * rstd[n, g]
            y = y * (1 if weight is None else weight[channel].item())
            y = y + (0 if bias is None else bias[channel].item())
            result[n, channel] = y / (1 + (-y).exp())
    return [result, mean, rstd]


GROUP_NORM_SILU = Operator(
    group_norm,
    group_norm_reference,
    valid=VALID_FLOATS
    | {
        "310P": ON_310P,
        "rank 2": {"shape": (3, 8)},
        "eps": {"eps": 0.5},
        "no parameters": {"weight": None, "bias": None},
        "no bias": {"bias": None},
        "fp32 parameters": {"affine": float32},
        "strided": {"input": STRIDED},
    },
    invalid=(INVALID_FLOATS | EMPTY | NO_BF16 | NOT_ON_A3)
    | {
        "rank 1": ("rank 2 to 8", {"shape": (4,)}),
        "ragged groups": ("divisor", {"group": 3}),
        "no groups": ("divisor", {"group": 0}),
        "eps of 0": ("must be positive", {"eps": 0.0}),
        "short weight": ("must be [C]", {"weight": values(2)}),
        "2-D bias": ("must be [C]", {"bias": values(4, 1)}),
        "mixed": ("one dtype", {"bias": values(4, dtype=float32)}),
        "coarse parameters": ("like the input", {"dtype": float32, "affine": float16}),
    },
    undefined={"fp32 parameters": (1, 2)},
)
