"""Answers questions about where tensors lie in their storages."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import torch

from ascir.runtime.formats import base_format, is_private
from ascir.torch_internals.dispatch import (
    DisableTorchFunction,
    FakeTensor,
    is_functorch_wrapped_tensor,
)
from ascir.torch_internals.operators import neg_view
from ascir.torch_internals.storage import storage_address

Key = TypeVar("Key")


def storage_key(value: Any) -> int | None:
    """Return a key for a dense tensor's storage, even an empty or fake one, and otherwise None."""
    is_dense = isinstance(value, torch.Tensor) and value.layout is torch.strided
    has_one = is_dense and not is_functorch_wrapped_tensor(value)
    return value.untyped_storage()._cdata if has_one else None


def extent(tensor: torch.Tensor) -> int:
    """Return the number of elements from the first to the last, gaps included."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in axes) if tensor.numel() else 0


def has_memory(value: Any) -> bool:
    """Return whether it is a dense tensor whose address holds its elements, unlike a wrapper."""
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided or value.is_nested:
        return False
    if isinstance(value, FakeTensor):
        return False
    try:
        return storage_address(value) != 0
    except (RuntimeError, NotImplementedError):  # How the tensors of `torch.func` say so.
        return False


def overlap(left: torch.Tensor, right: torch.Tensor) -> bool:
    """Return whether the two have a byte in common, through one storage or several."""
    return left.device == right.device and bool(np.shares_memory(_as_array(left), _as_array(right)))


def _as_array(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    """Return an array at the tensor's address. That may be on a device, so never read it."""
    interface = {
        "data": (address_of(tensor), True),
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * tensor.itemsize for stride in tensor.stride()),
        "typestr": f"|V{tensor.itemsize}",
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def storage_span(tensor: torch.Tensor) -> tuple[int, int]:
    """Return the first address of the tensor's storage, and the one after its last."""
    start = storage_address(tensor)
    return start, start + tensor.untyped_storage().nbytes()


def address_of(tensor: torch.Tensor) -> int:
    """Return the address of the first element, without counting as a write."""
    return storage_address(tensor) + int(tensor.storage_offset()) * tensor.itemsize


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    start = address_of(tensor)
    return start, start + extent(tensor) * tensor.itemsize


def _overlap_groups(spans: Mapping[Key, tuple[int, int]]) -> Iterator[list[Key]]:
    """Yield the groups of two or more ranges that overlap, directly or through others."""
    groups: list[list[Key]] = []
    reach = 0
    for key in sorted(spans, key=spans.__getitem__):
        start, end = spans[key]
        if start >= reach:
            groups.append([])
        groups[-1].append(key)
        reach = max(reach, end)
    return (group for group in groups if len(group) > 1)


def neighbours(values: Mapping[Key, Any]) -> Iterator[list[Key]]:
    """Yield the groups of two or more tensors whose storages overlap."""
    return _overlap_groups({key: storage_span(x) for key, x in values.items() if has_memory(x)})


def overlapping(values: Mapping[Key, Any]) -> Iterator[tuple[Key, Key]]:
    for group in neighbours(values):
        # All of a model's weights may be parts of one vector, which has too many pairs to try.
        for near in _overlap_groups({key: _span(values[key]) for key in group}):
            pairs = itertools.combinations(sorted(near, key=group.index), 2)
            yield from (pair for pair in pairs if overlap(values[pair[0]], values[pair[1]]))


def without_broadcast(
    tensor: torch.Tensor, strides: Sequence[int | None] | None = None
) -> torch.Tensor:
    """Narrow to 1 each axis that its own or the given strides broadcast, which `copy_` refuses."""
    if 0 not in (strides := strides or tensor.stride()):
        return tensor
    return tensor[tuple(slice(1 if stride == 0 else None) for stride in strides)]


def may_overlap_itself(value: Any) -> bool:
    """Return whether an axis steps within the reach of finer ones, as after `unfold`."""
    if not has_memory(value) or value.is_contiguous():
        return False
    reach = 0
    for stride, size in sorted(zip(value.stride(), value.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


def are_alike(left: torch.Tensor, right: torch.Tensor) -> bool:
    """Return whether they have the same shape, dtype and device."""
    return (left.shape, left.dtype, left.device) == (right.shape, right.dtype, right.device)


def same_values(left: torch.Tensor, right: torch.Tensor) -> bool:
    return bool(((left == right) | ((left != left) & (right != right))).all())


def storage_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor's whole storage as bytes."""
    storage = (base_format(tensor) if has_memory(tensor) else tensor).untyped_storage()
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)


@dataclass(frozen=True)
class Layout:
    """The position and shape of a tensor in its storage."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    is_conj: bool = False
    is_neg: bool = False

    @staticmethod
    def of(tensor: torch.Tensor) -> Layout:
        place = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
        return Layout(tensor.dtype, *place, tensor.is_conj(), tensor.is_neg())

    def over(self, base: torch.Tensor) -> torch.Tensor:
        """Return a tensor of this layout in the storage of `base`."""
        if has_memory(base) and is_private(base):  # `set_` would make it forget its format.
            return base.as_strided(self.shape, self.strides, self.offset)
        view = torch.empty(0, dtype=self.dtype, device=base.device)
        view.set_(base.untyped_storage(), self.offset, self.shape, self.strides)
        view = view.conj() if self.is_conj else view
        return neg_view(view) if self.is_neg else view


def concatenated(parts: Sequence[torch.Tensor], axis: int) -> torch.Tensor:
    """Concatenate the parts: as a view if they lie end to end in one storage, or else as a copy."""
    first = parts[0]
    with DisableTorchFunction():  # These questions read no element.
        is_whole = all(
            (has_memory(x) or x.is_meta) and storage_key(x) == storage_key(first) for x in parts
        )
        if is_whole and not is_private(first):
            start, length = Layout.of(first), 0
            for part in parts:
                offset = start.offset + length * start.strides[axis]
                if Layout.of(part) != replace(start, shape=tuple(part.shape), offset=offset):
                    break
                length += part.shape[axis]
            else:
                shape = [length if n == axis else size for n, size in enumerate(first.shape)]
                return first.as_strided(shape, start.strides)
    return torch.cat(list(parts), axis)
