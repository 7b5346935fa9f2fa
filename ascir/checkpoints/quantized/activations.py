"""The ways in which a quantised layer rounds its input."""

import enum

import torch
from torch import Tensor

_LEAST_SCALE = 1e-30
"""It keeps a row of zeros from being divided by zero."""


class Activations(str, enum.Enum):
    FLOAT = "float"
    INT8 = "int8 by token"
    INT8_FULL_RANGE = "int8 by token, to 127.5"
    INT8_ASYMMETRIC = "int8 by token, asymmetric"
    INT4 = "int4 by token"
    STATIC = "static int8"
    STATIC_FOLDED = "static int8, folded"
    """The weight's scale and the bias already hold the input's scale and zero point."""
    FP8 = "fp8 by token"
    STATIC_FP8 = "static fp8"
    FP8_POWERS = "fp8 by block, with powers of two for scales"
    FP8_BLOCKS = "fp8 by block"
    MXFP8 = "mxfp8"
    MXFP4 = "mxfp4"


_SYMMETRIC = {
    Activations.INT8: (127.0, 128),
    Activations.INT8_FULL_RANGE: (127.5, 128),
    Activations.INT4: (7.0, 8),
}
"""The level of a token's largest element, and the number of negative levels."""


def _levels(x: Tensor, limit: int = 128) -> Tensor:
    return x.round().clamp(-limit, limit - 1).to(torch.int8).float()


def rounded(x: Tensor, kind: Activations, scale: Tensor | None, zero: Tensor | None) -> Tensor:
    """Return the input as a layer of integers sees it, in fp32. A static kind has a `scale`."""
    x = x.float()
    if kind in _SYMMETRIC:
        largest, limit = _SYMMETRIC[kind]
        scale = (x.abs().amax(-1, keepdim=True) / largest).clamp(min=_LEAST_SCALE)
        return _levels(x / scale, limit) * scale
    if kind is Activations.INT8_ASYMMETRIC:
        low, high = x.amin(-1, keepdim=True).clamp(max=0), x.amax(-1, keepdim=True).clamp(min=0)
        scale = ((high - low) / 255).clamp(min=_LEAST_SCALE)
        zero = _levels(-128 - low / scale)
    assert scale is not None
    levels = _levels(x / scale if zero is None else x / scale + zero)
    if kind is Activations.STATIC_FOLDED:
        return levels
    return (levels if zero is None else levels - zero) * scale
