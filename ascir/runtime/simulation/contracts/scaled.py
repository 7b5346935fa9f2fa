"""Contracts of the 950's operators that round to FP8 and MX, and of its matmul of those."""

from typing import Any

import torch
from torch import Tensor

from ascir.runtime.simulation.contracts.invocation import HALVES, Invocation, contract

FP8 = torch.float8_e4m3fn
_FP8_CODE, _E8M0_CODE, _FP4_CODE = 24, 293, 296
"""The number that each dtype is in an `int` argument."""
_E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
_SINCE = "2.10.0"


def _input(call: Invocation, name: str, *codes: int) -> Tensor:
    call.require_series("950")
    x = call.operand(name, 2)
    call.require(x.dim() == 2 and x.dtype in HALVES, f"{name} must be a matrix of half precision")
    call.require(call["dst_type"] in codes, "that dst_type is not simulated")
    return x.float()


def _to_fp8(x: Tensor, width: int) -> tuple[Tensor, Tensor]:
    scales = torch.stack([part.abs().amax(1) for part in x.split(width, 1)], 1) / 448
    divisors = scales.repeat_interleave(width, 1)[:, : x.shape[1]]
    return torch.where(divisors == 0, 0, x / divisors).clamp(-448, 448).to(FP8), scales


@contract(
    "(Tensor input, *, Tensor? smooth_scales=None, Tensor? group_index=None, int? dst_type=None, "
    'str quant_mode="pertoken", float dst_type_max=0.) -> (Tensor, Tensor)',
    first_newer="quant_mode",
)
def npu_dynamic_quant(call: Invocation) -> tuple[Tensor, Tensor]:
    call.allow_only("dst_type")
    codes, scales = _to_fp8(x := _input(call, "input", _FP8_CODE), x.shape[1])
    return codes, scales[:, 0]


@contract(
    '(Tensor x, *, float min_scale=0., str round_mode="rint", int dst_type=1, '
    "int row_block_size=1, int col_block_size=128, float dst_type_max=0.) -> "
    "(Tensor y, Tensor scale)",
    first_newer="dst_type_max",
)
def npu_dynamic_block_quant(call: Invocation) -> tuple[Tensor, Tensor]:
    call.allow_only("dst_type")
    return _to_fp8(_input(call, "x", _FP8_CODE), 128)


@contract(
    '(Tensor input, *, int axis=-1, str round_mode="rint", int dst_type=296, int block_size=32, '
    "int? scale_alg=0, float dst_type_max=0., float max_low_bound=0.) -> (Tensor, Tensor)",
    since=_SINCE,
)
def npu_dynamic_mx_quant(call: Invocation) -> tuple[Tensor, Tensor]:
    call.allow_only("dst_type", "round_mode")
    x, is_fp4 = _input(call, "input", _FP8_CODE, _FP4_CODE), call["dst_type"] == _FP4_CODE
    call.require(x.shape[1] % 64 == 0, "only whole pairs of blocks are simulated")
    mode = "round" if is_fp4 else "rint"
    call.require(call["round_mode"] == mode, f"with that dst_type only '{mode}' is simulated")
    blocks = x.unflatten(1, (-1, 32))
    exponents = ((blocks.abs().amax(2).view(torch.int32) >> 23) - (2 if is_fp4 else 8)).clamp(min=0)
    scaled = (blocks.double() * (127.0 - exponents[..., None].double()).exp2()).float().flatten(1)
    scales = exponents.to(torch.uint8).unflatten(1, (-1, 2))
    if not is_fp4:
        return scaled.clamp(-448, 448).to(FP8), scales
    nearest = torch.bucketize(scaled.abs(), (_E2M1[1:] + _E2M1[:-1]) / 2, right=True)
    nibbles = (nearest + 8 * (scaled < 0)).to(torch.uint8)
    return nibbles[:, ::2] | nibbles[:, 1::2] << 4, scales


def _decoded(codes: Tensor) -> Tensor:
    """Return the values of a matrix whose last axis is the inner one."""
    if codes.dtype is FP8:
        return codes.float()
    nibbles = torch.stack([codes % 16, codes // 16], 2).flatten(1).long()
    return torch.cat([_E2M1, -_E2M1])[nibbles]


def product_of_small_floats(call: Invocation) -> Tensor:
    """Return what `npu_quant_matmul` gives for operands of FP8 or FP4, in fp32."""
    call.require_series("950")
    dtypes = ("x1_dtype", "x2_dtype", "scale_dtype", "pertoken_scale_dtype")
    call.allow_only("pertoken_scale", "bias", "output_dtype", "group_sizes", *dtypes)
    require, (x, weight, scale, bias) = call.require, call.args("x1", "x2", "scale", "bias")
    groups: Any = tuple(call["group_sizes"] or ())
    is_mx, is_fp4 = groups == (1, 1, 32), x.dtype is torch.uint8
    require(is_mx or groups in ((), (1, 128, 128)), "those group_sizes are not simulated")
    wanted = [_FP4_CODE if is_fp4 else None] * 2 + [_E8M0_CODE if is_mx else None] * 2
    require(call.args(*dtypes) == wanted, "the dtypes that uint8 stands for must be named")
    require(
        x.dtype is weight.dtype and (is_mx or not is_fp4), "x1 and x2 must be FP8, or FP4 in MX"
    )
    require(weight.t().is_contiguous(), "only a transposed x2 is simulated")
    left, right = _decoded(x), _decoded(weight.t())
    (rows, inner), columns = left.shape, len(right)
    if is_mx:
        require(inner % 64 == 0, "only whole pairs of blocks are simulated")
        own = call.typed("pertoken_scale", torch.uint8, (rows, inner // 64, 2), "be [M, K / 64, 2]")
        scale = call.typed("scale", torch.uint8, (inner // 64, columns, 2), "be [K / 64, N, 2]")
        require(
            (scale := scale.transpose(0, 1)).is_contiguous(), "scale must be transposed as x2 is"
        )
        own, scale = ((y.flatten(1) - 127.0).exp2().repeat_interleave(32, 1) for y in (own, scale))
    elif groups:
        blocks = -(-inner // 128), -(-columns // 128)
        own = call.typed("pertoken_scale", torch.float32, (rows, blocks[0]), "be [M, K / 128]")
        scale = call.typed("scale", torch.float32, blocks, "be float32 [K / 128, N / 128]").t()
        require(scale.is_contiguous(), "scale must be transposed as x2 is")
        require(bias is None, "blocks of FP8 take no bias")
        own, scale = (y.repeat_interleave(128, 1)[:, :inner] for y in (own, scale))
        scale = scale.repeat_interleave(128, 0)[:columns]
    else:
        own = call.typed("pertoken_scale", torch.float32, (rows,), "be float32 [M]")[:, None]
        scale = call.typed("scale", torch.float32, (columns,), "be float32 [N]")[:, None]
    if bias is not None:
        call.typed("bias", torch.float32, (columns,), "be float32 [N]")
    return torch.nn.functional.linear(left * own, right * scale, bias)
