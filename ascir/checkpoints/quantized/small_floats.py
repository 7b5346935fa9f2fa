"""FP8 and the microscaling (MX) formats, in plain PyTorch.

FP8 is e4m3. Two FP4, each e2m1, share a uint8, the first in its low half. An MX scale is a power of
two for 32 elements, whose exponent is stored in a uint8 with 127 added.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ascir import own_operators

FP8 = torch.float8_e4m3fn
MX_BLOCK, FP8_BLOCK = 32, 128
_LARGEST_FP8 = 448.0
_FP4 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def _values(codes: Tensor) -> Tensor:
    if codes.dtype is not torch.uint8:
        return codes.float()
    table = torch.tensor([*_FP4, *(-x for x in _FP4)], device=codes.device)
    return table[torch.stack([codes & 15, codes >> 4], -1).flatten(-2).int()]


def widened(codes: Tensor, scale: Tensor, block: tuple[int, int]) -> Tensor:
    """Return a matrix in fp32, from its codes and a scale for each block."""
    values = _values(codes)
    factors = (scale.view(torch.float8_e8m0fnu) if scale.dtype is torch.uint8 else scale).float()
    for axis, size in enumerate(block):
        factors = factors.repeat_interleave(size, axis).narrow(axis, 0, values.shape[axis])
    return values * factors


def _in_blocks(x: Tensor, size: int) -> Tensor:
    return torch.unflatten(F.pad(x.float(), (0, -x.shape[-1] % size)), -1, (-1, size))


def _as_fp8(x: Tensor) -> Tensor:
    return x.clamp(-_LARGEST_FP8, _LARGEST_FP8).to(FP8).float()


def _as_fp4(x: Tensor) -> Tensor:
    """Round to the nearest FP4, and a tie away from zero, as msModelSlim does."""
    size = x.abs().clamp(max=_FP4[-1])
    step = torch.where(size < 2, 0.5, torch.where(size < 4, 1.0, 2.0))
    return ((size / step + 0.5).floor() * step).copysign(x)


def _rounded_to_fp8(x: Tensor, size: int) -> Tensor:
    """Round in blocks of this size, each scaled so that its largest element is FP8's."""
    blocks = _in_blocks(x, size)
    scale = (blocks.abs().amax(-1, keepdim=True) / _LARGEST_FP8).clamp(min=2.0**-126)
    return (_as_fp8(blocks / scale) * scale).flatten(-2)[..., : x.shape[-1]]


def _rounded_to_mx(x: Tensor, bits: int) -> Tensor:
    """Round to MXFP8 or MXFP4, with the scales of the OCP's specification."""
    blocks, (rounded, largest_power) = (
        _in_blocks(x, MX_BLOCK),
        {8: (_as_fp8, 8), 4: (_as_fp4, 2)}[bits],
    )
    power = torch.frexp(blocks.abs().amax(-1, keepdim=True)).exponent - 1 - largest_power
    scale = power.clamp(min=-126).float().exp2()
    return (rounded(blocks / scale) * scale).flatten(-2)[..., : x.shape[-1]]


def _scaled_linear(
    x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None, scheme: str
) -> Tensor:
    """Compute `ascir::scaled_linear`, wherever no vendor operator does."""
    if scheme in ("mxfp8", "mxfp4"):
        inputs, block = _rounded_to_mx(x, int(scheme[-1])), (1, MX_BLOCK)
    else:
        block = {"fp8 by token": (1, x.shape[-1]), "fp8 by block": (FP8_BLOCK, FP8_BLOCK)}[scheme]
        inputs = _rounded_to_fp8(x, block[1])
    product = F.linear(inputs, widened(weight, scale, block))
    return (product if bias is None else product + bias).to(x.dtype)


_LIBRARY = torch.library.Library(own_operators.NAMESPACE, "FRAGMENT")
_NAME = _LIBRARY.define(own_operators.SCALED_LINEAR.partition("::")[2])
_LIBRARY.impl(_NAME, _scaled_linear, "CompositeExplicitAutograd")
_LIBRARY.impl(_NAME, lambda x, weight, *_: x.new_empty(*x.shape[:-1], len(weight)), "Meta")
scaled_linear: Callable[..., Tensor] = torch.ops.ascir.scaled_linear.default
