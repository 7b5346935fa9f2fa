"""Weights that others hold too, as a model does. They are looked up again at each use."""

from __future__ import annotations

import gc
import operator
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch.nn import Module

from ascir.errors import AscirError
from ascir.runtime.memory import has_memory, overlap, overlapping, storage_address

_Slot = tuple[dict[str, Any], str]
"""A dict of an object's attributes, and a key in it."""
_REMEDY = (
    "The program shares its weights with the model; compile the model again, "
    "or keep a copy.deepcopy of the program from before the change"
)


def _slots(model: Module, name: str) -> list[_Slot]:
    """Where the tensor is kept: in its module and then, if it is part of a wrapper, in that."""
    slots, owner = [], model
    for key in name.split("."):
        own = getattr(owner, "__dict__", {})
        tables = (*(own.get(kind, {}) for kind in ("_parameters", "_buffers", "_modules")), own)
        if (table := next((table for table in tables if key in table), None)) is None:
            return []
        if isinstance(owner := table[key], torch.Tensor):
            slots.append((table, key))
    return slots


def find_model(
    kinds: Collection[type[Module]], weights: Mapping[str, Any], names: Collection[str]
) -> Module | None:
    """The module of one of these classes that has these very tensors under those names.

    Export keeps no reference to it. But each object refers to its class, so the collector knows.
    """

    def holds(module: Module, name: str) -> bool:
        return any(table[key] is weights[name] for table, key in _slots(module, name))

    modules = (x for x in gc.get_referrers(*kinds) if type(x) in kinds) if kinds and names else ()
    return next((x for x in modules if all(holds(x, name) for name in names)), None)


def _describe(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return "absent" if value is None else f"a {type(value).__name__}"
    kind = "tensor" if type(value) is torch.nn.Parameter else type(value).__name__
    kind = "tensor" if kind == "Tensor" else kind
    shape = "" if value.is_nested else f" {list(value.shape)}"
    return f"a {value.dtype}{shape} {kind} on {value.device}"


class SharedTensors(Mapping[str, Any]):
    """Gives what the model holds now, or raises if the program was not compiled for that."""

    def __init__(self, values: Mapping[str, Any], model: Module | None = None) -> None:
        self.has_model = model is not None
        self._slots = {
            name: (_slots(model, name) if model is not None else []) or [({name: value}, name)]
            for name, value in values.items()
        }
        self._kinds = {name: _describe(value) for name, value in values.items()}
        self._dense = {name for name, value in values.items() if has_memory(value)}
        self._tied = set(map(frozenset, overlapping(values)))

    def __getitem__(self, name: str) -> Any:
        (table, key), *parts = self._slots[name]
        value = table.get(key)
        for _, part in parts:
            value = getattr(value, part, None)
        if (kind := _describe(value)) != self._kinds[name]:
            raise AscirError(
                f"the weight '{name}' was {self._kinds[name]}, and is now {kind}. {_REMEDY}"
            )
        if name in self._dense and not has_memory(value):
            raise AscirError(f"the memory of the weight '{name}' has been freed")
        return value

    def __contains__(self, name: object) -> bool:
        return name in self._slots

    def __iter__(self) -> Iterator[str]:
        return iter(self._slots)

    def __len__(self) -> int:
        return len(self._slots)

    def check_ties(self, written: Collection[str]) -> None:
        """The graph reads tied weights under one name, and takes a written one to be apart."""
        values = {name: self[name] for name in self._dense}
        for one, other in map(sorted, self._tied):
            if not overlap(values[one], values[other]):
                raise AscirError(f"the weights '{one}' and '{other}' are no longer tied. {_REMEDY}")
        for one, other in overlapping(values) if written else ():
            if {one, other} not in self._tied and (one in written or other in written):
                raise AscirError(f"the weights '{one}' and '{other}' now overlap. {_REMEDY}")

    def places(self) -> Places:
        slots: list[_Slot] = []
        for (table, key), *parts in self._slots.values():
            slots.append((table, key))
            for _, part in parts:
                table, key = table[key].__dict__, part
                slots.append((table, key))
        return Places(slots, [self[name] for name in self._dense])


class Places:
    """Which tensors the model held at one moment, and where their memory was."""

    def __init__(self, slots: Collection[_Slot], dense: Collection[torch.Tensor]) -> None:
        self._tables, self._keys = [table for table, _ in slots], [key for _, key in slots]
        self._held, self._dense = [table[key] for table, key in slots], dense
        self._places = self._look()

    def _look(self) -> list[object]:
        """None of these questions is an operator, or counts as a write."""
        return [(storage_address(x), x.storage_offset(), x.shape, x.stride()) for x in self._dense]

    def are_unchanged(self) -> bool:
        held = map(dict.get, self._tables, self._keys)
        return all(map(operator.is_, held, self._held)) and self._look() == self._places
