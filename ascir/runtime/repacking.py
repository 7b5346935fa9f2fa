"""Replaces a weight that the program owns by its copy in NZ, so that it is held once.

A placeholder on `meta` takes its place. An emitted `load` views that as it would view the weight,
and `fractal_nz` then returns the copy. Whatever needs the elements asks for `restored` first.
"""

import weakref
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ascir.runtime import formats
from ascir.runtime.memory import Layout, concatenated, has_memory, storage_key


class NzWeight(NamedTuple):
    """A weight that a program reads only in NZ."""

    names: tuple[str, ...]
    axis: int
    """The one along which the parts are joined."""
    is_transposed: bool


_copies: weakref.WeakKeyDictionary[torch.UntypedStorage, tuple[Tensor, bool]]
_copies = weakref.WeakKeyDictionary()
_left_plain: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def is_replaced(x: Any) -> bool:
    return type(x) is Tensor and x.is_meta and x.untyped_storage() in _copies


def _in_nz(weight: Tensor) -> Tensor:
    if 1 in weight.shape or not formats.allows_private_formats(weight.device):
        return weight
    cast: Tensor = torch.ops.npu.npu_format_cast.default(weight.contiguous(), formats.FRACTAL_NZ)
    return cast


def fractal_nz(weight: Tensor) -> Tensor:
    """Return the weight in the layout that matmuls read fastest, if the process allows that."""
    if is_replaced(weight):
        return _copies[weight.untyped_storage()][0]
    return weight if weight.untyped_storage() in _left_plain else _in_nz(weight)


def replace_by_nz(
    values: MutableMapping[str, Any], weights: Iterable[NzWeight], read_plain: Iterable[str]
) -> None:
    """Replace the weights in `values`, one at a time. One that would be held twice stays plain."""
    sharers: dict[object, list[str]] = {}
    for name, value in values.items():
        sharers.setdefault(storage_key(value), []).append(name)
    blocked, distinct = set(read_plain), dict.fromkeys(weights)
    seen: set[str] = set()
    for weight in distinct:  # Entries may join or transpose a weight differently.
        blocked |= seen.intersection(weight.names)
        seen.update(weight.names)
    for names, axis, is_transposed in distinct:
        if not all(has_memory(values[name]) for name in names):
            continue
        is_alone = {*sharers[storage_key(values[names[0]])]} == {*names}
        if blocked.isdisjoint(names) and is_alone:
            _replace(values, names, axis, is_transposed)
        _left_plain.update(values[x].untyped_storage() for x in names if has_memory(values[x]))


def _replace(
    values: MutableMapping[str, Any], names: Sequence[str], axis: int, flips: bool
) -> None:
    whole = concatenated([values[name] for name in names], axis)
    size, plain = values[names[0]].untyped_storage().nbytes(), whole.mT if flips else whole
    is_whole = storage_key(whole) == storage_key(values[names[0]]) and whole.nbytes == size
    if is_whole and whole.is_contiguous() and (copy := _in_nz(plain)) is not plain:
        blank = torch.empty(size, dtype=torch.uint8, device="meta")
        _copies[blank.untyped_storage()] = copy, flips
        values.update({name: Layout.of(values[name]).over(blank) for name in names})


def restored(values: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
    """Return the values, with a plain copy on the device for each placeholder."""
    bases: dict[object, Tensor] = {}
    found = dict(values)
    for name, x in values.items():
        if is_replaced(x):
            if (key := storage_key(x)) not in bases:
                copy, flips = _copies[x.untyped_storage()]
                plain = formats.base_format(copy).to(device)
                bases[key] = (plain.mT if flips else plain).contiguous()
            found[name] = Layout.of(x).over(bases[key])
    return found
