"""Finds the weight of the model that each stored layer is, or is a part of."""

import collections
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ascir.checkpoints.deferred import Pieces, lazy_zeros
from ascir.checkpoints.quantized import layout
from ascir.checkpoints.quantized.meaning import Format, Quantized
from ascir.checkpoints.quantized.stored import Shards, StoredLayer
from ascir.checkpoints.sources import library
from ascir.errors import AscirError

_EXPERT = re.compile(r"experts\.(\d+)\.(gate_proj|w1|up_proj|w3|down_proj|w2)$")
_ROLES = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}


@dataclass(frozen=True)
class Projection:
    """A linear layer of the model, or one weight of its experts."""

    name: str
    shape: tuple[int, ...]
    """That of the model's parameter."""
    is_transposed: bool
    """Whether the parameter has its inputs before its outputs."""
    form: Format
    stored: Sequence[Sequence[StoredLayer]]
    """For each expert, or for all at once, the layers whose outputs it has side by side."""
    has_bias: bool = False

    @property
    def is_of_experts(self) -> bool:
        return len(self.shape) == 3

    @property
    def parameter(self) -> str:
        return self.name if self.is_of_experts else f"{self.name}.weight"

    def first(self) -> Quantized:
        return self.form.read(self.stored[0][0])

    def checked(self) -> Iterator[list[Quantized]]:
        """Yield what each entry of `stored` means. Refuse what one weight cannot hold."""
        scheme = self.first().scheme
        for layers in self.stored:
            parts = list(map(self.form.read, layers))
            for layer, part in zip(layers, parts, strict=True):
                layer.check_all_taken()
                if self.has_bias and part.bias is None:
                    layer.type_of("bias")
                if part.scheme != scheme or not _have_one_input(part, parts[0]):
                    raise AscirError(
                        f"'{layer.name}' is quantised unlike other layers of {self.name}, "
                        "which the model holds in one weight"
                    )
            yield parts

    def widened(self, dtype: torch.dtype) -> Iterator[Tensor]:
        """Yield the parameter in pieces, from small floats."""
        for layers in self.stored:
            parts = (self.form.read(x).widened(x.shape[-2], dtype) for x in layers)
            for matrix in map(torch.cat, zip(*parts, strict=True)):
                oriented = matrix.T if self.is_transposed else matrix
                yield oriented[None] if self.is_of_experts else oriented

    def tensors(self, dtype: torch.dtype) -> tuple[dict[str, Tensor], dict[str, Pieces]]:
        """Return the tensors of its `QuantizedLinear`, and what reads those that are deferred."""
        small: list[dict[str, Tensor]] = []
        large: dict[str, Tensor] = {}
        for layers, parts in zip(self.stored, self.checked(), strict=True):
            whole = layout.joined(parts, layers)
            small.append({**whole.of_input, **({} if whole.bias is None else {"bias": whole.bias})})
            large |= {name: x.to("meta") for name, x in layout.factors_of(whole, dtype).items()}
        large["levels"] = layout.blank_levels(whole, layers)
        experts = self.shape[:-2]
        tensors = {name: lazy_zeros((*experts, *x.shape), x.dtype) for name, x in large.items()}
        for name, like in collections.ChainMap(*small).items():
            # An expert that has no order of its own keeps the natural one.
            neutral = torch.arange(len(like)) if name == "order" else torch.zeros_like(like)
            each = [x.get(name, neutral + (name == "smoothing")) for x in small]
            tensors[name] = torch.stack(each) if experts else each[0]
        return tensors, {x: functools.partial(self._read, x, large[x], dtype) for x in large}

    def _read(self, name: str, like: Tensor, dtype: torch.dtype) -> Iterator[Tensor]:
        for layers in self.stored:
            whole = layout.joined(list(map(self.form.read, layers)), layers)
            if name == "levels":
                tensor = layout.levels_of(whole, layers[0])
            else:
                tensor = layout.factors_of(whole, dtype).get(name, torch.zeros(like.shape))
            yield tensor[None] if self.is_of_experts else tensor


