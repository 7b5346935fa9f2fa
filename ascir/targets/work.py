"""The time that matmuls and attention spend on arithmetic. Other calls wait for memory."""

import math
from collections.abc import Mapping
from typing import Any

from ascir.analysis.contents import Band
from ascir.dialects.torch import vendor_operator
from ascir.ir import Size, Term, sizes
from ascir.targets.catalog import Target
from ascir.targets.timing import Speeds

_MATMUL_INPUTS = {
    **dict.fromkeys(
        ("aten.mm", "aten.bmm", "aten.matmul", "aten._int_mm", "aten._grouped_mm"), "self"
    ),
    "aten.addmm": "mat1",
    "aten.baddbmm": "batch1",
    "aten.linear": "input",
    **dict.fromkeys(("npu.packed_linear", "npu.int8_linear", "npu.library_linear"), "x"),
    **dict.fromkeys(("npu.int8_matmul", "npu.weight_only_matmul", "npu.scaled_matmul"), "x"),
    "npu.quantized_linear": "x",
}
GROUPING_LOSS = 1.12
"""The time of a group of three wide matmuls over that of separate calls, as the vendor measured."""
_SCORE_PASSES = 6
"""The passes of unfused attention over its scores, to write, scale, mask, normalise and read."""


def elements(term: Term) -> int:
    return sizes.typical(sizes.product(term.shape))


def linear_time(x: Term, columns: Size, speeds: Speeds) -> float:
    return speeds.matmul_time(2 * elements(x) * sizes.typical(columns), x.dtype)


def share_inside(band: Band, queries: Size, keys: Size) -> float:
    """Return the share of the scores that a kernel which knows the band has to compute."""
    rows, columns = max(sizes.typical(queries), 1), max(sizes.typical(keys), 1)

    def corner(side: int, limit: int) -> float:
        return (max(side, 0) ** 2 - max(side - limit, 0) ** 2) / 2

    left = 0 if band.before is None else corner(rows - sizes.typical(band.before) - 1, columns)
    right = 0 if band.after is None else corner(columns - sizes.typical(band.after) - 1, rows)
    return max(1 - (left + right) / (rows * columns), 0)


def attention_time(query: Term, queries: Size, keys: Size, band: Band, speeds: Speeds) -> float:
    both_matmuls = 2 * linear_time(query, keys, speeds) * share_inside(band, queries, keys)
    return both_matmuls / speeds.attention_share


def _sdpa_time(arguments: Mapping[str, Any], speeds: Speeds, unfuses_bias: bool) -> float:
    query, key, mask = (arguments[name] for name in ("query", "key", "attn_mask"))
    # Export writes out the mask of a model that would pass `is_causal`.
    is_causal = arguments["is_causal"] or (mask is not None and mask.contents.is_causal)
    band = Band(None, 0 if is_causal else None)
    time = attention_time(query, query.shape[-2], key.shape[-2], band, speeds)
    if unfuses_bias and mask is not None and mask.dtype.is_float:
        scores = sizes.typical(sizes.product((*query.shape[:-1], key.shape[-2])))
        time += speeds.memory_time(_SCORE_PASSES * scores * query.dtype.size)
    return time


def compute_time(key: str, arguments: Mapping[str, Any], result: Term, target: Target) -> float:
    speeds = target.speeds
    if key in _MATMUL_INPUTS:
        x = arguments[_MATMUL_INPUTS[key]]
        return speeds.matmul_time(2 * elements(result) * sizes.typical(x.shape[-1]), x.dtype)
    if key.startswith("aten.conv") and "weight" in arguments:
        is_transposed = "transpose" in key or arguments.get("transposed")
        taps = math.prod(map(sizes.typical, arguments["weight"].shape[1:]))
        result, wanted = arguments.get("grad_output", result), arguments.get("output_mask", [1])
        one = linear_time(arguments["input"] if is_transposed else result, taps, speeds)
        return one * sum(map(bool, wanted[:2]))  # A backward has a matmul for each gradient.
    if key == "aten.scaled_dot_product_attention":
        return _sdpa_time(arguments, speeds, target.has_vendor_library)
    vendor = vendor_operator(key.removeprefix("torch."))
    return vendor.compute_time(arguments, speeds) if vendor and vendor.compute_time else 0


def idle_bytes(x: Term, weight: Term) -> int:
    """Return the size of the weights that a grouped matmul skips, for experts without a row."""
    experts = max(sizes.typical(weight.shape[0]), 1) if (x.rank, weight.rank) == (2, 3) else 1
    idle = max(experts - max(sizes.typical(x.shape[0]), 1), 0)
    return elements(weight) // experts * idle * weight.dtype.size


def unread_bytes(key: str, arguments: Mapping[str, Any]) -> int:
    if key == "aten._grouped_mm":
        return idle_bytes(arguments["self"], arguments["mat2"])
    if key in ("npu.expert_matmul", "npu.int8_expert_matmul", "npu.quantized_linear"):
        return idle_bytes(arguments["x"], arguments["weight"])
    vendor = vendor_operator(key.removeprefix("torch."))
    return vendor.unread_bytes(arguments) if vendor and vendor.unread_bytes else 0
