"""Describes how an artifact's weights are split among ranks, and takes a rank's part of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ascir.errors import AscirError
from ascir.runtime.weights import Weights, storage_groups


@dataclass(frozen=True)
class Cut:
    """The parts of one weight."""

    axis: int
    size: int
    """The size of that axis in the whole weight."""
    ranges: tuple[tuple[tuple[int, int], ...], ...]
    """For each rank, the start and the end of each run that it holds."""

    def shape_of_part(self, whole: Tensor) -> list[int]:
        shape = list(whole.shape)
        shape[self.axis] = sum(end - start for start, end in self.ranges[0])
        return shape

    def part(self, x: Tensor, rank: int, first_row: int = 0) -> Tensor:
        """Return a copy of the rank's part of the weight, or of its rows from this one on."""
        offset, before = first_row if self.axis == 0 else 0, (slice(None),) * self.axis
        runs = (slice(max(a - offset, 0), max(b - offset, 0)) for a, b in self.ranges[rank])
        return torch.cat([x[(*before, run)] for run in runs], self.axis).contiguous()


@dataclass(frozen=True)
class Sharding:
    ranks: int
    cuts: Mapping[str, Cut]
    rank: int | None = None
    """The rank whose parts the weights are. It is None while they are whole."""

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Sharding:
        return Sharding(data["ranks"], {name: Cut(**x) for name, x in data["cuts"].items()})

    def groups(self, values: Mapping[str, Any]) -> list[list[str]]:
        """Group the split weights that are one tensor with one cut, as tied weights are."""
        found: dict[Any, list[str]] = {}
        for number, names in enumerate(storage_groups({name: values[name] for name in self.cuts})):
            for name in names:
                x = values[name]
                key = number, self.cuts[name], x.dtype, x.shape, x.stride(), x.storage_offset()
                found.setdefault(key, []).append(name)
        return list(found.values())

    @torch.inference_mode(False)
    def parts_of(self, whole: Weights, device: torch.device) -> Weights:
        """Return the rank's own copy of the weights."""
        assert self.rank is not None
        common = {name: x for name, x in whole.values.items() if name not in self.cuts}
        values = dict(replace(whole, values=common).snapshot(device).values)
        for names in self.groups(whole.values):
            part = self.cuts[names[0]].part(whole.values[names[0]].detach(), self.rank)
            values |= dict.fromkeys(names, part if part.is_meta else part.to(device))
        return replace(whole, values={name: values[name] for name in whole.values})

    def parts_in(self, state: Mapping[Any, Any], prefix: str) -> dict[Any, Any]:
        """Return a state_dict with the rank's part of each split weight."""
        assert self.rank is not None
        parts = {}
        for name, x in state.items():
            if (cut := self.cuts.get(f"{prefix}{name}")) and isinstance(x, Tensor):
                # A part does not say whose it is.
                if x.shape[cut.axis :][:1] != (cut.size,):
                    raise AscirError(
                        f"cannot load the state_dict: '{name}' must be whole, with {cut.size} "
                        f"elements on axis {cut.axis}, but has shape {list(x.shape)}"
                    )
                x = cut.part(x, self.rank)
            parts[name] = x
        return parts
