"""Valid and invalid calls of the backward operators. Autograd in fp64 is their reference."""

import torch
import torch.nn.functional as F
from torch import bfloat16, float16, float32

from ascir.runtime.simulation.operators import simulated_torch_npu
from contract_cases import activations, attention, normalization, rotary
from contract_cases.common import (
    EMPTY,
    INVALID_FLOATS,
    ON_310P,
    ON_A3,
    STRIDED,
    VALID_FLOATS,
    Operator,
    values,
)

VALID = VALID_FLOATS | {"A3": ON_A3}
NOT_ON_310P = {"310P": ("does not have it", ON_310P)}
INVALID = INVALID_FLOATS | EMPTY | NOT_ON_310P


def by_autograd(function, gradient, *inputs):
    leaves = [x.double().requires_grad_() for x in inputs]
    return list(torch.autograd.grad(function(*leaves), leaves, gradient.double()))


def rms_arguments(shape=(2, 4, 16), dtype=float16, **overrides):
    given = normalization.norm(["dy", "input"], ["gamma"])(shape, dtype=dtype)
    rstd = normalization.rms_reference(given["input"], given["gamma"])[1].float()
    return given | {"rstd": rstd} | overrides


RMS_NORM = Operator(
    rms_arguments,
    lambda dy, input, gamma, rstd: by_autograd(
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), dy, input, gamma
    ),
    valid=VALID | {"950": {"series": "950"}, "gamma in fp32": {"gamma": values(16).float()}},
    invalid=INVALID
    | {
        "rank 1": ("rank 2 to 8", {"shape": (16,)}),
        "dy": ("dy must have", {"dy": values(2, 4, 16, dtype=bfloat16)}),
        "gamma": ("float32 or like", {"gamma": values(16, dtype=bfloat16)}),
        "rstd": ("one float32 for each row", {"rstd": values(2, 4, 1)}),
    },
    fp32=(1,),
)


def layer_arguments(shape=(2, 4, 16), dtype=float16, **overrides):
    given = normalization.norm(["dy_opt", "x1", "x2", "dsum_opt"], ["gamma"])(shape, dtype=dtype)
    total = given["x1"].double() + given["x2"].double()
    mean = total.mean(-1, keepdim=True)
    rstd = ((total - mean).square().mean(-1, keepdim=True) + 1e-5).rsqrt()
    return given | {"mean": mean.float(), "rstd": rstd.float()} | overrides


def layer_reference(dy_opt, x1, x2, gamma, dsum_opt, **_):
    def normed(x1, x2, gamma, beta):
        return F.layer_norm(x1 + x2, gamma.shape, gamma, beta)

    of_x, _, *of_parameters = by_autograd(normed, dy_opt, x1, x2, gamma, gamma)
    return [of_x + dsum_opt, of_x + dsum_opt, *of_parameters]


ADD_LAYER_NORM = Operator(
    layer_arguments,
    layer_reference,
    valid=VALID,
    invalid=INVALID
    | {
        "no dsum": ("dsum_opt must have", {"dsum_opt": None}),
        "strided": ("takes no strides", {"dy_opt": STRIDED}),
        "gamma": ("dtype of x1", {"gamma": values(16, dtype=float32)}),
        "mean": ("one float32 for each row", {"mean": values(2, 4, dtype=float32)}),
    },
    fp32=(2, 3),
)


def swiglu_arguments(shape=(2, 4, 16), dtype=float16, **overrides):
    gradient = values(*shape[:-1], shape[-1] // 2, dtype=dtype)
    return {"grad_output": gradient, "input": values(*shape, dtype=dtype)} | overrides


SWIGLU = Operator(
    swiglu_arguments,
    lambda grad_output, input: by_autograd(
        lambda x: activations.swiglu_reference(x)[0], grad_output, input
    ),
    valid=VALID,
    invalid=INVALID
    | {
        "strided": ("contiguous", {"input": STRIDED}),
        "whole width": ("like half", {"grad_output": values(2, 4, 16)}),
    },
)


def rotary_arguments(**changes):
    given = rotary.rotary(**changes)
    return {"grad": values(*given["input"].shape, dtype=given["input"].dtype)} | given


def rotary_reference(grad, input, r1, r2):
    return by_autograd(lambda x: rotary.rotary_reference(x, r1, r2)[0], grad, input)


ROTARY_MUL = Operator(
    rotary_arguments,
    rotary_reference,
    valid=VALID | {"BS1D": {"table": (2, 3, 1)}, "B1SD": {"table": (2, 1, 5)}},
    invalid=NOT_ON_310P
    | {
        "short samples": ("B must be below S", {"shape": (5, 3, 5), "table": (5, 1, 5)}),
        "neighbours": ("only rotary_mode 'half'", rotary.INTERLEAVE),
        "grad": ("the input's shape", {"grad": values(2, 3, 5, 4)}),
        "large tables": ("within [-1, 1]", {"r1": torch.full((1, 1, 5, 8), 2.0)}),
    },
)

_OF_THE_GRADIENT = ("dy", "attention_in", "softmax_max", "softmax_sum", "keep_prob")


def attention_arguments(**changes):
    own = {name: changes.pop(name) for name in _OF_THE_GRADIENT if name in changes}
    given = attention.FUSION_ATTENTION.arguments(**changes)
    attended, maxima, sums, *_ = simulated_torch_npu("A2").npu_fusion_attention(**given)
    given |= {"scale_value": given.pop("scale"), "dy": torch.randn_like(attended)}
    return given | {"attention_in": attended, "softmax_max": maxima, "softmax_sum": sums} | own


def attention_reference(query, key, value, dy, input_layout, atten_mask=None, **given):
    def attended(*operands):
        order = (0, 2, 1, 3) if input_layout == "BSND" else (0, 1, 2, 3)
        causal = given.get("sparse_mode") == 2
        kept = None if causal or atten_mask is None else ~atten_mask
        by_head = (x.permute(order) for x in operands)
        options = {"is_causal": causal, "scale": given["scale_value"], "enable_gqa": True}
        return F.scaled_dot_product_attention(*by_head, kept, **options).permute(order)

    return by_autograd(attended, dy, query, key, value)


FUSION_ATTENTION = Operator(
    attention_arguments,
    attention_reference,
    valid=VALID
    | {
        "BSND": {"layout": "BSND"},
        "grouped": {"kv": 2},
        "masked": attention.mask(2, 1, 3, 5),
        "causal": attention.CAUSAL,
    },
    invalid=NOT_ON_310P
    | {
        "no statistics": ("[B, N, Sq, 8]", {"softmax_max": None}),
        "no result": ("attention_in must have", {"attention_in": None}),
        "dy": ("dy must have", {"dy": values(2, 3, 4, 16)}),
        "dropout": ("'keep_prob'", {"keep_prob": 0.9}),
        "a query with no key": (
            "not documented",
            attention.mask(3, 5, idle_row=1) | {"inner_precise": 2},
        ),
    },
)
