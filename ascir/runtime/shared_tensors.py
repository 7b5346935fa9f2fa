"""Tracks weights that others hold too, as a model does. They are looked up again at each use."""

import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch

from ascir.errors import AscirError
from ascir.runtime.holders import Slot
from ascir.runtime.memory import has_memory, overlap, overlapping
from ascir.torch_internals.dispatch import is_traceable_wrapper_subclass
from ascir.torch_internals.storage import storage_address

_REMEDY = (
    "The program shares its weights with the model; compile the model again, "
    "or keep a copy.deepcopy of the program from before the change"
)


def scheme_of(wrapper: Any) -> str:
    """Return the class and settings of a wrapper such as torchao's, which say what it computes."""
    return f"{type(wrapper).__name__} with {wrapper.__tensor_flatten__()[1]!r}"


def _describe(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return "absent" if value is None else f"a {type(value).__name__}"
    if is_traceable_wrapper_subclass(value):
        return f"a {value.dtype} {list(value.shape)} {scheme_of(value)} on {value.device}"
    kind = "tensor" if type(value) in (torch.Tensor, torch.nn.Parameter) else type(value).__name__
    shape = "" if value.is_nested else f" {list(value.shape)}"
    return f"a {value.dtype}{shape} {kind} on {value.device}"


class SharedTensors(Mapping[str, Any]):
    """A mapping to what the model holds now. It raises if the program was not compiled for that."""

    def __init__(self, values: Mapping[str, Any], slots: Mapping[str, Sequence[Slot]] = {}) -> None:
        self.has_model = bool(slots)
        self._slots = {
            name: slots.get(name) or [Slot({name: x}, name)] for name, x in values.items()
        }
        self._kinds = {name: [*map(_describe, x[0].chain())] for name, x in self._slots.items()}
        self._dense = {name for name, value in values.items() if has_memory(value)}
        self._tied = set(map(frozenset, overlapping(values)))

    def __getitem__(self, name: str) -> Any:
        chain, *others = (slot.chain() for slot in self._slots[name])
        value = chain[-1]
        if any(other[-1] is not value for other in others):
            raise AscirError(
                f"several modules held the weight '{name}', and one has replaced it. {_REMEDY}"
            )
        for old, new in zip(self._kinds[name], map(_describe, chain), strict=True):
            if old != new:
                raise AscirError(f"the weight '{name}' was {old}, and is now {new}. {_REMEDY}")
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
        """Raise if ties changed: the graph reads tied weights once, and assumes no other alias."""
        values = {name: self[name] for name in self._dense}
        for one, other in map(sorted, self._tied):
            if not overlap(values[one], values[other]):
                raise AscirError(f"the weights '{one}' and '{other}' are no longer tied. {_REMEDY}")
        for one, other in overlapping(values) if written else ():
            if {one, other} not in self._tied and (one in written or other in written):
                raise AscirError(f"the weights '{one}' and '{other}' now overlap. {_REMEDY}")

    def watch_addresses(self) -> Callable[[], bool]:
        """Return a test of whether the model still holds the same tensors, where they are now."""
        dense = [value for name, value in self.items() if name in self._dense]
        slots: list[Slot] = []
        for slot in (slot for own in self._slots.values() for slot in own):
            wrappers = zip(slot.chain(), slot.parts, strict=False)
            slots += [slot, *(Slot(vars(wrapper), part) for wrapper, part in wrappers)]
        tables, keys = [slot.table for slot in slots], [slot.key for slot in slots]
        held, addresses = [slot.table[slot.key] for slot in slots], _addresses(dense)

        def are_unmoved() -> bool:
            current = map(dict.get, tables, keys)
            return all(map(operator.is_, current, held)) and _addresses(dense) == addresses

        return are_unmoved


def _addresses(tensors: Sequence[torch.Tensor]) -> list[object]:
    """Read the addresses. None of these queries is an operator, or counts as a write."""
    return [(storage_address(x), x.storage_offset(), x.shape, x.stride()) for x in tensors]
