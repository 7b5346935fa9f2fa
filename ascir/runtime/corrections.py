"""Applies to a weight-only matmul what its half-precision scales, zeros and bias left out."""

import torch
from torch import Tensor


def unless_all(x: Tensor, value: int) -> Tensor | None:
    """Implement `npu.unless_all`."""
    return None if bool((x == value).all()) else x


def corrected(
    product: Tensor,
    factor: Tensor | None,
    bias: Tensor | None,
    offsets: Tensor | None,
    x: Tensor | None,
    counts: Tensor | None,
) -> Tensor:
    """Implement `npu.corrected`."""
    if factor is None and bias is None and offsets is None:
        return product
    result, experts = product.float(), None
    if counts is not None:
        rows = torch.arange(len(product), device=product.device)
        experts = (rows[:, None] >= counts[:-1].cumsum(0)).sum(1)
    if factor is not None:
        result = result * (factor if experts is None else factor[experts, 0])
    if offsets is not None and x is not None:
        sums = x.unflatten(1, (offsets.shape[-2], -1)).sum(2, dtype=torch.float32)
        result = result + (
            sums @ offsets if experts is None else (sums[:, None] @ offsets[experts])[:, 0]
        )
    return (result if bias is None else result + bias).to(product.dtype)
