"""Handles Ascend's private formats, such as NC1HWC0 and NZ.

A tensor in one has ordinary strides, and stays in it through `contiguous`, but its memory is laid
out in blocks. Whatever takes a tensor's address, or its storage, must ask for `base_format` first.
"""

import sys
import weakref

import torch

NCHW, NHWC, ND, FRACTAL_NZ, NCDHW = 0, 1, 2, 29, 30
_BASE_FORMATS = frozenset({NCHW, NHWC, ND, NCDHW})

simulated: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = weakref.WeakKeyDictionary()
"""The private formats that the simulator has given to storages on the CPU."""


def is_private(tensor: torch.Tensor) -> bool:
    if tensor.is_cpu:
        return bool(simulated) and tensor.untyped_storage() in simulated
    is_npu = tensor.device.type == "npu"
    return is_npu and torch.ops.npu.get_npu_format.default(tensor) not in _BASE_FORMATS


def base_format(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor, or a copy with the same strides whose memory is laid out as they say."""
    if not is_private(tensor):
        return tensor
    cast: torch.Tensor = torch.ops.npu.npu_format_cast.default(tensor, ND)
    return cast


def allows_private_formats(device: torch.device) -> bool:
    """Return `torch.npu.config.allow_internal_format`, which has a setter but no getter."""
    if device.type != "npu":
        return False
    return bool(sys.modules["torch_npu"]._C._npu_getOption("ALLOW_INTERNAL_FORMAT") == b"enable")
