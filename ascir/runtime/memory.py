"""Tensors as places in a storage."""

from __future__ import annotations

import itertools
import mmap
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
    """Equal for dense tensors with one storage, even an empty or a fake one. Otherwise None."""
    is_dense = isinstance(value, torch.Tensor) and value.layout is torch.strided
    has_one = is_dense and not is_functorch_wrapped_tensor(value)
    return value.untyped_storage()._cdata if has_one else None


def extent(tensor: torch.Tensor) -> int:
    """The elements from the first to the last, gaps included."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in axes) if tensor.numel() else 0


def has_memory(value: Any) -> bool:
    """Whether it is a dense tensor whose address holds its elements. A wrapper's does not."""
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided or value.is_nested:
        return False
    if isinstance(value, FakeTensor):
        return False
    try:
        return storage_address(value) != 0
    except (RuntimeError, NotImplementedError):  # How the tensors of `torch.func` say so.
        return False


def overlap(left: torch.Tensor, right: torch.Tensor) -> bool:
    """Whether the two have a byte in common, through one storage or several."""
    return left.device == right.device and bool(
        np.shares_memory(_addresses(left), _addresses(right))
    )


def _addresses(tensor: torch.Tensor) -> np.ndarray[Any, Any]:
    """An array in the tensor's place. That may be on a device, so it must not be read."""
    interface = {
        "data": (address_of(tensor), True),
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * tensor.itemsize for stride in tensor.stride()),
        "typestr": f"|V{tensor.itemsize}",
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def storage_span(tensor: torch.Tensor) -> tuple[int, int]:
    """The first address of the tensor's storage, and the one after its last."""
    start = storage_address(tensor)
    return start, start + tensor.untyped_storage().nbytes()


def address_of(tensor: torch.Tensor) -> int:
    """Of its first element, for a reader."""
    return storage_address(tensor) + int(tensor.storage_offset()) * tensor.itemsize


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    start = address_of(tensor)
    return start, start + extent(tensor) * tensor.itemsize


def _chains(spans: Mapping[Key, tuple[int, int]]) -> Iterator[list[Key]]:
    """The groups of two or more ranges that overlap, directly or through others."""
    group: list[Key] = []
    reach = 0
    for key in sorted(spans, key=spans.__getitem__):
        start, end = spans[key]
        if start >= reach:
            if len(group) > 1:
                yield group
            group = []
        group.append(key)
        reach = max(reach, end)
    if len(group) > 1:
        yield group


def neighbours(values: Mapping[Key, Any]) -> Iterator[list[Key]]:
    """The groups of two or more tensors whose storages overlap."""
    return _chains({key: storage_span(x) for key, x in values.items() if has_memory(x)})


def overlapping(values: Mapping[Key, Any]) -> Iterator[tuple[Key, Key]]:
    for group in neighbours(values):
        # All of a model's weights may be parts of one vector, which has too many pairs to try.
        for near in _chains({key: _span(values[key]) for key in group}):
            pairs = itertools.combinations(sorted(near, key=group.index), 2)
            yield from (pair for pair in pairs if overlap(values[pair[0]], values[pair[1]]))


def one_layer(tensor: torch.Tensor, strides: Sequence[int | None] | None = None) -> torch.Tensor:
    """Without the axes that its strides, or those given, broadcast: `copy_` refuses them."""
    if 0 not in (strides := strides or tensor.stride()):
        return tensor
    return tensor[tuple(slice(1 if stride == 0 else None) for stride in strides)]


def may_overlap_itself(value: Any) -> bool:
    """Whether some axis steps within the reach of finer ones, as `expand` and `unfold` make it."""
    if not has_memory(value) or value.is_contiguous():
        return False
    reach = 0
    for stride, size in sorted(zip(value.stride(), value.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


def are_alike(left: torch.Tensor, right: torch.Tensor) -> bool:
    """Whether they have one shape, dtype and device."""
    return (left.shape, left.dtype, left.device) == (right.shape, right.dtype, right.device)


def same_values(left: torch.Tensor, right: torch.Tensor) -> bool:
    return bool(((left == right) | ((left != left) & (right != right))).all())


def untouched_zeros(size: int) -> torch.Tensor:
    """Bytes on the host that take no memory until they are written."""
    pages = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    return torch.frombuffer(pages, dtype=torch.uint8) if size else torch.empty(0, dtype=torch.uint8)


def bytes_under(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's whole storage."""
    storage = (base_format(tensor) if has_memory(tensor) else tensor).untyped_storage()
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)


@dataclass(frozen=True)
class Layout:
    """Where a tensor lies in its storage."""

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
        """A tensor of this layout in the storage of `base`."""
        if has_memory(base) and is_private(base):  # `set_` would make it forget its format.
            return base.as_strided(self.shape, self.strides, self.offset)
        view = torch.empty(0, dtype=self.dtype, device=base.device)
        view.set_(base.untyped_storage(), self.offset, self.shape, self.strides)
        view = view.conj() if self.is_conj else view
        return neg_view(view) if self.is_neg else view


def concatenated(parts: Sequence[torch.Tensor], axis: int) -> torch.Tensor:
    """A view if the parts lie end to end in one storage, and otherwise a copy."""
    first = parts[0]
    with DisableTorchFunction():  # These questions read no element.
        is_whole = all(has_memory(x) and storage_key(x) == storage_key(first) for x in parts)
        if is_whole and not is_private(first):
            ends = list(itertools.accumulate((x.shape[axis] for x in parts), initial=0))
            shape = [ends[-1] if n == axis else size for n, size in enumerate(first.shape)]
            start = Layout.of(first)
            places = (start.offset + end * start.strides[axis] for end in ends)
            wanted = (
                replace(start, shape=tuple(x.shape), offset=n)
                for x, n in zip(parts, places, strict=False)
            )
            if all(Layout.of(x) == place for x, place in zip(parts, wanted, strict=True)):
                return first.as_strided(shape, start.strides)
    return torch.cat(list(parts), axis)
