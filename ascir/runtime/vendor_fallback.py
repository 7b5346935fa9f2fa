"""The torch_npu operators that ascir emits, computed with ATen on any device.

An emitted module calls these for sizes outside the vendor's contract, such as an empty batch. The
simulator calls them once it has checked that contract.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_TOP_LEFT_CAUSAL = 2
_TO_BNSD = {"BNSD": (0, 1, 2, 3), "BSND": (0, 2, 1, 3), "SBH": (1, 2, 0, 3)}


def npu_grouped_matmul(
    x: Sequence[Tensor], weight: Sequence[Tensor], *, bias: Sequence[Tensor] | None = None, **_: Any
) -> list[Tensor]:
    if not bias:
        return list(map(torch.mm, x, weight))
    return [
        torch.addmm(b, a.to(b.dtype), w.to(b.dtype)).to(a.dtype)
        for a, w, b in zip(x, weight, bias, strict=True)
    ]


def as_bnsd(operands: Sequence[Tensor], layout: str, heads: int) -> list[Tensor]:
    """Views of the tensors as [batch, heads, length, depth]. The first has the query's shape."""
    if layout == "SBH":
        depth = operands[0].shape[2] // heads
        operands = [x.unflatten(2, (x.shape[2] // depth, depth)) for x in operands]
    return [x.permute(_TO_BNSD[layout]) for x in operands]


def _attention(
    operands: Sequence[Tensor],
    layout: str,
    heads: int,
    dropped: Tensor | None,
    scale: float,
    sparse_mode: int,
) -> Tensor:
    result = torch.empty_like(operands[0], memory_format=torch.contiguous_format)
    query, key, value, written = as_bnsd([*operands, result], layout, heads)
    causal = dropped is not None and sparse_mode == _TOP_LEFT_CAUSAL
    kept = None if dropped is None or causal else dropped == 0
    grouped = query.shape[1] != key.shape[1]
    attended = F.scaled_dot_product_attention(
        query, key, value, kept, is_causal=causal, scale=scale, enable_gqa=grouped
    )
    written.copy_(attended)
    return result


def npu_fusion_attention_v3(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    *,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    sparse_mode: int = 0,
    **_: Any,
) -> tuple[Tensor, ...]:
    result = _attention((query, key, value), input_layout, head_num, atten_mask, scale, sparse_mode)
    # ascir reads only the first result.
    shape = (query.shape[0], head_num, query.shape[input_layout.index("S")], 8)
    statistics = [query.new_empty(shape, dtype=torch.float32) for _ in range(2)]
    counters = [torch.empty(1, dtype=torch.int64) for _ in range(2)]
    return (result, *statistics, query.new_empty(0), *counters)


def npu_fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    num_heads: int,
    input_layout: str,
    sparse_mode: int = 0,
    **_: Any,
) -> tuple[Tensor, Tensor]:
    result = _attention(
        (query, key, value), input_layout, num_heads, atten_mask, scale, sparse_mode
    )
    return result, query.new_empty(0, dtype=torch.float32)


def npu_prompt_flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None = None,
    scale_value: float = 1.0,
    num_heads: int,
    input_layout: str,
    sparse_mode: int = 0,
    **_: Any,
) -> Tensor:
    return _attention(
        (query, key, value), input_layout, num_heads, atten_mask, scale_value, sparse_mode
    )