def _have_one_input(left: Quantized, right: Quantized) -> bool:
    ours, theirs = left.of_input, right.of_input
    return ours.keys() == theirs.keys() and all(torch.equal(x, theirs[k]) for k, x in ours.items())


def find_projections(
    skeleton: Any,
    rename: Callable[[str], tuple[str, object]],
    form: Format,
    shards: Shards,
    layers: Mapping[str, Mapping[str, str]],
) -> tuple[list[Projection], list[str]]:
    """Return the projections, and the names of the layers for which the model has no place."""
    modules, parameters = dict(skeleton.named_modules()), skeleton.state_dict()
    found, unplaced = [], []
    experts: dict[str, dict[tuple[int, str], str]] = collections.defaultdict(dict)

    def stored(name: str, shape: Sequence[int], is_transposed: bool) -> StoredLayer:
        shape = (*shape[:-2], shape[-1], shape[-2]) if is_transposed else shape
        own = rename(f"{name}.weight")[0].removesuffix(".weight")
        return StoredLayer(shards, (name, own), layers[name], shape)

    for name in layers:
        parameter, converter = rename(f"{name}.weight")
        own, owner = (
            parameter.removesuffix(".weight"),
            parameter.rpartition("experts")[0] + "experts",
        )
        if converter is None and parameter in parameters:
            shape, is_transposed = (
                tuple(parameters[parameter].shape),
                _is_transposed(modules[own], name),
            )
            layer, has_bias = stored(name, shape, is_transposed), f"{own}.bias" in parameters
            found.append(Projection(own, shape, is_transposed, form, [[layer]], has_bias))
        elif (match := _EXPERT.search(name)) and hasattr(modules.get(owner), "has_gate"):
            experts[owner][int(match[1]), _ROLES.get(match[2], match[2])] = name
        elif converter is None and own in parameters and hasattr(modules.get(owner), "has_gate"):
            shape, is_transposed = tuple(parameters[own].shape), modules[owner].is_transposed
            layer = stored(name, shape, is_transposed)
            found.append(Projection(own, shape, is_transposed, form, [[layer]]))
        elif parameter in parameters:
            raise AscirError(f"'{name}' is quantised, but transformers would cut or join it")
        else:
            unplaced.append(name)
    for owner, names in experts.items():
        module = modules[owner]
        if (
            module.has_bias
            or not module.is_concatenated
            or getattr(module, "has_post_expert_norm", 0)
        ):
            raise AscirError(
                f"ascir implements no quantised {type(module).__name__}, as {owner} is"
            )
        first = ("gate_proj", "up_proj") if module.has_gate else ("up_proj",)
        weights = {
            "gate_up_proj" if module.has_gate else "up_proj": first,
            "down_proj": ("down_proj",),
        }
        for attribute, roles in weights.items():
            whole = getattr(module, attribute)
            keys = [[(number, role) for role in roles] for number in range(len(whole))]
            if not any(key in names for row in keys for key in row):
                continue
            if lacking := [key for row in keys for key in row if key not in names]:
                number, role = lacking[0]
                raise AscirError(f"{owner} has no quantised {role} for expert {number}")
            part = whole[0].chunk(len(roles), 1 if module.is_transposed else 0)[0].shape
            rows = [[stored(names.pop(x), part, module.is_transposed) for x in row] for row in keys]
            found.append(
                Projection(
                    f"{owner}.{attribute}", tuple(whole.shape), module.is_transposed, form, rows
                )
            )
        if names:
            raise AscirError(f"'{min(names.values())}' is of an expert that {owner} lacks")
    return found, unplaced


def _is_transposed(module: nn.Module, name: str) -> bool:
    """Return whether a linear layer is a `Conv1D`. Refuse a module that is no linear layer."""
    conv1d = library("transformers.pytorch_utils").Conv1D
    if type(module).forward not in (nn.Linear.forward, conv1d.forward):
        raise AscirError(f"'{name}' is a quantised {type(module).__name__}, which ascir lacks")
    return isinstance(module, conv1d)
