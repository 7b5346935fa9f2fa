"""Makes a model that runs the same code as another, with little memory and time.

How a model uses its cache does not depend on its weights. So probes and checks run on a sketch,
whose large weights are random and take almost no memory.
"""

import copy
import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ascir.checkpoints.deferred import LARGE
from ascir.checkpoints.quantized.layers import QuantizedLinear

_RANK = 64


def _random(*shape: int, dtype: torch.dtype) -> nn.Parameter:
    return nn.Parameter((torch.randn(shape) / shape[-1] ** 0.5).to(dtype), requires_grad=False)


class _LowRank(nn.Module):
    def __init__(self, first: Tensor, second: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.first, self.second, self.bias = first, second, bias
        self.in_features, self.out_features = first.shape[1], second.shape[0]

    @property
    def weight(self) -> Tensor:
        return self.second @ self.first

    def forward(self, x: Tensor, experts: Tensor | None = None) -> Tensor:
        return F.linear(F.linear(x, self.first), self.second, self.bias)


def sketch(model: Any, dtype: torch.dtype | None = None) -> dict[int, Any]:
    """Return stand-ins for the large layers and weights, by `id`, as `deepcopy` takes them.

    Each has `dtype`, or else that of what it stands for.
    """
    # Layers of one shape share their numbers, unless they are neighbours such as K and V.
    random = functools.cache(lambda role, *shape, dtype: _random(*shape, dtype=dtype))
    found: dict[int, Any] = {}
    for name, layer in model.named_modules():
        role = name.rpartition(".")[2]
        is_large = type(layer) is nn.Linear and layer.in_features * layer.out_features >= LARGE
        if is_large or isinstance(layer, QuantizedLinear):
            own = dtype or layer.weight.dtype
            first = random(role, _RANK, layer.in_features, dtype=own)
            second = random(role, layer.out_features, _RANK, dtype=own)
            bias = None if layer.bias is None else random(role, layer.out_features, dtype=own)
            found[id(layer)] = _LowRank(first, second, bias)
            continue
        for part, weight in layer.named_parameters(recurse=False):
            if weight.numel() >= LARGE and weight.is_floating_point() and weight.dim() > 1:
                own, (*experts, rows, columns) = dtype or weight.dtype, weight.shape
                if experts:
                    view = random(part, rows, columns, dtype=own).expand(weight.shape)
                else:  # Each row is the last one, shifted.
                    view = random(part, rows + columns, dtype=own).as_strided(weight.shape, (1, 1))
                found[id(weight)] = nn.Parameter(view, requires_grad=False)
    return found


def sketched(model: Any) -> Any:
    """Return a sketch that shares the small weights, or the model if all are small floats."""
    if not (stand_ins := sketch(model)):
        return model
    return copy.deepcopy(model, {id(x): x for x in model.parameters()} | stand_ins)
