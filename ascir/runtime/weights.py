"""Tracks who owns a program's weights, which share storage, and how they reach a device.

Either all of them are shared with a model, or all are the program's own.
"""

from __future__ import annotations

import collections
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import torch

from ascir.checkpoints.origin import Origin
from ascir.runtime.memory import Layout, has_memory, storage_bytes, storage_key
from ascir.runtime.reloading import aliases_of
from ascir.runtime.repacking import is_replaced, restored
from ascir.runtime.shared_tensors import SharedTensors
from ascir.torch_internals.dispatch import FakeTensor, is_traceable_wrapper_subclass


def has_data(value: Any) -> bool:
    return not isinstance(value, torch.Tensor) or not (
        value.is_meta or isinstance(value, FakeTensor)
    )


def storage_groups(values: Mapping[str, Any]) -> list[list[str]]:
    """Group the names by their tensors' storage."""
    groups = collections.defaultdict(list)
    for name, value in values.items():
        groups[storage_key(value) or name].append(name)
    return list(groups.values())


def are_one_tensor(values: Mapping[str, Any], names: Sequence[str]) -> bool:
    """Return whether these names, which share a storage, also have one layout."""
    return len(names) == 1 or len({Layout.of(values[name]) for name in names}) == 1


def parts_of(values: Mapping[str, Any], kept: Container[str] = ()) -> dict[str, Any]:
    """Replace each wrapper with the plain tensors inside it, such as `fc.weight.qdata`."""
    parts = {}
    for name, value in values.items():
        if name in kept or not is_traceable_wrapper_subclass(value):
            parts[name] = value
        else:
            inner = {f"{name}.{x}": getattr(value, x) for x in value.__tensor_flatten__()[0]}
            parts |= parts_of({x: v for x, v in inner.items() if isinstance(v, torch.Tensor)})
    return parts


def stored_bytes(values: Mapping[str, Any]) -> int:
    firsts = (values[names[0]] for names in storage_groups(values))
    return sum(int(x.untyped_storage().nbytes()) for x in firsts if storage_key(x))


@dataclass(frozen=True)
class Weights:
    values: Mapping[str, Any]
    persistent: frozenset[str]
    """The names that the model's `state_dict` has."""
    on_host: frozenset[str]
    """The names of the weights that stay on the CPU, whichever device the program runs on."""
    origin: Origin | None = None
    schemes: Mapping[str, str] = field(default_factory=dict)
    """The scheme of each wrapper whose parts are weights. The code was compiled for it."""
    model_prefix: str = ""
    """The prefix of the model's own names. A tensor without it, such as a cache, is private."""

    @property
    def is_shared(self) -> bool:
        return isinstance(self.values, SharedTensors)

    @property
    def absent(self) -> list[str]:
        """The names of the meta and fake tensors."""
        return [
            name
            for name, value in self.values.items()
            if not (has_data(value) or is_replaced(value))
        ]

    def device_of(self, name: str, device: torch.device) -> torch.device:
        return torch.device("cpu") if name in self.on_host else device

    def under(self, prefix: str) -> Weights:
        """Return the weights whose names start with the prefix, named without it."""

        def inside(names: Iterable[str]) -> list[str]:
            return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]

        values = {name: self.values[prefix + name] for name in inside(self.values)}
        persistent, on_host = frozenset(inside(self.persistent)), frozenset(inside(self.on_host))
        schemes = {name: self.schemes[prefix + name] for name in inside(self.schemes)}
        return Weights(values, persistent, on_host, None, schemes)

    def beside(self, others: Weights) -> Weights:
        values, persistent = {**self.values, **others.values}, self.persistent | others.persistent
        return replace(
            self, values=values, persistent=persistent, on_host=self.on_host | others.on_host
        )

    def as_its_own(self) -> Weights:
        """Take ownership of tensors that nobody else holds, such as those just read from a file."""
        return replace(self, values=aliases_of(self.values))

    @torch.inference_mode(False)
    def restored(self, device: torch.device) -> Weights:
        """Return the weights with the elements of those that were replaced by a copy in NZ."""
        is_plain = not any(map(is_replaced, self.values.values()))
        return self if is_plain else replace(self, values=restored(self.values, device))

    def to(self, device: torch.device) -> Weights:
        """Return the weights on the device. If any must move, all become the program's own."""
        real = {n: x for n, x in self.values.items() if isinstance(x, torch.Tensor) and has_data(x)}
        is_there = all(x.device == self.device_of(name, device) for name, x in real.items())
        return self if is_there else self.snapshot(device)

    @torch.inference_mode(False)  # Weights outlive the caller's mode.
    def snapshot(self, device: torch.device) -> Weights:
        """Return copies that nobody else holds. Weights that shared storage still do."""
        copies = dict(self.values)
        for names in storage_groups(copies):
            first, home = copies[names[0]], self.device_of(names[0], device)
            if not isinstance(first, torch.Tensor) or not has_data(first):
                continue
            # A copy of the tensor alone could have other strides, which the program may observe.
            is_whole = not has_memory(first) or first.is_contiguous() or first.is_quantized
            if is_whole and are_one_tensor(copies, names):
                copies |= dict.fromkeys(names, first.detach().to(home, copy=True))
            else:
                base = storage_bytes(first).to(home, copy=True)
                copies |= {name: Layout.of(copies[name]).over(base) for name in names}
        return replace(self, values=copies)

    @torch.inference_mode(False)
    @torch.no_grad()
    def join(self, groups: Iterable[tuple[Sequence[str], int]], copies: bool = True) -> None:
        """Lay owned weights end to end along an axis, so that `concatenated` need not copy them.

        It changes `values` in place, so that the old tensors go one group at a time.
        Without `copies` the elements are left undefined.
        """
        values = cast("dict[str, Any]", self.values)
        free = {names[0] for names in storage_groups(values) if len(names) == 1}
        for names, axis in groups:
            parts = [values[name] for name in names]
            is_plain = all(type(x) is torch.Tensor and has_memory(x) for x in parts)
            if is_plain and len(free.intersection(names)) == len(names):
                widths = [part.shape[axis] for part in parts]
                shape = list(parts[0].shape)
                shape[axis] = sum(widths)
                whole = torch.cat(parts, axis) if copies else parts[0].new_empty(shape)
                values.update(zip(names, whole.split(widths, axis), strict=True))
                free.difference_update(names)
