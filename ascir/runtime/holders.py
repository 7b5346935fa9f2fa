"""Finds where modules keep a program's weights. Export keeps the tensors, but not the model."""

import collections
import gc
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from ascir.torch_internals.dispatch import is_traceable_wrapper_subclass


class Slot(NamedTuple):
    """A module's attribute, and the path from there to a part of a wrapper such as torchao's."""

    table: dict[str, Any]
    key: str
    parts: tuple[str, ...] = ()

    def chain(self) -> list[Any]:
        """Return the attribute's value and then each part, with None for what is missing."""
        found = [self.table.get(self.key)]
        for part in self.parts:
            found.append(getattr(found[-1], part, None))
        return found


def _attribute_dicts(module: object) -> list[dict[str, Any]]:
    own = getattr(module, "__dict__", {})
    return [own.get("_parameters", {}), own.get("_buffers", {}), own]


def _slot_by_name(model: Module, name: str) -> Slot | None:
    owner, path = model, name.split(".")
    while len(path) > 1 and path[0] in getattr(owner, "_modules", ()):
        owner = owner._modules[path.pop(0)]  # type: ignore[assignment]
    table = next((table for table in _attribute_dicts(owner) if path[0] in table), None)
    return None if table is None else Slot(table, path[0], tuple(path[1:]))


def _with_frozen_objects(search: Callable[[], list[Any]]) -> list[Any]:
    """Run a search that also sees frozen objects. Servers freeze theirs before they fork."""
    if not gc.get_freeze_count():
        return search()
    gc.collect()  # Or this garbage would be frozen with them.
    gc.unfreeze()
    try:
        return search()
    finally:
        gc.freeze()


def find_model(
    kinds: Collection[type[Module]], weights: Mapping[str, Any], names: Collection[str]
) -> Module | None:
    """Return the module of one of these classes that has these very tensors under these names."""

    def holds(module: Module, name: str) -> bool:
        slot = _slot_by_name(module, name)
        return slot is not None and slot.chain()[-1] is weights[name]

    def search() -> list[Any]:
        instances = (x for x in gc.get_referrers(*kinds) if type(x) in kinds)
        return [x for x in instances if all(holds(x, name) for name in names)]

    found = search() if kinds and names else []
    if kinds and names and not found and gc.get_freeze_count():
        found = _with_frozen_objects(search)
    return found[0] if found else None


def _every_module() -> list[Any]:
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, Module)}
    return list(itertools.compress(objects, map(kinds.__contains__, map(type, objects))))


def _slots_within(slot: Slot) -> Iterator[Slot]:
    yield slot
    if is_traceable_wrapper_subclass(value := slot.chain()[-1]):
        for part in value.__tensor_flatten__()[0]:
            yield from _slots_within(slot._replace(parts=(*slot.parts, part)))


def find_slots(model: Module | None, weights: Mapping[str, Any]) -> dict[str, list[Slot]]:
    """Return each weight's slots. If the model is gone, as a wrapper may be, search all modules."""
    if model is not None:
        slots = {name: _slot_by_name(model, name) for name in weights}
        return {name: [x] for name, x in slots.items() if x and x.chain()[-1] is weights[name]}
    held = collections.defaultdict(list)
    for module in _with_frozen_objects(_every_module) if weights else ():
        for table in _attribute_dicts(module):
            tensors = (key for key, x in list(table.items()) if issubclass(type(x), torch.Tensor))
            for slot in (x for key in tensors for x in _slots_within(Slot(table, key))):
                held[id(slot.chain()[-1])].append(slot)
    return {name: held[id(x)] for name, x in weights.items() if id(x) in held}
