"""Some of torch_npu's operators, computed with ATen, for the simulator and for stored modules.

Modules from earlier releases call these by name, for sizes outside the vendor's contract. The
compiler emits each operator's `means`, which shares no code with them, so each checks the other.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ascir.runtime import collectives, host_reads

_TOP_LEFT_CAUSAL, _BOTTOM_RIGHT_CAUSAL, _BAND = 2, 3, 4
_TO_BNSD = {"BNSD": (0, 1, 2, 3), "BSND": (0, 2, 1, 3), "SBH": (1, 2, 0, 3)}


def npu_grouped_matmul(
    x: Sequence[Tensor],
    weight: Sequence[Tensor],
    *,
    bias: Sequence[Tensor] | None = None,
    **given: Any,
) -> list[Tensor]:
    if (counts := given.get("group_list")) is not None:
        scales, offsets = (given.get(f"antiquant_{name}") for name in ("scale", "offset"))

        def matmul(number: int, rows: Tensor) -> Tensor:
            matrix = weight[0][number].float()
            if scales and offsets:
                matrix = (matrix + offsets[0][number]) * scales[0][number]
            product = rows.float() @ matrix
            return (product + bias[0][number] if bias else product).to(rows.dtype)

        runs = enumerate(x[0].split(counts.tolist()))
        parts = [matmul(number, rows) for number, rows in runs if len(rows) or not number]
        return [torch.cat(parts)]
    if not bias:
        return list(map(torch.mm, x, weight))
    return [
        torch.addmm(b, a.to(b.dtype), w.to(b.dtype)).to(a.dtype)
        for a, w, b in zip(x, weight, bias, strict=True)
    ]


def npu_mm_all_reduce_base(
    x1: Tensor, x2: Tensor, hcom: str, *, bias: Any = None, x3: Any = None, **_: Any
) -> Tensor:
    part = F.linear(x1, x2.t(), bias).contiguous()
    return collectives.summed(part if x3 is None else part.add_(x3), hcom)


def as_bnsd(operands: Sequence[Tensor], layout: str, heads: int) -> list[Tensor]:
    """View the tensors as [batch, heads, length, depth]. The first has the query's shape."""
    if layout == "SBH":
        depth = operands[0].shape[2] // heads
        operands = [x.unflatten(2, (x.shape[2] // depth, depth)) for x in operands]
    return [x.permute(_TO_BNSD[layout]) for x in operands]


def kept_keys(query: Tensor, key: Tensor, given: Any) -> Tensor | None:
    """Return true where a query in BNSD keeps a key, or None if each keeps all."""
    (queries, keys), mode = (query.shape[2], key.shape[2]), given.get("sparse_mode")
    if (dropped := given.get("atten_mask")) is None:
        return None
    if mode not in (_TOP_LEFT_CAUSAL, _BOTTOM_RIGHT_CAUSAL, _BAND):
        return dropped == 0  # type: ignore[no-any-return]
    shift = 0 if mode == _TOP_LEFT_CAUSAL else keys - queries
    before, after = (given["pre_tockens"], given["next_tockens"]) if mode == _BAND else (None, 0)
    kept = query.new_ones(queries, keys, dtype=torch.bool).tril(shift + after)
    return kept if before is None else kept.triu(shift - before)


def _attention(operands: Sequence[Tensor], heads: int, scale: float, given: Any) -> Tensor:
    result = torch.empty_like(operands[0], memory_format=torch.contiguous_format)
    query, key, value, written = as_bnsd([*operands, result], given["input_layout"], heads)
    causal = given.get("atten_mask") is not None and given.get("sparse_mode") == _TOP_LEFT_CAUSAL
    causal &= given.get("pse") is None
    kept = None if causal else kept_keys(query, key, given)
    if (bias := given.get("pse")) is not None:
        kept = bias * scale if kept is None else (bias * scale).where(kept, -math.inf)
    grouped = query.shape[1] != key.shape[1]
    attended = F.scaled_dot_product_attention(
        query, key, value, kept, is_causal=causal, scale=scale, enable_gqa=grouped
    )
    written.copy_(attended)
    return result


def npu_fusion_attention_v3(
    query: Tensor, key: Tensor, value: Tensor, head_num: int, input_layout: str, **given: Any
) -> tuple[Tensor, ...]:
    given["input_layout"] = input_layout
    result = _attention((query, key, value), head_num, given.get("scale", 1.0), given)
    # The gradient below reads no statistic, and runs under the same guards.
    batch, queries = (query.shape[input_layout.index(axis)] for axis in "BS")
    shape = (batch, head_num, queries, 8)
    statistics = [query.new_empty(shape, dtype=torch.float32) for _ in range(2)]
    counters = [torch.empty(1, dtype=torch.int64) for _ in range(2)]
    return (result, *statistics, query.new_empty(0), *counters)


def npu_fusion_attention(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    return (*npu_fusion_attention_v3(*args, **kwargs)[:4], 0, 0, 0)


def scores_of(query: Tensor, key: Tensor, scale: float, given: Any) -> Tensor:
    """Return the scores of operands in BNSD, in f32, with -inf for a key that is dropped."""
    keys = key.float().repeat_interleave(query.shape[1] // key.shape[1], 1)
    scores, kept = query.float() @ keys.mT * scale, kept_keys(query, key, given)
    return scores if kept is None else scores.where(kept, -math.inf)


def attention_gradients(
    operands: Sequence[Tensor], weights: Tensor, heads: int, layout: str, given: Any
) -> tuple[Any, ...]:
    """Return the gradients from query, key, value, the result's gradient and a softmax in BNSD."""
    results = [torch.empty_like(x, memory_format=torch.contiguous_format) for x in operands[:3]]
    tensors = as_bnsd([*operands, given["attention_in"]], layout, heads)
    query, key, value, gradient, attended = (x.float() for x in tensors)
    groups = heads // key.shape[1]
    key, value = (x.repeat_interleave(groups, 1) for x in (key, value))
    of_weights = gradient @ value.mT - (gradient * attended).sum(-1, keepdim=True)
    of_scores = weights * of_weights * given.get("scale_value", 1.0)
    found = of_scores @ key, of_scores.mT @ query, weights.mT @ gradient
    for written, by_head in zip(as_bnsd(results, layout, heads), found, strict=True):
        written.copy_(by_head.unflatten(1, (written.shape[1], heads // written.shape[1])).sum(2))
    return (*results, None, query.new_empty(0))


def npu_fusion_attention_grad(*args: Any, **given: Any) -> tuple[Any, ...]:
    *operands, heads, layout = args
    query, key = as_bnsd(operands[:2], layout, heads)
    weights = scores_of(query, key, given.get("scale_value", 1.0), given).softmax(-1)
    return attention_gradients(operands, weights, heads, layout, given)


def gathered(cache: Tensor, table: Tensor, query: Tensor, layout: str) -> Tensor:
    """Return the blocks of each sequence end to end, in the query's layout."""
    if cache.dim() == 4:
        by_head = cache[table].transpose(1, 2).flatten(2, 3)
    else:
        by_head = cache[table].flatten(1, 2).unflatten(2, (-1, query.shape[3])).transpose(1, 2)
    return by_head.permute(_TO_BNSD[layout]).contiguous()


def npu_fused_infer_attention_score(query: Tensor, key: Tensor, value: Tensor, **given: Any) -> Any:
    if (table := given.get("block_table")) is not None:
        key, value = (gathered(x, table, query, given["input_layout"]) for x in (key, value))
    result = _attention((query, key, value), given["num_heads"], given.get("scale", 1.0), given)
    return result, query.new_empty(0, dtype=torch.float32)


def npu_prompt_flash_attention(query: Tensor, key: Tensor, value: Tensor, **given: Any) -> Tensor:
    return _attention((query, key, value), given["num_heads"], given.get("scale_value", 1.0), given)


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _rounded(result: Tensor, like: Tensor) -> Tensor:
    return result.to(like.dtype).contiguous()


def _rstd(x: Tensor, rank: int, epsilon: float) -> Tensor:
    """Return the reciprocal root mean square over the last `rank` axes."""
    return torch.rsqrt(x.square().mean(tuple(range(-rank, 0)), keepdim=True) + epsilon)


def _standardized(x: Tensor, rank: int, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    # ATen's own norms warn or raise on some empty tensors.
    axes = tuple(range(-rank, 0))
    mean = x.mean(axes, keepdim=True)
    centered = x - mean
    centered -= centered.mean(axes, keepdim=True)  # The rounding error of the first mean.
    rstd = _rstd(centered, rank, epsilon)
    return centered * rstd, mean, rstd


def npu_rms_norm(input: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    x = _widened(input)
    rstd = _rstd(x, gamma.dim(), epsilon)
    return _rounded(x * rstd * gamma, input), rstd.float()


def npu_add_rms_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float = 1e-6
) -> tuple[Tensor, Tensor, Tensor]:
    total = _rounded(x1 + x2, x1)
    return (*npu_rms_norm(total, gamma, epsilon), total)


def npu_add_layer_norm(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor, epsilon: float = 1e-5, **_: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    total = _rounded(x1 + x2, x1)
    normal, mean, rstd = _standardized(_widened(total), gamma.dim(), epsilon)
    return _rounded(normal * gamma + beta, x1), mean.float(), rstd.float(), total


def npu_group_norm_silu(
    input: Tensor, weight: Tensor | None, bias: Tensor | None, group: int, eps: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    batch, channels, positions = *input.shape[:2], math.prod(input.shape[2:])
    grouped = _widened(input).reshape(batch, group, channels // group * positions)
    normal, mean, rstd = _standardized(grouped, 1, eps)
    normal = normal.reshape(batch, channels, positions)
    if weight is not None:
        normal = normal * weight[:, None]
    if bias is not None:
        normal = normal + bias[:, None]
    result = _rounded(F.silu(normal).reshape(input.shape), input)
    like = input if weight is None or bias is None else weight
    return result, _rounded(mean.squeeze(2), like), _rounded(rstd.squeeze(2), like)


def _halves(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    half = x.shape[dim] // 2
    return x.narrow(dim, 0, half), x.narrow(dim, half, half)


def npu_rotary_mul(
    input: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: None = None
) -> Tensor:
    x = _widened(input)
    if rotary_mode == "half":
        first, second = _halves(x, -1)
        turned = torch.cat((-second, first), -1)
    else:
        turned = torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)
    # torch_npu casts the tables to the input's dtype, so wider ones lose their extra bits.
    return _rounded(x * r1.to(input.dtype) + turned * r2.to(input.dtype), input)


def npu_fast_gelu(input: Tensor) -> Tensor:
    x = _widened(input)
    return _rounded(x * torch.sigmoid(1.702 * x), input)


def _gelu(x: Tensor, approximate: str) -> Tensor:
    # oneDNN's f32 kernel gives NaN for infinity on some processors, where the narrow ones do not.
    return torch.where(x == math.inf, x, F.gelu(x, approximate=approximate))


def npu_gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    return _rounded(_gelu(_widened(input), approximate), input)


def npu_swiglu(input: Tensor, dim: int = -1) -> Tensor:
    gate, linear = _halves(_widened(input), dim)
    return _rounded(F.silu(gate) * linear, input)


def npu_geglu(
    input: Tensor, dim: int = -1, approximate: int = 1, activate_left: bool = False
) -> tuple[Tensor, Tensor]:
    left, right = _halves(_widened(input), dim)
    gate, linear = (left, right) if activate_left else (right, left)
    activated = _gelu(gate, "tanh" if approximate else "none")
    return _rounded(activated * linear, input), _rounded(activated, input)


def npu_scatter_pa_kv_cache(
    key: Tensor, value: Tensor, keys: Tensor, values: Tensor, slots: Tensor, cache_mode: str
) -> None:
    """Write the rows, and skip a negative slot, which only a captured step can have."""
    sources = None
    if host_reads.is_capturing(slots.device) and len(slots):
        # A graph cannot count the rows, so a skipped one repeats the write of a row that is kept.
        own = torch.arange(len(slots), device=slots.device)
        sources = torch.where(slots < 0, slots.argmax(), own)
        slots = slots[sources]
    for cache, rows in ((keys, key), (values, value)):
        place = (slots // cache.shape[1], slots % cache.shape[1])
        if sources is not None:  # If none is kept, the last slot gets what it holds.
            rows = torch.where(slots[:, None, None] < 0, cache[-1, -1], rows[sources])
        cache.index_put_(place, rows)
