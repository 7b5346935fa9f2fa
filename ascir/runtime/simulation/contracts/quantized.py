"""Contracts of the matmuls with integer weights."""

from typing import Any

import torch
from torch import Tensor

from ascir.runtime.formats import ND
from ascir.runtime.simulation.contracts.invocation import HALVES, Invocation, contract
from ascir.runtime.simulation.contracts.scaled import FP8, product_of_small_floats
from ascir.runtime.simulation.formats import format_of

OUTPUTS = {3: torch.int32, 5: torch.float16, 15: torch.bfloat16}
"""The output dtypes, by the number that each becomes in an `int?` argument."""
_WIDENED_ELEMENTS = 1 << 19
"""So that a simulated call takes little memory beside its weight, as a real one does."""
_BIASES = {
    torch.int32: (torch.int32,),
    torch.float16: (torch.int32, torch.float16, torch.float32),
    torch.bfloat16: (torch.int32, torch.bfloat16, torch.float32),
}


def _check_matmul(call: Invocation, x: Tensor, weight: Tensor) -> None:
    call.require(x.dim() == weight.dim() == 2, "only matrices are simulated")
    call.require(x.shape[1] == weight.shape[0], "K differs between x and the weight")
    call.require(x.numel() and weight.numel(), "the operands must not be empty")
    is_dense = x.is_contiguous() and (weight.is_contiguous() or weight.t().is_contiguous())
    call.require(is_dense, "x must be contiguous, and the weight that or transposed")


@contract(
    "(Tensor x1, Tensor x2, Tensor scale, *, Tensor? offset=None, Tensor? pertoken_scale=None, "
    "Tensor? bias=None, int? output_dtype=None, int? x1_dtype=None, int? x2_dtype=None, "
    "int? pertoken_scale_dtype=None, int? scale_dtype=None, int[]? group_sizes=None, "
    "Tensor? y_scale=None) -> Tensor",
    first_newer="y_scale",
    nz_weight="x2",
)
def npu_quant_matmul(call: Invocation) -> Any:
    if call["x1"].dtype in (FP8, torch.uint8):
        _check_matmul(call, call["x1"], call["x2"])
        call.require(OUTPUTS.get(call["output_dtype"]) in HALVES, "only half output is simulated")
        return product_of_small_floats(call).to(OUTPUTS[call["output_dtype"]])
    call.require_series("A2", "A3")
    call.allow_only("pertoken_scale", "bias", "output_dtype")
    x, weight, scale, each, bias = call.args("x1", "x2", "scale", "pertoken_scale", "bias")
    require = call.require
    require(call["output_dtype"] in OUTPUTS, "int8 output, the default, is not simulated")
    dtype = OUTPUTS[call["output_dtype"]]
    require(x.dtype is weight.dtype is torch.int8, "x1 and x2 must be int8")
    _check_matmul(call, x, weight)
    is_by_column = format_of(weight) == ND and not weight.is_contiguous()
    last_axes = x.shape[1], weight.shape[0 if is_by_column else 1]
    require(max(last_axes) <= 65535, "the last axis, as it is stored, must be below 65536")
    require(format_of(weight) == ND or 1 not in weight.shape, "NZ takes no K or N of 1")
    require(scale.dtype is torch.float32, "only a float32 scale is simulated")
    require(scale.shape in ((1,), weight.shape[1:]), "the scale must be [1] or [N]")
    if each is not None:
        require(dtype is not torch.int32, "int32 output takes no pertoken_scale")
        call.typed("pertoken_scale", torch.float32, x.shape[:1], "be float32 [M]")
    is_cut = dtype is torch.float16 and each is None
    if bias is not None:
        require(bias.shape == weight.shape[1:], "the bias must be [N]")
        allowed = _BIASES[torch.int32 if is_cut else dtype]
        require(bias.dtype in allowed, f"the bias cannot be {bias.dtype}")
    sums = (x.double() @ weight.double()).long().int()
    if bias is not None and bias.dtype is torch.int32:
        sums, bias = sums + bias, None
    if dtype is torch.int32:
        return sums
    if is_cut:
        scale = (scale.view(torch.int32) & ~0x1FFF).view(torch.float32)
    result: Tensor = sums * scale * (1 if each is None else each[:, None])
    return (result if bias is None else result + bias).to(dtype)


