"""Contracts of the grouped matmul."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ascir.runtime.simulation.contracts.invocation import FLOATS, HALVES, Invocation, contract
from ascir.runtime.simulation.contracts.quantized import OUTPUTS, int4_of

_GROUPING = ("group_type", "group_list", "group_list_type", "split_item")
Multiply = Callable[[int, Tensor, Tensor], Tensor]
"""A function of an expert's number, the indices of its rows, and its weight."""


def _is_transposed(x: Tensor) -> bool:
    return not x.is_contiguous() and x.stride(0) == 1


def _by_expert(call: Invocation) -> Any:
    call.require_series("A2", "A3")
    require, counts = call.require, call["group_list"]
    is_single = len(call["x"]) == len(call["weight"]) == 1 and call["split_item"] in (2, 3)
    require(is_single, "group_type=0 is simulated for one x, one weight and one result")
    x, weight = call["x"][0], call["weight"][0]
    require((x.dim(), weight.dim()) == (2, 3), "x must be [M, K] and the weight [E, K, N]")
    is_dense = x.numel() and x.is_contiguous()
    require(
        x.dtype in (*FLOATS, torch.int8) and is_dense, "x must be dense floats or int8, not empty"
    )
    require(x.shape[1] == weight.shape[1] and max(weight.shape) < 65536, "K or N does not fit")
    require(weight.is_contiguous() or weight.mT.is_contiguous(), "the weight must be dense")
    require(call["group_list_type"] in (0, 1) and counts is not None, "pairs are not simulated")
    call.typed("group_list", torch.int64, weight.shape[:1], "be int64 [E]")
    if call["group_list_type"] == 0:
        counts = counts.diff(prepend=counts.new_zeros(1))
    else:
        require(len(counts) > 1, "it takes no single count")
    require(len(counts) <= 1024, "it takes at most 1024 groups")
    # torch_npu's page wants all rows covered. The aclnn page allows fewer, and vllm-ascend does so.
    require(counts.min() >= 0 and counts.sum() <= len(x), "the groups must lie within the rows")
    is_int4 = weight.dtype is torch.int32
    require(not is_int4 or weight.is_contiguous(), "int4 is simulated only untransposed")
    shape: Any = weight.shape[0], weight.shape[2] * (8 if is_int4 else 1)
    multiply = (_of_int8 if x.dtype is torch.int8 else _of_floats)(call, x, weight, shape)
    *runs, rest = torch.arange(len(x)).split([*counts.tolist(), len(x) - int(counts.sum())])
    parts = [
        multiply(n, rows, int4_of(weight[n]) if is_int4 else weight[n])
        for n, rows in enumerate(runs)
        if len(rows) or n == 0
    ]
    # Rows of no group are not written, so they get what would show if they were read.
    junk = torch.nan if parts[0].is_floating_point() else 1 << 30
    return [torch.cat([*parts, parts[0].new_full((len(rest), shape[1]), junk)])]


def _only(call: Invocation, name: str, dtype: torch.dtype, *shapes: Any) -> Tensor:
    """Return the tensor of a list of one, after checking its dtype and shape."""
    given = list(call[name] or ())
    fits = len(given) == 1 and given[0].dtype is dtype and given[0].shape in shapes
    call.require(fits and given[0].is_contiguous(), f"{name} must be one {dtype} {list(shapes[0])}")
    only: Tensor = given[0]
    return only


def _of_floats(call: Invocation, x: Tensor, weight: Tensor, shape: tuple[int, int]) -> Multiply:
    is_narrow = weight.dtype in (torch.int8, torch.int32) and x.dtype in HALVES
    call.require(is_narrow or weight.dtype is x.dtype, "the dtypes differ")
    names = ("antiquant_scale", "antiquant_offset") if is_narrow else ()
    call.allow_only(*_GROUPING, "bias", *names)
    divisors = [n for n in range(1, x.shape[1] + 1) if x.shape[1] % n == 0]
    grouped = [(shape[0], n, shape[1]) for n in divisors if weight.dtype is torch.int32]
    factors = [_only(call, name, x.dtype, shape, *grouped) for name in names]
    call.require(
        len({y.shape for y in factors}) < 2, "the scale and the offset must have one shape"
    )
    wide = torch.float32 if x.dtype is torch.bfloat16 else x.dtype
    bias = _only(call, "bias", wide, shape) if call["bias"] else None

    def multiply(expert: int, rows: Tensor, matrix: Tensor) -> Tensor:
        if factors:
            scale, offset = (y[expert].view(-1, 1, shape[1]) for y in factors)
            matrix = ((matrix.unflatten(0, (len(scale), -1)).float() + offset) * scale).flatten(
                0, 1
            )
        product = x[rows].float() @ matrix.float()
        return (product if bias is None else product + bias[expert]).to(x.dtype)

    return multiply


def _of_int8(call: Invocation, x: Tensor, weight: Tensor, shape: tuple[int, int]) -> Multiply:
    is_int4, dtype = weight.dtype is torch.int32, OUTPUTS.get(call["output_dtype"])
    call.require(is_int4 or weight.dtype is torch.int8, "int8 x takes int8 or int4 weights")
    call.require(dtype in HALVES or (dtype and not is_int4), "that output_dtype is not simulated")
    if dtype is torch.int32:
        call.allow_only(*_GROUPING, "output_dtype")
        return lambda expert, rows, matrix: (x[rows].double() @ matrix.double()).int()
    call.allow_only(*_GROUPING, "output_dtype", "scale", "per_token_scale", *["bias"] * is_int4)
    each = _only(call, "per_token_scale", torch.float32, x.shape[:1])
    if is_int4:
        call.require(x.shape[1] <= 18432, "with int4, K must be at most 18432")
        bits = _only(call, "scale", torch.int64, (shape[0], 1, shape[1]))
        call.require(not (bits >> 32).any(), "a scale must hold the bits of a float32 alone")
        scale, shift = bits.int().view(torch.float32), 8
        bias = _only(call, "bias", torch.float32, shape)
    else:
        scale, shift = (
            _only(
                call, "scale", torch.float32 if dtype is torch.float16 else torch.bfloat16, shape
            ),
            0,
        )
        bias = torch.zeros(shape[0])

    def multiply(expert: int, rows: Tensor, matrix: Tensor) -> Tensor:
        sums = ((x[rows].double() - shift) @ matrix.double()).float()
        return ((sums * scale[expert] + bias[expert]) * each[rows, None]).to(dtype)

    return multiply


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
