"""Checks what `generate` is given against the limits that its model was compiled for."""

from typing import Any

import torch
from torch import Tensor

from ascir.errors import AscirError

_AGAIN = "compile the model again with a larger"


def token_matrix(value: Any, name: str, vocabulary: int) -> Tensor:
    tokens = _matrix(value, name)
    if tokens.is_floating_point():
        raise AscirError(f"{name} has dtype {tokens.dtype}; expected integers")
    if not 0 <= (low := int(tokens.min())) <= (high := int(tokens.max())) < vocabulary:
        raise AscirError(f"token {low if low < 0 else high} is not among the model's {vocabulary}")
    return tokens.long()


def mask_matrix(value: Any, name: str, tokens: Tensor) -> Tensor:
    """Return a mask of the tokens as bools. None masks nothing."""
    if value is None:
        return torch.ones_like(tokens, dtype=torch.bool)
    if (mask := _matrix(value, name)).shape != tokens.shape:
        raise AscirError(f"{name} has shape {list(mask.shape)}; expected {list(tokens.shape)}")
    return mask != 0


def _matrix(value: Any, name: str) -> Tensor:
    try:
        tensor = torch.as_tensor(value)
    except (TypeError, ValueError, RuntimeError):
        raise AscirError(f"{name} must be a tensor of [batch, length], not {value!r:.60}") from None
    if tensor.dim() != 2 or not tensor.numel():
        raise AscirError(
            f"{name} has shape {list(tensor.shape)}; expected [batch, length], not empty"
        )
    return tensor


def check_batch(batch: int, limit: int) -> None:
    if batch > limit:
        raise AscirError(f"a batch of {batch} is above the limit, {limit}; {_AGAIN} --max-batch")


def check_length(length: int, limit: int, what: str) -> None:
    if length > limit:
        raise AscirError(f"{what} above the limit, {limit} in all; {_AGAIN} --max-length")