def _shifts() -> Tensor:
    """Return where each of eight int4 lies in its word, as the vendor's source packs them."""
    return torch.arange(0, 32, 4, dtype=torch.int32)


def int4_of(words: Tensor) -> Tensor:
    return (words[..., None] >> _shifts()).bitwise_and_(15).bitwise_xor_(8).sub_(8).flatten(-2)


@contract("(Tensor weight, int inner_k_tiles=0) -> Tensor")
def npu_convert_weight_to_int4pack(call: Invocation) -> Any:
    call.require_series("A2", "A3")
    call.allow_only()
    weight: Tensor = call["weight"]
    fits = weight.dtype is torch.int32 and weight.dim() == 2 and weight.is_contiguous()
    call.require(fits, "the weight must be a contiguous int32 matrix")
    call.require(weight.shape[1] % 8 == 0, "its last axis must be a multiple of 8")
    return ((weight.unflatten(1, (-1, 8)) & 15) << _shifts()).sum(2, dtype=torch.int32)


@contract(
    "(Tensor x, Tensor weight, Tensor antiquant_scale, Tensor? antiquant_offset=None, "
    "Tensor? quant_scale=None, Tensor? quant_offset=None, Tensor? bias=None, "
    "int antiquant_group_size=0, int inner_precise=0, int? weight_dtype=None) -> Tensor",
    first_newer="weight_dtype",
)
def npu_weight_quant_batchmatmul(call: Invocation) -> Tensor:
    call.require_series("A2", "A3", "310P")
    call.allow_only("antiquant_offset", "bias", "antiquant_group_size")
    require, x, weight, bias = call.require, call.operand("x"), call["weight"], call["bias"]
    scale, offset, size = (call[f"antiquant_{name}"] for name in ("scale", "offset", "group_size"))
    require(x.dtype in HALVES, f"x cannot be {x.dtype}")
    require(weight.dtype in (torch.int8, torch.int32), f"the weight cannot be {weight.dtype}")
    is_plain = weight.dtype is torch.int8 and not size
    require(is_plain or call.series != "310P", "310P takes neither groups nor int4")
    _check_matmul(call, x, weight)
    require(max(weight.shape) <= 65535, "K and N must be below 65536")
    is_int4 = weight.dtype is torch.int32
    inner, columns = len(weight), weight.shape[1] * (8 if is_int4 else 1)
    fits = not size or (size % 32 == 0 and size < inner)
    require(fits, "a group must be a multiple of 32 below K")
    allowed = [(-(-inner // size), columns)] if size else [(1,), (columns,), (1, columns)]
    for factor in (x for x in (offset, scale) if x is not None):
        require(factor.dtype is x.dtype, "the scale and the offset must have x's dtype")
        fits = factor.shape == scale.shape and factor.shape in allowed
        require(fits, f"the scale and the offset must be {allowed[-1]}")
        is_alike = not size or columns == 1 or factor.is_contiguous() == weight.is_contiguous()
        require(is_alike, "the groups' scales must be laid out as the weight is")
    if bias is not None:
        wanted = torch.float32 if x.dtype is torch.bfloat16 else x.dtype
        require((bias.dtype, bias.shape) == (wanted, (columns,)), f"the bias must be {wanted} [N]")
        bias = bias.float()
    result = torch.zeros(len(x), columns) + (0 if bias is None else bias)
    for rows in torch.arange(inner).split(max(_WIDENED_ELEMENTS // columns, 1)):
        wide, group = (
            (int4_of(weight[rows]) if is_int4 else weight[rows]).float(),
            rows // size if size else ...,
        )
        result += x[:, rows].float() @ (
            (wide if offset is None else wide + offset[group]) * scale[group]
        )
    return result.to(x.dtype)
