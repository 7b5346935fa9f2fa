"""Defines ascir's own operators in PyTorch. They run this way wherever no kernel takes them.

`ascir/dialects/npu/recurrent` says what each computes.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ascir import own_operators

_CHUNK = 64
Results = tuple[Tensor, Tensor]


def _wide(*tensors: Tensor | None) -> torch.dtype:
    is_double = any(x is not None and x.dtype is torch.float64 for x in tensors)
    return torch.float64 if is_double else torch.float32


def _causal_conv_results(state: Any, x: Tensor, weight: Tensor, *_: Any) -> Results:
    return x.new_empty(x.shape), x.new_empty(x.shape[0], *weight.shape)


def _causal_conv(
    state: Tensor | None, x: Tensor, weight: Tensor, bias: Tensor | None, silu: bool
) -> Results:
    (width, channels), wide = weight.shape, _wide(x, weight)
    whole = F.pad(x, (0, 0, width, 0)) if state is None else torch.cat([state, x], 1)
    taps, inputs = weight.to(wide), whole.to(wide)
    y = taps.new_zeros(channels) if bias is None else bias.to(wide)
    for n, tap in enumerate(taps, 1):
        y = y.addcmul(inputs[:, n : n + x.shape[1]], tap)
    window = whole[:, -width:].clone(memory_format=torch.contiguous_format)
    return (F.silu(y) if silu else y).to(x.dtype).contiguous(), window


def _delta_rule_results(state: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Results:
    batch, heads, depth = value.shape[0], *value.shape[2:]
    shape = batch, heads, key.shape[-1], depth
    return value.new_empty(value.shape), value.new_empty(shape, dtype=_wide(value))


def _delta_rule(
    state: Tensor | None,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    decay: Tensor,
    beta: Tensor | None,
    scale: float,
    eps: float | None,
) -> Results:
    out, last = _delta_rule_results(state, query, key, value)
    last = last.zero_() if state is None else last.copy_(state)

    def by_head(x: Tensor) -> Tensor:
        columns = x.to(last.dtype) if x.dim() == 4 else x.to(last.dtype)[..., None]
        return columns.transpose(1, 2)

    q, k, v, g = map(by_head, (query, key, value, decay))
    if eps is not None:
        q, k = (x * (x.square().sum(-1, keepdim=True) + eps).rsqrt() for x in (q, k))
    q, k = (x.repeat_interleave(v.shape[1] // x.shape[1], 1) for x in (q * scale, k))
    operands = [q, k, v, g, *([] if beta is None else [by_head(beta)])]
    # Decays that differ by channel do not factor out of a chunk's matmuls.
    size = _CHUNK if decay.dim() == 3 else 1
    for start in range(0, value.shape[1], size):
        chunk = (x[:, :, start : start + size] for x in operands)
        o, last = (_one_token if size == 1 or value.shape[1] == 1 else _one_chunk)(last, *chunk)
        out[:, start : start + size] = o.transpose(1, 2)
    return out, last


def _one_token(
    state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor | None = None
) -> Results:
    state = state * g.exp().mT
    state = state.addcmul(k.mT, v if beta is None else beta * (v - k @ state))
    return q @ state, state


def _one_chunk(
    state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor | None = None
) -> Results:
    since_start = g.cumsum(2)
    between = (since_start - since_start.mT).tril().exp().tril()
    if beta is not None:
        system, missing = beta * (k @ k.mT) * between, v - since_start.exp() * (k @ state)
        v = torch.linalg.solve_triangular(system, beta * missing, upper=False, unitriangular=True)
    out = since_start.exp() * (q @ state) + ((q @ k.mT) * between) @ v
    whole = since_start[:, :, -1:]
    return out, state * whole.exp() + (k * (whole - since_start).exp()).mT @ v


def _selective_scan_results(state: Any, x: Tensor, dt: Tensor, a: Tensor, *_: Any) -> Results:
    return x.new_empty(x.shape, dtype=_wide(x)), x.new_empty(x.shape[0], *a.shape, dtype=_wide(x))


def _selective_scan(state: Tensor | None, *operands: Tensor) -> Results:
    out, last = _selective_scan_results(state, *operands)
    last = last.zero_() if state is None else last.copy_(state)
    x, dt, a, b, c = (operand.to(last.dtype) for operand in operands)
    for n in range(x.shape[1]):
        step = dt[:, n, :, None]
        last.mul_((step * a).exp()).addcmul_(step * x[:, n, :, None], b[:, n, None])
        out[:, n] = (last * c[:, n, None]).sum(-1)
    return out, last


_LIBRARY = torch.library.Library(own_operators.NAMESPACE, "FRAGMENT")


def _define(schema: str, run: Callable[..., Results], results: Callable[..., Results]) -> Any:
    name = _LIBRARY.define(schema.partition("::")[2])
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    _LIBRARY.impl(name, results, "Meta")
    return getattr(torch.ops.ascir, name).default


causal_conv = _define(own_operators.CAUSAL_CONV, _causal_conv, _causal_conv_results)
delta_rule = _define(own_operators.DELTA_RULE, _delta_rule, _delta_rule_results)
selective_scan = _define(own_operators.SELECTIVE_SCAN, _selective_scan, _selective_scan_results)
