"""The identity, address and owners of a tensor's storage. Read against torch 2.13."""

from collections.abc import Callable

import torch
from torch import _lazy_clone as lazy_clone

storage_address: Callable[[torch.Tensor], int] = torch._C._data_address  # type: ignore[attr-defined]
"""Return where the tensor's storage starts. torch takes a call of `data_ptr` for a write."""
is_copy_on_write: Callable[[torch.Tensor], bool] = torch._C._is_cow_tensor  # type: ignore[attr-defined]


def is_only_owner(tensor: torch.Tensor) -> bool:
    """Return whether no other tensor uses the tensor's storage."""
    storage = tensor.untyped_storage()  # This Python object is the second user.
    return torch._C._storage_Use_Count(storage._cdata) == 2
