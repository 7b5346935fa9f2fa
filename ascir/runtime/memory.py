"""Tensors as places in a storage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch


def storage_key(value: Any) -> int | None:
    """Equal for dense tensors with one storage, even an empty or a fake one. Otherwise None."""
    is_dense = isinstance(value, torch.Tensor) and value.layout is torch.strided
    return value.untyped_storage()._cdata if is_dense else None


def extent(tensor: torch.Tensor) -> int:
    """The elements from the first to the last, gaps included."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in axes) if tensor.numel() else 0


def one_layer(tensor: torch.Tensor, strides: Sequence[int | None] | None = None) -> torch.Tensor:
    """Without the axes that its strides, or those given, broadcast: `copy_` refuses them."""
    if 0 not in (strides := strides or tensor.stride()):
        return tensor
    return tensor[tuple(slice(1 if stride == 0 else None) for stride in strides)]


def bytes_under(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor's whole storage."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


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
        view = torch.empty(0, dtype=self.dtype, device=base.device)
        view.set_(base.untyped_storage(), self.offset, self.shape, self.strides)
        view = view.conj() if self.is_conj else view
        return torch._neg_view(view) if self.is_neg else view
