"""Valid and invalid calls of the attention operators."""

from dataclasses import replace

import torch
from torch import bfloat16, float16, float32, float64

from contract_cases.common import ON_310P, Operator, values

UNLIMITED = 2147483647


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
        sinks = rest.get("sink", torch.full((heads,), -torch.inf)).double().exp()
        totals = torch.empty(batches, heads, query.shape[input_layout.index("S")], 1, dtype=float64)
        for batch in range(batches):
            for index in range(heads):
                k, v = (head(x, batch, index // group).double() for x in (key, value))
                weights = (scale * head(query, batch, index).double() @ k.t()).exp()
                if sparse_mode == 2:
                    weights = weights.tril()
                elif atten_mask is not None:
                    weights *= atten_mask.expand(batches, heads, -1, -1)[batch, index] == 0
                totals[batch, index] = total = weights.sum(1, keepdim=True)
                head(result, batch, index).copy_(weights / (total + sinks[index]) @ v)
        return [result, totals.log()] if rest.get("softmax_lse_flag") else [result]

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
    "causal from the bottom right": ("sparse_mode=3", mask(3, 5) | {"sparse_mode": 3}),
    "causal without a mask": ("nothing is causal", {"sparse_mode": 2}),
    "causal with a small mask": ("2048 x 2048", CAUSAL | mask(3, 5)),
    "causal, inverted": ("2048 x 2048", CAUSAL | {"atten_mask": ~CAUSAL["atten_mask"]}),
    "a window beside a mask": ("next_to", mask(3, 5) | {"next": 0}),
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
        "950": {"series": "950"},
        "fp32": {"dtype": float32},
        "SBH": {"layout": "SBH", "kv": 2},
        "a mask for each head": mask(2, 4, 3, 5),
        "sinks": mask(2, 4, 3, 5) | {"sink": values(4, dtype=float32), "kv": 2},
        "sinks in BSND": CAUSAL | {"sink": values(4, dtype=float32), "layout": "BSND"},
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
        "half sinks": ("sink must be float32", {"sink": values(4)}),
        "padding_mask": ("unsupported", {"padding_mask": values(3, 5)}),
        "one bias for all heads": ("pse is [2, 1, 3, 5]", {"pse": values(2, 1, 3, 5)}),
        "an infinite bias": ("-inf in pse", {"pse": values(2, 4, 3, 5).fill_(-torch.inf)}),
        "a band off the diagonal": ("off the diagonal", CAUSAL | {"sparse_mode": 4, "next": -1}),
    },
)
INFERENCE_NAMES = {"heads": "num_heads", "kv_heads": "num_key_value_heads", "next": "next_tokens"}
INFER_ATTENTION = Operator(
    *attention(INFERENCE_NAMES),
    valid=VALID_ATTENTION
    | {
        "decoding": mask(2, 1, 1, 5) | {"sq": 1},
        "log-sum-exp": mask(2, 1, 3, 5) | {"softmax_lse_flag": True, "layout": "BSND", "kv": 2},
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
    fp32=(1,),
)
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
        "310P, grouped heads": ("only num_key_value_heads=0", ON_310P | {"kv": 2}),
        "310P, causal": ("only sparse_mode=0", ON_310P | CAUSAL),
        "310P, lengths": ("'actual_seq_lengths'", ON_310P | {"actual_seq_lengths": [3, 3]}),
    },
)
FUSION_ATTENTION_V3 = replace(
    FUSION_ATTENTION,
    valid=VALID_ATTENTION,
    invalid={"950": ("does not have it", {"series": "950"})},
)
