"""Defines the modules of sentence-transformers that turn hidden states into one embedding."""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ascir.errors import AscirError, failing_as


def _places(mask: Tensor) -> Tensor:
    return torch.arange(mask.shape[1], device=mask.device)


def _first(mask: Tensor) -> Tensor:
    """Return each row's first token, as [batch, 1]."""
    return mask.int().argmax(1, keepdim=True)


def _at(states: Tensor, places: Tensor) -> Tensor:
    return states.gather(1, places[:, :, None].expand(-1, 1, states.shape[2]))[:, 0]


def _weighted(states: Tensor, weights: Tensor, of_total: Callable[[Tensor], Tensor]) -> Tensor:
    weights = weights.to(torch.promote_types(states.dtype, torch.float32))[:, :, None]
    return ((states * weights).sum(1) / of_total(weights.sum(1).clamp(min=1e-9))).to(states.dtype)


def _last(states: Tensor, mask: Tensor) -> Tensor:
    place = (mask * _places(mask)).amax(1, keepdim=True)
    return _at(states, place) * mask.gather(1, place)


POOLING_MODES: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "cls": lambda x, mask, _: _at(x, _first(mask)),
    "max": lambda x, mask, _: x.masked_fill(mask[:, :, None] == 0, -torch.inf).amax(1),
    "mean": lambda x, mask, _: _weighted(x, mask, lambda total: total),
    "mean_sqrt_len_tokens": lambda x, mask, _: _weighted(x, mask, torch.sqrt),
    "weightedmean": lambda x, mask, at: _weighted(x, mask * (at + 1), lambda total: total),
    "lasttoken": lambda x, mask, _: _last(x, mask),
}
"""Each takes the hidden states, the tokens to pool, and the tokens' positions in their texts."""


def activation_named(name: str, where: str) -> nn.Module:
    """Return the activation of this qualified name. Importing any other could run foreign code."""
    kind = getattr(nn, name.rpartition(".")[2], None) if name.startswith("torch.nn.") else None
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise AscirError(f"{where} names an activation that is not in torch.nn, {name}")
    with failing_as(f"{where} names {name}, which is no activation"):
        return kind()


class Pooling(nn.Module):
    def __init__(self, modes: Sequence[str], include_prompt: bool) -> None:
        super().__init__()
        self.modes, self.include_prompt = tuple(modes), include_prompt

    def forward(self, states: Tensor, mask: Tensor, prompt_length: Tensor | None) -> Tensor:
        positions = _places(mask) - _first(mask)
        if prompt_length is not None:
            mask = mask * (positions >= prompt_length)
        return torch.cat([POOLING_MODES[mode](states, mask, positions) for mode in self.modes], 1)

    def extra_repr(self) -> str:
        return f"{'+'.join(self.modes)}, include_prompt={self.include_prompt}"


class Dense(nn.Module):
    def __init__(self, linear: nn.Linear, activation: nn.Module, use_residual: bool) -> None:
        super().__init__()
        self.linear, self.activation_function = linear, activation
        self.residual: nn.Module | None = nn.Identity() if use_residual else None
        if use_residual and linear.in_features != linear.out_features:
            self.residual = nn.Linear(linear.in_features, linear.out_features, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.activation_function(self.linear(x))
        return y if self.residual is None else y + self.residual(x)


class LayerNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.norm(x)
        return y


class Normalize(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.normalize(x, dim=-1)


class SentenceHead(nn.Module):
    NAME = "sentence_head"
    """Its name in the transformer that holds it."""

    def __init__(self, pooling: Pooling, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.pooling, self.layers = pooling, nn.Sequential(*layers)

    def forward(self, states: Tensor, mask: Tensor, prompt_length: Tensor | None) -> Tensor:
        embedding: Tensor = self.layers(self.pooling(states, mask, prompt_length))
        return embedding

    def summary(self) -> str:
        """Describe the computation without its weights. `repr` would vary with torch."""
        inner = (type(module).__name__ for module in [*self.layers.modules()][1:])
        return ", ".join((f"Pooling({self.pooling.extra_repr()})", *inner))
