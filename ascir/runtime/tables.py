"""The small vectors by which one kernel finds its way through many embedding tables."""

import collections
from collections.abc import Sequence

import torch

from ascir.runtime.guards import fit
from ascir.runtime.host_reads import is_capturing
from ascir.runtime.memory import address_of

_MOST_UPLOADED = 256
_uploaded = collections.OrderedDict[tuple[torch.device, tuple[int, ...]], torch.Tensor]()
_captured: dict[tuple[torch.device, tuple[int, ...]], torch.Tensor] = {}
"""The vectors that a graph reads at each replay, which must outlive their place in the cache."""


def numbers_on(device: torch.device, numbers: Sequence[int]) -> torch.Tensor:
    key = device, (numbers := tuple(numbers))
    found = _uploaded.get(key)
    if is_capturing(device):
        return _filled(device, numbers) if found is None else _captured.setdefault(key, found)
    if found is None:
        found = _uploaded[key] = torch.tensor(numbers, dtype=torch.int64, device=device)
        if len(_uploaded) > _MOST_UPLOADED:
            _uploaded.popitem(last=False)
    return found


def _filled(device: torch.device, numbers: tuple[int, ...]) -> torch.Tensor:
    """Fill each element, since a copy from the host waits for the stream and ends a capture."""
    vector = torch.empty(len(numbers), dtype=torch.int64, device=device)
    for element, number in zip(vector, numbers, strict=True):
        element.fill_(number)
    return vector


def table_places(tables: Sequence[torch.Tensor], keeps: bool = False) -> torch.Tensor:
    """Return where each table starts, in elements from the first."""
    first, start = tables[0], address_of(tables[0])
    distances = tuple((address_of(x) - start) // first.itemsize for x in tables)
    places = numbers_on(first.device, distances).detach()
    # The spans are for the simulator, which checks each address.
    vars(places).update(spans=[(n, x.numel()) for n, x in zip(distances, tables, strict=True)])
    vars(places).update(tables=tables if keeps else ())
    return places


def dense_tables(
    tables: Sequence[torch.Tensor], shapes: Sequence[Sequence[int]], dtype: torch.dtype
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the first table and the places of all, once each is dense."""
    pairs = zip(tables, shapes, strict=True)
    dense = [fit(table, tuple(shape), (shape[1], 1), dtype) for table, shape in pairs]
    return dense[0], table_places(dense, keeps=True)
