"""The one wait of a step: for the indices that it must check, and for the lengths in use."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch

from ascir.runtime.c_library import LookupOutOfRange


def checked_index(index: torch.Tensor, lowest: int, limit: int, dtype: torch.dtype) -> torch.Tensor:
    """From 0 to the limit, whatever it holds. `read_on_host` raises for one that was outside."""
    inside = index.remainder(limit) if lowest else index.clamp(0, limit - 1)
    return inside.to(dtype).contiguous()


def is_capturing(device: torch.device) -> bool:
    return device.type != "cpu" and getattr(torch, device.type).is_current_stream_capturing()


def read_on_host(
    numbers: torch.Tensor,
    indices: Sequence[tuple[int, int, int]],
    lengths: Sequence[tuple[int, int]],
    longest: bool = False,
) -> list[list[int]] | list[int]:
    """See `npu.read_on_host`."""
    if is_capturing(numbers.device):
        found = [[capacity] * count for count, capacity in lengths]
    else:
        remaining, found = iter(numbers.tolist()), []
        for count, lowest, limit in indices:
            run = list(itertools.islice(remaining, count))
            if lowest > limit and any(run):
                raise LookupOutOfRange("an id or an offset is out of range for its table")
            for index in (min(run), max(run)) if run and lowest <= limit else ():
                if not lowest <= index < limit:
                    raise LookupOutOfRange(
                        f"index {index} is out of range for a cache of size {limit}"
                    )
        for count, _ in lengths:
            found.append([last + 1 for last in itertools.islice(remaining, count)])
    return [max(run, default=1) for run in found] if longest else found
