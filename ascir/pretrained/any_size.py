"""Exports a decoder's step for every batch and length, or names one that its code treats apart."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram

from ascir.errors import AscirError

Axes = Mapping[int, Any]
_GUARD = re.compile(r"satisfy the generated guard (.*?)\.?$")
_SIZE = re.compile(r"L\['\w+'\]\.size\(\)\[(\d)\]")
_TRIED = 1024
"""Sizes from here to the limit are not tried. The program still checks its guards at each call."""


class OnlyLonger(AscirError):
    """The step's code holds for every length from `shortest` on, but not below it."""

    def __init__(self, shortest: int) -> None:
        super().__init__(f"its code takes another path for a length of {shortest - 1}")
        self.shortest = shortest


def export_for_any_size(
    module: torch.nn.Module, inputs: Sequence[Tensor], axes: Sequence[Axes | None]
) -> ExportedProgram:
    """Export the step. An axis that is free has the same size in each input, as in the first."""
    try:
        return torch.export.export(module, tuple(inputs), dynamic_shapes=list(axes))
    except Exception as error:  # torch has no public class for it.
        if not str(error).startswith("Constraints violated"):
            raise
        limits = {axis: dim for axis, dim in (axes[0] or {}).items() if isinstance(dim, Dim)}
        complaints = re.findall(r"(?m)^ +- (.*)", str(error))
        if short := [n for x in complaints for n in _too_short(x, limits, inputs[0].shape)]:
            raise OnlyLonger(max(short) + 1) from error
    # The guards hold, but torch cannot prove it. It takes them as they come for unnamed sizes.
    unnamed = [x and {axis: _unnamed(dim) for axis, dim in x.items()} for x in axes]
    return torch.export.export(module, tuple(inputs), dynamic_shapes=unnamed)


def _unnamed(dim: Any) -> Any:
    return Dim.DYNAMIC(min=dim.min or None, max=dim.max) if isinstance(dim, Dim) else dim


def _too_short(complaint: str, dims: Mapping[int, Dim], example: Sequence[int]) -> Iterator[int]:
    """Yield the lengths below the example's at which a guard fails. Any other failure raises."""
    found = _GUARD.search(complaint)
    guard = found and _SIZE.sub(r"size[\1]", found[1])
    if not guard or "L[" in guard:
        raise AscirError(f"its code holds only for some sizes. {complaint}")
    code = compile(guard, "<guard>", "eval")
    read = [axis for axis in dims if f"size[{axis}]" in guard]
    for chosen in itertools.product(*(_sizes_to_try(dims[axis]) for axis in read)):
        size = dict(enumerate(example)) | dict(zip(read, chosen, strict=True))
        if eval(code, {"math": math, "torch": torch, "size": size}):
            continue
        if size[1] >= example[1]:
            where = " and ".join(f"a {dims[axis].__name__} of {size[axis]}" for axis in read)
            raise AscirError(
                f"its code takes another path for {where} than for the example's sizes"
            )
        yield size[1]


def _sizes_to_try(dim: Dim) -> tuple[int, ...]:
    usual = (*range(max(dim.min, 2), min(dim.max, _TRIED)), dim.max)
    return usual if dim.min > 1 else (*usual, 1)
