"""The small vectors by which one kernel finds its way through many embedding tables."""

import functools
from collections.abc import Sequence

import torch

from ascir.runtime.host_reads import is_capturing

_captured: list[torch.Tensor] = []
"""A graph reads these at each replay, so they must outlive the cache."""


@functools.lru_cache(maxsize=256)
def _cached(device: torch.device, numbers: tuple[int, ...]) -> torch.Tensor:
    return torch.tensor(numbers, dtype=torch.int64, device=device)


def numbers_on(device: torch.device, numbers: tuple[int, ...]) -> torch.Tensor:
    found = _cached(device, numbers)
    if is_capturing(device):
        _captured.append(found)
    return found


def table_places(tables: Sequence[torch.Tensor], keeps: bool = False) -> torch.Tensor:
    """Where each starts, in elements from the first. So none is copied, or is an argument."""
    first = tables[0]
    distances = tuple((x.data_ptr() - first.data_ptr()) // first.itemsize for x in tables)
    places = numbers_on(first.device, distances).detach()
    # The spans are for the simulator, which checks each address.
    vars(places).update(spans=[(n, x.numel()) for n, x in zip(distances, tables, strict=True)])
    vars(places).update(tables=tables if keeps else ())
    return places
