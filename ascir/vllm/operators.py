"""Reads the operators that vllm-ascend puts in its graphs as what they compute.

Read against vllm-ascend 0.35.0rc1. Any other custom operator is left as it is.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.nn import functional

from ascir.frontend.example_inputs import recorded_example
from ascir.torch_internals.operators import HigherOrderOperator, qualified_name, schema_of

_TORCHS_OWN = ("aten::", "prims::")


def is_foreign(node: Node) -> bool:
    """Return whether it calls a custom operator, a Triton kernel or a graph of its own."""
    if isinstance(node.target, HigherOrderOperator):
        return True
    name = qualified_name(node.target)
    return name is not None and not name.startswith(_TORCHS_OWN)


def _gemm(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return functional.linear(x, weight, bias)


def _muls_add(x: Tensor, y: Tensor, scale: float) -> Tensor:
    return (x.float() * scale + y.float()).to(x.dtype)


def _normalized(x: Tensor, gamma: Tensor, beta: Tensor | None, eps: float) -> tuple[Tensor, Tensor]:
    """Return RMSNorm over the axes that `gamma` has, and the factor of each row."""
    wide, axes = x.float(), list(range(-gamma.dim(), 0))
    y = functional.rms_norm(wide, gamma.shape, gamma.float(), eps)
    factor = (wide.square().mean(axes, keepdim=True) + eps).rsqrt()
    return (y if beta is None else y + beta).to(x.dtype), factor


def _rms_norm(self: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    return _normalized(self, gamma, None, epsilon)


def _gemma_rms_norm(x: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    return _normalized(x, 1 + gamma.float(), None, epsilon)


def _add_rms_norm(x1: Tensor, x2: Tensor, gamma: Tensor, epsilon: float) -> tuple[Tensor, ...]:
    return _add_rms_norm_bias(x1, x2, gamma, None, epsilon)


def _add_rms_norm_bias(
    x1: Tensor, x2: Tensor, gamma: Tensor, beta: Tensor | None, epsilon: float
) -> tuple[Tensor, ...]:
    return *_normalized(total := x1 + x2, gamma, beta, epsilon), total


def _swiglu(self: Tensor, dim: int) -> Tensor:
    gate, up = self.chunk(2, dim)
    return functional.silu(gate) * up


def _rotated(
    rows: Tensor, query: Tensor, key: Tensor, head_size: int, is_neox_style: bool
) -> tuple[Tensor, ...]:
    """Turn the first channels of each head by a token's row of cosines and then sines."""
    cos, sin = rows.float().unsqueeze(1).chunk(2, -1)
    width = rows.shape[-1]

    def turn(x: Tensor) -> Tensor:
        heads = x.reshape(x.shape[0], -1, head_size)
        part = heads[..., :width].float()
        a, b = part.chunk(2, -1) if is_neox_style else (part[..., ::2], part[..., 1::2])
        halves = a * cos - b * sin, b * cos + a * sin
        turned = torch.cat(halves, -1) if is_neox_style else torch.stack(halves, -1).flatten(-2)
        return torch.cat((turned.to(x.dtype), heads[..., width:]), -1).reshape(x.shape)

    return turn(query), turn(key)


_MEANINGS: dict[str, Callable[..., Any]] = {
    "vllm::unquantized_gemm": _gemm,
    "vllm::muls_add": _muls_add,
    "npu::npu_rms_norm": _rms_norm,
    "npu::npu_add_rms_norm": _add_rms_norm,
    "npu::npu_swiglu": _swiglu,
    "_C_ascend::npu_add_rms_norm_bias": _add_rms_norm_bias,
    "_C_ascend::npu_gemma_rms_norm": _gemma_rms_norm,
}
_ROPE = "vllm::npu_rotary_embedding"


def read_operators(graph: Graph) -> None:
    """Replace each known operator by a function in plain PyTorch."""
    for node in list(graph.nodes):
        if (name := qualified_name(node.target)) == _ROPE:
            _read_rope(node, _arguments(node))
        elif name in _MEANINGS:
            given, meaning = _arguments(node), _MEANINGS[name]
            # Another release may give the operator another argument, and so another meaning.
            if len(given) == len(inspect.signature(meaning).parameters):
                node.target, node.args, node.kwargs = meaning, tuple(given.values()), {}


def _arguments(node: Node) -> dict[str, Any]:
    parameters = schema_of(getattr(node.target, "default", node.target)).arguments
    by_position = dict(zip((p.name for p in parameters), node.args, strict=False))
    return {p.name: p.default_value for p in parameters} | by_position | dict(node.kwargs)


def _read_rope(node: Node, given: dict[str, Any]) -> None:
    """Make the lookup a node of its own, which the layers can then share."""
    names = ("positions", "cos_sin_cache", "rotary_dim", "query", "key", "head_size")
    positions, table, width, *operands = map(given.pop, (*names, "is_neox_style"))
    indices, rows = recorded_example(positions), recorded_example(table)
    if (
        any(x is not None for x in given.values())
        or indices.dim() != 1
        or rows.shape[1:] != (width,)
    ):
        return
    with node.graph.inserting_before(node), rows.fake_mode:
        lookup = node.graph.call_function(torch.index_select, (table, 0, positions))
        lookup.meta.update(node.meta, example_value=rows.index_select(0, indices))
    node.target, node.args, node.kwargs = _rotated, (lookup, *operands), {}
