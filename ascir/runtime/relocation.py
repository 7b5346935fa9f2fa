"""Moves a model's weights, as `model.to` would, where a program could not share them cheaply.

A weight moves only if no other tensor uses its memory, so that nothing is parted from it.
"""

import bisect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ascir.runtime.formats import is_private
from ascir.runtime.memory import has_memory
from ascir.runtime.reloading import can_be_watched
from ascir.runtime.write_watch import is_allocated_by_torch, is_slow_to_watch
from ascir.torch_internals.storage import is_only_owner, storage_address


def _is_movable(weight: Any) -> bool:
    if type(weight) not in (torch.Tensor, torch.nn.Parameter) or not has_memory(weight):
        return False
    is_alone, storage = is_only_owner(weight), weight.untyped_storage()
    is_whole = weight.is_contiguous() and weight.nbytes == storage.nbytes()
    return is_alone and is_whole and not (weight.is_cpu and storage.is_shared())


def _move(weight: torch.Tensor, to: torch.Tensor) -> None:
    with torch.inference_mode(weight.is_inference()):
        weight.data = to


def _in_private_files() -> Callable[[torch.Tensor], bool]:
    """Return a test of whether a tensor lies in a file that is mapped for this process alone."""
    maps = Path("/proc/self/maps")
    rows = [line.split() for line in maps.read_bytes().splitlines()] if maps.exists() else []
    starts = [int(row[0].partition(b"-")[0], 16) for row in rows]

    def is_inside(tensor: torch.Tensor) -> bool:
        if not rows:
            return False
        _, mode, _, _, inode, *_ = rows[bisect.bisect(starts, storage_address(tensor)) - 1]
        return mode.endswith(b"p") and inode != b"0"

    return is_inside


def join_in_place(weights: Mapping[str, Any], groups: Iterable[tuple[Sequence[str], int]]) -> None:
    """Lay weights that cannot be watched end to end, so that their merged form is a view."""
    for names, axis in groups:
        parts = [weights[name] for name in names]
        are_free = all(_is_movable(x) and not (can_be_watched(x) or is_private(x)) for x in parts)
        if axis == 0 and are_free and len(set(map(id, parts))) == len(parts):
            with torch.inference_mode(parts[0].is_inference()), torch.no_grad():
                pieces = torch.cat(parts).split([len(part) for part in parts])
            for part, piece in zip(parts, pieces, strict=True):
                _move(part, piece)


def move_to_own_memory(
    weights: Mapping[str, Any], sources: Callable[[], Collection[str]], has_model: bool
) -> None:
    """Move sources out of the files and buffers that they were loaded into, which take no mark.

    A model's weight in a foreign buffer stays, since that may be an array of its user's.
    """
    slow = {
        name: x
        for name, x in weights.items()
        if _is_movable(x) and can_be_watched(x) and is_slow_to_watch(x)
    }
    if has_model and slow:
        is_in_file = _in_private_files()
        slow = {name: x for name, x in slow.items() if is_in_file(x) or is_allocated_by_torch(x)}
    for name in slow.keys() & sources() if slow else ():
        with torch.inference_mode(slow[name].is_inference()):
            copy = slow[name].detach().clone()
        _move(slow[name], copy)
