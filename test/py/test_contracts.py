"""The simulator refuses what the vendor's manuals forbid, and computes what they describe.

To add an operator, give it an entry in `OPERATORS`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest
import torch
from harness import TOLERANCE
from torch import bfloat16, float16, float32, float64
from torch.utils._pytree import tree_leaves, tree_map_only

from ascir import schemas
from ascir.runtime import vendor_fallback
from ascir.runtime.simulation.contracts import ContractError
from ascir.runtime.simulation.operators import simulated_torch_npu

UNLIMITED = 2147483647


@dataclass(frozen=True)
class Operator:
    arguments: Callable[..., dict]
    """A valid call. A case is this function's keywords, and may name a `series`."""
    reference: Callable[..., list]
    """The leading results in float64, from the call's arguments."""
    valid: dict[str, dict]
    invalid: dict[str, tuple[str, dict]]
    """With a part of the message, so that no case passes by breaking another rule."""
    undefined: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The results that a valid case must fill with NaN."""
    fp32: tuple[int, ...] = ()
    """The results that are float32 whatever the operands are."""


def values(*shape, dtype=float16):
    # A case at a size limit is refused before anything reads it.
    is_huge = torch.Size(shape).numel() > 1 << 21
    return torch.empty(shape, dtype=dtype) if is_huge else torch.randn(shape).to(dtype)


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


def attention(names):
    """`names` gives the operator's own spelling of the arguments that every attention has."""

    def arguments(b=2, n=4, kv=None, sq=3, skv=5, d=16, dtype=float16, layout="BNSD", **overrides):
        def operand(heads, length):
            sizes = {"B": b, "N": heads, "S": length, "D": d, "H": heads * d}
            return values(*map(sizes.get, layout), dtype=dtype)

        given = {"query": operand(n, sq), "key": operand(kv or n, skv)}
        given |= {"value": operand(kv or n, skv), "input_layout": layout, "heads": n}
        given |= {"kv_heads": kv or 0, "scale": 0.3, "next": UNLIMITED} | overrides
        given = {names.get(name, name): value for name, value in given.items()}
        return {name: value for name, value in given.items() if name and value is not None}

    def reference(query, key, value, input_layout, atten_mask=None, sparse_mode=0, **rest):
        heads, scale = rest[names["heads"]], rest.get(names.get("scale", "scale"), 1.0)
        depth = query.shape[-1] // (heads if input_layout == "SBH" else 1)

        def head(x, batch, index):
            if input_layout == "SBH":
                return x[:, batch, index * depth : (index + 1) * depth]
            return x[batch, index] if input_layout == "BNSD" else x[batch, :, index]

        result, batches = (
            torch.empty(query.shape, dtype=float64),
            query.shape[input_layout.index("B")],
        )
        group = query.shape[input_layout.find("N")] // key.shape[input_layout.find("N")]
        for batch in range(batches):
            for index in range(heads):
                k, v = (head(x, batch, index // group).double() for x in (key, value))
                weights = (scale * head(query, batch, index).double() @ k.t()).exp()
                if sparse_mode == 2:
                    weights = weights.tril()
                elif atten_mask is not None:
                    weights *= atten_mask.expand(batches, heads, -1, -1)[batch, index] == 0
                head(result, batch, index).copy_(weights / weights.sum(1, keepdim=True) @ v)
        return [result]

    return arguments, reference


def mask(*shape, dtype=torch.bool, idle_row=None):
    dropped = torch.rand(shape) < 0.5
    dropped[..., 0] = False
    if idle_row is not None:
        dropped[..., idle_row, :] = True
    return {"atten_mask": dropped.to(dtype)}


CAUSAL = {"atten_mask": torch.ones(2048, 2048, dtype=torch.bool).triu(1), "sparse_mode": 2}
VALID_ATTENTION = {
    "plain": {},
    "A3": {"series": "A3"},
    "bf16": {"dtype": bfloat16},
    "the scale defaults to 1": {"scale": None},
    "BSND": {"layout": "BSND"},
    "grouped": {"kv": 2},
    "true drops": mask(3, 5),
    "a mask for each batch": mask(2, 1, 3, 5, dtype=torch.uint8),
    "causal from the top left": CAUSAL,
}
INVALID_ATTENTION = {
    "layout": ("'XXXX'", {"input_layout": "XXXX"}),
    "rank": ("needs rank 4", {"query": values(2, 3, 64)}),
    "fp64": ("torch.float64", {"dtype": float64}),
    "mixed": ("dtypes differ", {"value": values(2, 4, 5, 16, dtype=bfloat16)}),
    "empty": ("no size may be 0", {"sq": 0}),
    "batches": ("batch sizes differ", {"query": values(1, 4, 3, 16)}),
    "query depth": ("differ in depth", {"query": values(2, 4, 3, 32)}),
    "value depth": ("one shape", {"value": values(2, 4, 5, 32)}),
    "head count": ("number of query heads", {"heads": 2}),
    "no heads": ("must be positive", {"heads": 0}),
    "257 heads": ("at most 256 heads", {"n": 257}),
    "ragged groups": ("no multiple", {"kv": 3}),
    "float mask": ("must be bool", mask(3, 5, dtype=float16)),
    "misshapen mask": ("the mask is [5, 3]", mask(5, 3)),
    "key padding mask": ("the mask is [2, 1, 1, 5]", mask(2, 1, 1, 5)),
    "causal without a mask": ("nothing is causal", {"sparse_mode": 2}),
    "causal with a small mask": ("2048 x 2048", CAUSAL | mask(3, 5)),
    "causal, inverted": ("2048 x 2048", CAUSAL | {"atten_mask": ~CAUSAL["atten_mask"]}),
    "a window beside a mask": ("must be unlimited", mask(3, 5) | {"next": 0}),
    "an uncorrected idle row": ("fully masked row", mask(3, 5, idle_row=1)),
}
INVALID_INFERENCE = INVALID_ATTENTION | {
    "fp32": ("torch.float32", {"dtype": float32}),
    "strided": ("contiguous", {"query": values(2, 3, 4, 16).transpose(1, 2)}),
    "deep": ("depth must be", {"d": 528}),
    "unaligned": ("depth must be", {"d": 24}),
    "large batch": ("at most 65536", {"b": 65537, "n": 1}),
    "long": ("at most 20M", {"b": 1, "n": 1, "sq": 20_000_001}),
    "unstated groups": ("num_key_value_heads", {"kv": 2, "kv_heads": 0}),
    "large groups": ("at most 64 query heads", {"n": 65, "kv": 1}),
    "a mask for each head": ("the mask is [2, 4, 3, 5]", mask(2, 4, 3, 5)),
    "2-D mask for one query": ("the mask is [1, 5]", mask(1, 5) | {"sq": 1}),
    "pse_shift": ("'pse_shift'", {"pse_shift": values(2, 4, 3, 5)}),
}
FUSION_ATTENTION = Operator(
    *attention({"heads": "head_num", "kv_heads": None, "next": "next_tockens"}),
    valid=VALID_ATTENTION
    | {
        "fp32": {"dtype": float32},
        "SBH": {"layout": "SBH", "kv": 2},
        "a mask for each head": mask(2, 4, 3, 5),
        "an idle row is NaN": mask(3, 5, idle_row=1) | {"inner_precise": 2},
        "an idle row in SBH": mask(3, 5, idle_row=1) | {"inner_precise": 2, "layout": "SBH"},
    },
    invalid=INVALID_ATTENTION
    | {
        "310P": ("does not have it", {"series": "310P"}),
        "deep": ("at most 768", {"d": 769}),
        "large batch": ("at most 2M", {"b": 2_000_001, "n": 1, "d": 1}),
        "long": ("at most 1M", {"skv": 1_000_001, "d": 1}),
        "partial heads": ("whole heads", {"layout": "SBH", "heads": 3}),
        "no heads in SBH": ("must be positive", {"layout": "SBH", "heads": 0}),
        "inner_precise of 4": ("must be 0 to 3", {"inner_precise": 4}),
        "negative inner_precise": ("must be 0 to 3", {"inner_precise": -1}),
        "padding_mask": ("unsupported", {"padding_mask": values(3, 5)}),
        "pse": ("'pse'", {"pse": values(2, 1, 3, 5)}),
    },
)
INFERENCE_NAMES = {"heads": "num_heads", "kv_heads": "num_key_value_heads", "next": "next_tokens"}
INFER_ATTENTION = Operator(
    *attention(INFERENCE_NAMES),
    valid=VALID_ATTENTION
    | {
        "decoding": mask(2, 1, 1, 5) | {"sq": 1},
        "an idle row is NaN": mask(3, 5, idle_row=1) | {"inner_precise": 2},
        "an idle query is NaN": mask(1, 1, 5, idle_row=0) | {"sq": 1},
    },
    invalid=INVALID_INFERENCE
    | {
        "310P": ("does not have it", {"series": "310P"}),
        "inner_precise of 4": ("must be 0 to 3", {"inner_precise": 4}),
        "long decoding": ("262144", {"sq": 1, "skv": 262145}),
        "causal decoding": ("no effect for one query", CAUSAL | {"sq": 1}),
    },
)
ON_310P = {"series": "310P"}
PROMPT_ATTENTION = Operator(
    *attention(INFERENCE_NAMES | {"scale": "scale_value"}),
    valid=VALID_ATTENTION | {"310P": ON_310P | mask(3, 5)},
    invalid=INVALID_INFERENCE
    | {
        "the default window beside a mask": ("must be unlimited", mask(3, 5) | {"next": None}),
        "950": ("does not have it", {"series": "950"}),
        "wide": ("below 65535", {"layout": "BSND", "n": 128, "d": 512}),
        "310P, bf16": ("torch.bfloat16", ON_310P | {"dtype": bfloat16}),
        "310P, large batch": ("at most 128", ON_310P | {"b": 129}),
        "310P, long": ("at most 65535", ON_310P | {"skv": 65536}),
        "310P, causal": ("only sparse_mode=0", ON_310P | CAUSAL),
        "310P, lengths": ("'actual_seq_lengths'", ON_310P | {"actual_seq_lengths": [3, 3]}),
    },
)
ON_A3 = {"series": "A3"}
VALID_FLOATS = {"plain": {}, "bf16": {"dtype": bfloat16}, "fp32": {"dtype": float32}}
INVALID_FLOATS = {
    "an unlisted series": ("does not have it", {"series": "910"}),
    "fp64": ("cannot be torch.float64", {"dtype": float64}),
    "integers": ("cannot be torch.int32", {"dtype": torch.int32}),
    "rank 9": ("to 8", {"shape": (1,) * 7 + (4, 16)}),
}
EMPTY = {"empty": ("must not be empty", {"shape": (0, 4, 16)})}
NO_BF16 = {"310P, bf16": ("cannot be torch.bfloat16", ON_310P | {"dtype": bfloat16})}
NOT_ON_A3 = {"A3": ("does not have it", ON_A3)}
STRIDED = values(16, 4, 2).permute(2, 1, 0)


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
    invalid=(INVALID_GATED | NOT_ON_A3)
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
VECTOR_OPERATORS = {
    "npu_rms_norm": RMS_NORM,
    "npu_add_rms_norm": ADD_RMS_NORM,
    "npu_add_layer_norm": ADD_LAYER_NORM,
    "npu_group_norm_silu": GROUP_NORM_SILU,
    "npu_rotary_mul": ROTARY_MUL,
    "npu_fast_gelu": FAST_GELU,
    "npu_gelu": GELU,
    "npu_swiglu": SWIGLU,
    "npu_geglu": GEGLU,
}
OPERATORS = VECTOR_OPERATORS | {
    "npu_grouped_matmul": GROUPED_MATMUL,
    "npu_fusion_attention_v3": FUSION_ATTENTION,
    "npu_fused_infer_attention_score": INFER_ATTENTION,
    "npu_prompt_flash_attention": PROMPT_ATTENTION,
}


def cases(kind):
    return [(name, case) for name, entry in OPERATORS.items() for case in getattr(entry, kind)]


def prepare(name, series="A2", **changes):
    return getattr(simulated_torch_npu(series), name), OPERATORS[name].arguments(**changes)


def test_every_operator_has_an_entry():
    names = (*OPERATORS, "npu_mm_all_reduce_base")  # That needs a group: test_distributed.py.
    assert {f"npu::{name}" for name in names} == schemas.table("npu").keys()


@pytest.mark.parametrize(("name", "case"), cases("valid"))
def test_a_valid_call_computes_the_documented_math(name, case):
    operator, arguments = prepare(name, **OPERATORS[name].valid[case])
    expected, dtype = OPERATORS[name].reference(**arguments), tree_leaves(arguments)[0].dtype
    results = tree_leaves(operator(**arguments))[: len(expected)]
    assert results[0].is_contiguous()
    for index, (got, want) in enumerate(zip(results, expected, strict=True)):
        if index in OPERATORS[name].undefined.get(case, ()):
            assert got.shape == want.shape and got.isnan().all()
            continue
        assert got.dtype is (float32 if index in OPERATORS[name].fp32 else dtype)
        # The reference divides 0 by 0 in a row that keeps no key.
        assert bool(got.isnan().any()) == ("idle" in case)
        tolerance = TOLERANCE[got.dtype]
        torch.testing.assert_close(
            got.double(), want, rtol=tolerance, atol=tolerance, equal_nan=True
        )


@pytest.mark.parametrize(("name", "case"), cases("invalid"))
def test_an_invalid_call_is_refused(name, case):
    complaint, changes = OPERATORS[name].invalid[case]
    operator, arguments = prepare(name, **changes)
    with pytest.raises(ContractError, match=name) as refusal:
        operator(**arguments)
    assert complaint in str(refusal.value)


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("name", VECTOR_OPERATORS)
def test_the_fallback_takes_an_empty_batch(name, device):
    operator, arguments = prepare(name)
    expected = [((0, *x.shape[1:]), x.dtype, device) for x in tree_leaves(operator(**arguments))]
    for key in arguments.keys() & {"input", "x1", "x2"}:
        arguments[key] = arguments[key][:0]
    arguments = tree_map_only(torch.Tensor, lambda x: x.to(device), arguments)
    results = tree_leaves(getattr(vendor_fallback, name)(**arguments))
    assert [(x.shape, x.dtype, x.device.type) for x in results] == expected


@pytest.mark.parametrize("layout", ["BNSD", "BSND", "SBH"])
def test_attention_statistics_are_batch_heads_queries_8(layout):
    operator, arguments = prepare("npu_fusion_attention_v3", layout=layout)
    assert [x.shape for x in operator(**arguments)[1:3]] == [(2, 4, 3, 8)] * 2
