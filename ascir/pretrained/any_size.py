"""Exports a decoder's step for every batch and length, or names one that its code treats apart."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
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
        for complaint in re.findall(r"(?m)^ +- (.*)", str(error)):
            _require_for_all_sizes(complaint, limits, inputs[0].shape)
    # The guards hold, but torch cannot prove it. It takes them as they come for unnamed sizes.
    unnamed = [x and {axis: _unnamed(dim) for axis, dim in x.items()} for x in axes]
    return torch.export.export(module, tuple(inputs), dynamic_shapes=unnamed)


def _unnamed(dim: Any) -> Any:
    return Dim.DYNAMIC(max=dim.max) if isinstance(dim, Dim) else dim


def _require_for_all_sizes(complaint: str, dims: Mapping[int, Dim], example: Sequence[int]) -> None:
    found = _GUARD.search(complaint)
    guard = found and _SIZE.sub(r"size[\1]", found[1])
    if not guard or "L[" in guard:
        raise AscirError(f"its code holds only for some sizes. {complaint}")
    code = compile(guard, "<guard>", "eval")
    read = [axis for axis in dims if f"size[{axis}]" in guard]
    tried = ((*range(2, min(dims[axis].max, _TRIED)), dims[axis].max, 1) for axis in read)
    for chosen in itertools.product(*tried):
        size = dict(enumerate(example)) | dict(zip(read, chosen, strict=True))
        if not eval(code, {"math": math, "torch": torch, "size": size}):
            where = " and ".join(f"a {dims[axis].__name__} of {size[axis]}" for axis in read)
            raise AscirError(
                f"its code takes another path for {where} than for the example's sizes"
            )
