"""A program's weights: which share storage, how they reach a device, and how they are swapped."""

from __future__ import annotations

import collections
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from ascir.errors import AscirError, suggestion
from ascir.runtime.memory import (
    Layout,
    bytes_under,
    has_memory,
    one_layer,
    same_values,
    storage_key,
)


def has_data(value: Any) -> bool:
    return not isinstance(value, torch.Tensor) or not (
        value.is_meta or isinstance(value, FakeTensor)
    )


def storage_groups(values: Mapping[str, Any]) -> list[list[str]]:
    """The names, with those together whose tensors have one storage."""
    groups = collections.defaultdict(list)
    for name, value in values.items():
        groups[storage_key(value) or name].append(name)
    return list(groups.values())


def parts_of(values: Mapping[str, Any], kept: Container[str] = ()) -> dict[str, Any]:
    """With the plain tensors inside each wrapper in its place, such as `fc.weight.qdata`."""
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
    """Those that the model's `state_dict` has."""
    on_host: frozenset[str]
    """Those that stay on the CPU, whichever device the program runs on."""
    borrowed: frozenset[str] = frozenset()
    """Those that are a model's own tensors, which must stay where they are."""

    @staticmethod
    def of(values: Mapping[str, Any], persistent: frozenset[str], device: torch.device) -> Weights:
        tensors = {name: v for name, v in values.items() if isinstance(v, torch.Tensor)}
        on_host = (name for name, tensor in tensors.items() if tensor.device.type != device.type)
        return Weights(values, persistent, frozenset(on_host), frozenset(values))

    @property
    def absent(self) -> list[str]:
        """The meta and fake tensors."""
        return [name for name, value in self.values.items() if not has_data(value)]

    def _home(self, name: str, device: torch.device) -> torch.device:
        return torch.device("cpu") if name in self.on_host else device

    @torch.inference_mode(False)  # Weights outlive the caller's mode.
    def to(self, device: torch.device) -> Weights:
        """Copies only what must move. Weights that shared storage still do."""
        moved = dict(self.values)
        for names in storage_groups(self.values):
            first, home = self.values[names[0]], self._home(names[0], device)
            if not isinstance(first, torch.Tensor) or not has_data(first):
                continue
            if first.device == home:
                moved |= {name: self.values[name].detach() for name in names}
            elif self._are_one_tensor(names):
                moved |= dict.fromkeys(names, first.detach().to(home))
            else:
                base = bytes_under(first).to(home)
                moved |= {name: Layout.of(self.values[name]).over(base) for name in names}
        stayed = (n for n in self.borrowed if storage_key(moved[n]) == storage_key(self.values[n]))
        return replace(self, values=moved, borrowed=frozenset(stayed))

    @torch.inference_mode(False)
    @torch.no_grad()
    def join(self, groups: Iterable[tuple[Sequence[str], int]]) -> None:
        """Lays weights end to end along an axis, so that `concatenated` need not copy them.

        It changes `values` in place, so that the old tensors go one group at a time.
        """
        values = cast("dict[str, Any]", self.values)
        free = {names[0] for names in storage_groups(values) if len(names) == 1} - self.borrowed
        for names, axis in groups:
            parts = [values[name] for name in names]
            is_plain = all(type(x) is torch.Tensor and has_memory(x) for x in parts)
            if is_plain and len(free.intersection(names)) == len(names):
                widths = [part.shape[axis] for part in parts]
                values.update(zip(names, torch.cat(parts, axis).split(widths, axis), strict=True))
                free.difference_update(names)

    def _are_one_tensor(self, names: Sequence[str]) -> bool:
        return len(names) == 1 or len({Layout.of(self.values[name]) for name in names}) == 1

    @torch.inference_mode(False)
    @torch.no_grad()
    def updated(self, state: Mapping[str, Any], strict: bool, device: torch.device) -> Weights:
        """With copies of the given tensors. The old ones may be a model's, so none is written."""
        groups = storage_groups(self.values)
        if isinstance(state, dict):
            state = parts_of(state, kept=self.values)
        self._check(state, strict, groups)
        values = dict(self.values)
        # The largest go first, while there is room for a mapped file's pages beside the copy.
        for names in sorted(groups, key=lambda names: -getattr(values[names[0]], "numel", int)()):
            if given := [name for name in names if name in state]:
                values |= self._refilled(names, {name: state[name] for name in given}, device)
        kept = (name for name in self.borrowed if values[name] is self.values[name])
        return replace(self, values=values, borrowed=frozenset(kept))

    def _refilled(
        self, names: Sequence[str], given: Mapping[str, torch.Tensor], device: torch.device
    ) -> dict[str, torch.Tensor]:
        first, home = self.values[names[0]], self._home(names[0], device)
        if has_data(first):
            base = bytes_under(first).to(home, copy=True)
        else:
            base = torch.zeros(first.untyped_storage().nbytes(), dtype=torch.uint8, device=home)
        fresh = {name: Layout.of(self.values[name]).over(base) for name in names}
        for name, value in given.items():
            one_layer(fresh[name]).copy_(one_layer(value, fresh[name].stride()))
        for name, value in given.items() if len(given) > 1 else ():
            if not same_values(fresh[name], value.to(fresh[name])):
                tied = _listed(list(given))
                raise AscirError(f"the weights {tied} share storage, but got different values")
        return fresh

    def _check(self, state: object, strict: bool, groups: Iterable[Sequence[str]]) -> None:
        if not isinstance(state, Mapping):
            raise AscirError(f"expected a state_dict, got {type(state).__name__}")
        problems = []
        if strict:
            # A checkpoint commonly holds only one name of a tied weight.
            missing = [
                name
                for names in groups
                if not (self._are_one_tensor(names) and state.keys() & names)
                for name in names
                if name in self.persistent and name not in state
            ]
            problems += [f"it lacks {_listed(missing)}"] * bool(missing)
            if extra := [str(name) for name in state if name not in self.values]:
                hint = suggestion(extra[0], missing)
                problems.append(f"the program has no {_listed(extra)}{hint}")
        elif state and not state.keys() & self.values.keys():
            theirs, ours = _listed(list(map(str, state))[:1]), _listed(list(self.values)[:1])
            problems.append(f"no name matches: it has {theirs}, and the program {ours or 'none'}")
        for name, old in self.values.items():
            if name in state and (misfit := _misfit(state[name], old)):
                problems.append(f"'{name}' {misfit}")
        if problems:
            raise AscirError("cannot load the state_dict:\n  " + "\n  ".join(problems[:8]))


def _misfit(new: Any, old: Any) -> str | None:
    if not isinstance(old, torch.Tensor) or old.layout is not torch.strided:
        return "is no dense tensor in the program, so it cannot be swapped"
    if not isinstance(new, torch.Tensor) or new.layout is not torch.strided or not has_data(new):
        return "must be a dense tensor with data"
    if new.shape != old.shape:
        return f"has shape {list(new.shape)}; expected {list(old.shape)}"
    if new.dtype is not old.dtype and not (new.is_floating_point() and old.is_floating_point()):
        return f"has dtype {new.dtype}; expected {old.dtype}"
    return None


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(f"'{name}'" for name in names[:4])
    return shown + f" and {len(names) - 4} more" * (len(names) > 4)
