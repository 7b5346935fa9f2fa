"""Contracts of the grouped matmul."""

from typing import Any

import torch
from torch import Tensor

from ascir.runtime.simulation.contracts.invocation import FLOATS, HALVES, Invocation, contract


def _is_transposed(x: Tensor) -> bool:
    return not x.is_contiguous() and x.stride(0) == 1


def _by_expert(call: Invocation) -> Any:
    call.require_series("A2", "A3")
    require, counts = call.require, call["group_list"]
    quantising = ("antiquant_scale", "antiquant_offset")
    call.allow_only(
        "group_type", "group_list", "group_list_type", "split_item", "bias", *quantising
    )
    is_single = len(call["x"]) == len(call["weight"]) == 1 and call["split_item"] in (2, 3)
    require(is_single, "group_type=0 is simulated for one x, one weight and one result")
    (x,), (weight,) = call["x"], call["weight"]
    require((x.dim(), weight.dim()) == (2, 3), "x must be [M, K] and the weight [E, K, N]")
    is_dense = x.numel() and x.is_contiguous()
    require(x.dtype in FLOATS and is_dense, "x must be dense floats, not empty")
    require(x.shape[1] == weight.shape[1] and max(weight.shape) < 65536, "K or N does not fit")
    require(weight.is_contiguous() or weight.mT.is_contiguous(), "the weight must be dense")
    require(call["group_list_type"] == 1 and counts is not None, "only counts are simulated")
    call.typed("group_list", torch.int64, weight.shape[:1], "be int64 [E]")
    require(2 <= len(counts) <= 1024, "it takes 2 to 1024 counts")
    require(counts.min() >= 0 and counts.sum() == len(x), "the groups must cover all rows")
    is_int8 = weight.dtype is torch.int8 and x.dtype in HALVES
    wanted = [(x.dtype, weight.shape[::2])] if is_int8 else []
    for name in quantising:
        found = [(y.dtype, y.shape) for y in call[name] or ()]
        require(found == wanted, f"{name} is [E, N], for int8 weights")
    require(is_int8 or weight.dtype is x.dtype, "the dtypes differ")
    if biases := [(y.dtype, y.shape) for y in call["bias"] or ()]:
        wide = torch.float32 if x.dtype is torch.bfloat16 else x.dtype
        require(biases == [(wide, weight.shape[::2])], f"the bias must be {wide} [E, N]")
    return call.compute()


@contract(
    "(Tensor[] x, Tensor[] weight, *, Tensor[]? bias=None, Tensor[]? scale=None, "
    "Tensor[]? offset=None, Tensor[]? antiquant_scale=None, Tensor[]? antiquant_offset=None, "
    "Tensor[]? per_token_scale=None, Tensor? group_list=None, Tensor[]? activation_input=None, "
    "Tensor[]? activation_quant_scale=None, Tensor[]? activation_quant_offset=None, "
    "int? split_item=0, int? group_type=None, int? group_list_type=0, int? act_type=0, "
    "int[]? tuning_config=None, int? output_dtype=None, int? x_dtype=None, "
    "int? weight_dtype=None, int? scale_dtype=None, int? per_token_scale_dtype=None) -> Tensor[]",
    nz_weight="weight",
    first_newer="x_dtype",
)
def npu_grouped_matmul(call: Invocation) -> Any:
    require, inputs, weights, biases = call.require, call["x"], call["weight"], call["bias"]
    require(call["group_type"] is not None, "group_type must be given")
    require(call["act_type"] == 0, "act_type must be 0 without quantization")
    if call["group_type"] == 0:
        return _by_expert(call)
    call.allow_only("bias", "group_type")
    require(call["group_type"] == -1, "only group_type=-1 and 0 are simulated")
    require(call.series in ("A2", "A3", "950"), f"{call.series} has no group_type=-1")
    require(1 <= len(inputs) <= 128, "it takes 1 to 128 groups")
    require(len(weights) == len(inputs), "x and weight differ in length")
    require(not biases or len(biases) == len(inputs), "bias is not given for every group")
    dtype = inputs[0].dtype
    require(dtype in HALVES, f"several tensors must be float16 or bfloat16, not {dtype}")
    for x, weight in zip(inputs, weights, strict=True):
        require(x.dim() == weight.dim() == 2, "x and weight must be matrices")
        require(x.dtype is weight.dtype is dtype, "the dtypes differ")
        require(x.shape[1] == weight.shape[0], "K differs between x and weight")
        require(x.numel() and weight.numel(), "empty tensors are not documented")
        require(not _is_transposed(x), "x must not be a transposed view")
        innermost = weight.shape[0 if _is_transposed(weight) else 1]
        require(max(x.shape[1], innermost) < 65536, "an innermost axis must be below 65536")
    # A weight with one row or one column is laid out both ways at once.
    layouts = {_is_transposed(weight) for weight in weights if 1 not in weight.shape}
    require(len(layouts) <= 1, "weights must be transposed all or none")
    for bias, weight in zip(biases or (), weights, strict=False):
        wanted = torch.float32 if dtype is torch.bfloat16 else dtype
        require(bias.dtype is wanted, f"beside {dtype} the bias must be {wanted}")
        require(bias.shape == weight.shape[1:], "a bias must be [N]")
    return call.compute()
