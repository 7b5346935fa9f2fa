"""Ascend's private formats, such as NC1HWC0 and NZ.

A tensor in one has ordinary strides, and stays in it through `contiguous`, but its memory is laid
out in blocks. Whatever takes a tensor's address, or its storage, must ask for `base_format` first.
"""

from __future__ import annotations

import torch

NCHW, NHWC, ND, NCDHW = 0, 1, 2, 30
_BASE_FORMATS = frozenset({NCHW, NHWC, ND, NCDHW})

devices_with_formats = {"npu"}
"""The simulator adds the CPU, once it has a tensor in a private format."""


def is_private(tensor: torch.Tensor) -> bool:
    if ("cpu" if tensor.is_cpu else tensor.device.type) not in devices_with_formats:
        return False
    return torch.ops.npu.get_npu_format.default(tensor) not in _BASE_FORMATS


def base_format(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor, or a copy with the same strides whose memory is as they say."""
    if not is_private(tensor):
        return tensor
    cast: torch.Tensor = torch.ops.npu.npu_format_cast.default(tensor, ND)
    return cast
