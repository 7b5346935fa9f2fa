"""Private formats for CPU tensors. As on a device, a format belongs to the storage.

ATen still sees the right values, as torch_npu's operators do. A simulated kernel, which on a
device would read scrambled memory, raises.
"""

import functools
from typing import Any

import torch

from ascir.runtime import formats
from ascir.runtime.memory import Layout, has_memory
from ascir.torch_internals.dispatch import TorchDispatchMode
from ascir.torch_internals.operators import schema_of
from ascir.torch_internals.pytree import tree_leaves

NC1HWC0, FRACTAL_NZ = 3, formats.FRACTAL_NZ


def format_of(tensor: torch.Tensor) -> int:
    if not formats.simulated or not has_memory(tensor):
        return formats.ND
    return formats.simulated.get(tensor.untyped_storage(), formats.ND)


def in_format(tensor: torch.Tensor, acl_format: int, *args: Any, **kwargs: Any) -> torch.Tensor:
    """Simulate `npu_format_cast`, which copies the whole storage and keeps the view of it."""
    base = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage().clone())
    return _marked(Layout.of(tensor).over(base), acl_format)


def _marked(tensor: torch.Tensor, acl_format: int) -> torch.Tensor:
    if acl_format != formats.ND:
        _register()
        formats.simulated[tensor.untyped_storage()] = acl_format
    return tensor


@functools.cache
def _register() -> torch.library.Library:
    library = torch.library.Library("npu", "FRAGMENT")
    if not hasattr(torch.ops.npu, "npu_format_cast"):
        library.define("npu_format_cast(Tensor input, int acl_format) -> Tensor")
    library.impl("npu_format_cast", in_format, "CPU")
    return library


class InternalFormats(TorchDispatchMode):
    """A model of `allow_internal_format`, in which convolutions give NC1HWC0, and it spreads."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if not has_memory(result) or op.is_view or schema_of(op).is_mutable:
            return result
        if op.__name__.startswith(("convolution", "conv2d")) and result.dim() == 4:
            return _marked(result, NC1HWC0)
        operands = (x for x in tree_leaves(args) if isinstance(x, torch.Tensor))
        found = [format_of(x) for x in operands if torch.Tag.pointwise in op.tags]
        return _marked(result, max(found, default=formats.ND))
