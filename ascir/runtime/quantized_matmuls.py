"""Multiplies by quantised weights with torch's libraries, without ever widening a whole weight."""

import functools

import torch
from torch import Tensor

from ascir.runtime.packing import float_matmul
from ascir.torch_internals.operators import has_fast_int_mm, int_mm, weight_int8pack_mm

_FEW_ROWS, _BLOCK_ELEMENTS = 16, 1 << 20
"""Beyond these rows it pays to widen int8 weights, in blocks that stay in the cache."""
_EXACT_TERMS = 1 << 10
"""So many products of two int8 have a sum that fp32 holds."""


def _blocks(size: int, inner: int) -> list[slice]:
    step = max(_BLOCK_ELEMENTS // max(inner, 1) // 64, 1) * 64
    return [slice(start, start + step) for start in range(0, max(size, 1), step)]


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)


def int8_linear(x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    """Implement `npu.int8_linear`."""
    (rows, inner), x = x.shape, x.contiguous()
    is_aligned = weight.is_contiguous() and not (inner % 32 or weight.data_ptr() % 16)
    if x.dtype is torch.bfloat16 and 0 < rows <= _FEW_ROWS and is_aligned:
        aligned = x if x.data_ptr() % 64 == 0 else x.clone()
        return weight_int8pack_mm(aligned, weight, scale.contiguous())
    return _by_int8(x.float(), weight, scale[:, None], None).to(x.dtype)


def _by_int8(x: Tensor, weight: Tensor, scale: Tensor, offset: Tensor | None) -> Tensor:
    parts, groups = [], scale.shape[1]
    for block in _blocks(*weight.shape):
        wide = weight[block].float()
        by_group = wide.unflatten(1, (groups, wide.shape[1] // groups))
        if offset is not None:
            by_group.add_(offset[block, :, None])
        if groups > 1:
            by_group.mul_(scale[block, :, None])
        parts.append(float_matmul(x, wide))
    return _joined(parts) if groups > 1 else _joined(parts).mul_(scale[:, 0])


def _by_int4(x: Tensor, words: Tensor, scale: Tensor, offset: Tensor | None) -> Tensor:
    """Multiply by the even columns and by the odd ones, which are the halves of each byte."""
    pairs, halves = words.contiguous().view(torch.int8), []
    for half in (0, 1):
        factors = scale[:, None, half::2].float() / 16
        shifts = None if offset is None else offset[:, None, half::2].float() * 16
        parts = []
        for block in _blocks(*pairs.shape[::-1]):
            wide = (pairs[:, block] & -16 if half else pairs[:, block] << 4).float()
            by_group = wide.unflatten(0, (len(scale), -1))
            (by_group if shifts is None else by_group.add_(shifts[..., block])).mul_(
                factors[..., block]
            )
            parts.append(float_matmul(x, wide.T))
        halves.append(_joined(parts))
    return torch.stack(halves, 2).flatten(1)


def _exactly(x: Tensor, weight: Tensor) -> Tensor:
    if has_fast_int_mm():
        return int_mm(x.to(torch.int8), weight.T)
    runs = [run.float() for run in x.split(_EXACT_TERMS, 1)]

    def sums(part: Tensor) -> Tensor:
        pairs = zip(runs, part.split(_EXACT_TERMS, 1), strict=True)
        return functools.reduce(Tensor.add_, (float_matmul(a, b.float()).int() for a, b in pairs))

    return _joined([sums(weight[block]) for block in _blocks(len(weight), _EXACT_TERMS)])


def quantized_linear(
    x: Tensor,
    weight: Tensor,
    scale: Tensor | None,
    offset: Tensor | None,
    counts: Tensor | None,
    done: Tensor | None,
    most: int,
) -> Tensor:
    """Implement `npu.quantized_linear`."""
    if done is not None and x.shape[0] <= most:
        return done
    if scale is None:
        return _exactly(x, weight)
    multiply = _by_int4 if weight.dtype is torch.int32 else _by_int8
    if counts is None:
        return multiply(x, weight, scale, offset)
    *runs, rest = x.tensor_split(counts.cumsum(0).tolist())
    parts = [
        multiply(rows, weight[n], scale[n], None if offset is None else offset[n])
        for n, rows in enumerate(runs)
        if len(rows) or not n
    ]
    return torch.cat([*parts, parts[0].new_zeros(len(rest), parts[0].shape[1])])


def column_sums(words: Tensor) -> Tensor:
    """Implement `npu.column_sums`, for one expert at a time."""

    def sums(pairs: Tensor) -> Tensor:
        high = (pairs & -16).float().sum(0)
        # With its sign flipped, the low half of a byte counts 8 too much.
        low = (pairs ^ 8).float().sum(0) - high - 8 * len(pairs)
        return torch.stack([low, high / 16], 1).flatten()

    return torch.stack([sums(pairs) for pairs in words.contiguous().view(torch.int8)])
