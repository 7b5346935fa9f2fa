"""Checks each call against what export assumed and left out of its graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from ascir.errors import AscirError
from ascir.runtime.collectives import Group
from ascir.runtime.output_layouts import ResultLayout, lies_in_order
from ascir.torch_internals.autograd import any_requires_grad, is_forward_ad_active


class LeastSize(NamedTuple):
    """The size of a flat input's axis below which the program may differ from its model."""

    place: int
    axis: int
    size: int
    cause: str

    def check(self, inputs: Sequence[Any], names: Sequence[str]) -> None:
        shape = getattr(inputs[self.place], "shape", ())
        if len(shape) > self.axis and shape[self.axis] < self.size:
            raise AscirError(
                f"input '{names[self.place]}' has size {shape[self.axis]} on axis {self.axis}, but "
                f"the program holds only from {self.size}: export takes a dynamic size to be at "
                f"least 2, and {self.cause}. Export the model for this size, or use torch.compile"
            )


class FixedLayout(NamedTuple):
    """The strides of a flat input, with any others of which the model may behave differently."""

    place: int
    order: tuple[int, ...] | None
    """The axes, outermost first, if the example had neither gaps nor repeats."""
    strides: tuple[int, ...]
    offset: int | None
    """The offset in its storage, if the model reads that."""
    cause: str

    def check(self, inputs: Sequence[Any], names: Sequence[str]) -> None:
        x = inputs[self.place]
        if not isinstance(x, torch.Tensor) or x.layout is not torch.strided or x.is_nested:
            return
        if self.offset not in (None, x.storage_offset()):
            raise AscirError(
                f"input '{names[self.place]}' starts at element {x.storage_offset()} of its "
                f"storage, unlike export's example at {self.offset}, and {self.cause}; pass a clone"
            )
        if x.stride() == self.strides or x.dim() != len(self.strides):
            return
        if self.order is None or not lies_in_order(x, self.order):
            raise AscirError(
                f"input '{names[self.place]}' has strides {list(x.stride())}, unlike export's "
                f"example with {list(self.strides)}, and {self.cause}. Lay it out as the example "
                "was, or export with an example like it"
            )


@dataclass(frozen=True)
class Assumptions:
    """The assumptions of one program. The defaults hold for artifacts that recorded none."""

    least_sizes: tuple[LeastSize, ...] = ()
    fixed_layouts: tuple[FixedLayout, ...] = ()
    groups: tuple[Group, ...] = ()
    result_layouts: tuple[ResultLayout, ...] = ()
    reads_order: str | None = "nothing shows that the model ignores it"
    """The reason why a dict must have its keys in export's order, or None if it need not."""
    ordered_keywords: tuple[str, ...] = ()
    """The keyword arguments whose order the model may read."""
    autocasts: tuple[tuple[bool, str], ...] = ()
    """The autocast modes that change nothing: whether each is the CPU's, and its dtype."""

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Assumptions:
        """Rebuild the result of `dataclasses.asdict`, whose lists must be tuples again."""
        kinds: dict[str, Any] = {"least_sizes": LeastSize, "fixed_layouts": FixedLayout}
        kinds |= {"groups": Group, "result_layouts": ResultLayout}
        rows: Any = {name: tuple(kind(*row) for row in data[name]) for name, kind in kinds.items()}
        return Assumptions(**{**data, **rows})

    @cached_property
    def limits_inputs(self) -> bool:
        """Whether `check` has anything to do for a call without gradients."""
        return bool(self.least_sizes or self.fixed_layouts or self.groups)

    def check(self, inputs: Sequence[Any], names: Sequence[str], has_gradients: bool) -> None:
        if (has_gradients and any_requires_grad(*inputs)) or is_forward_ad_active():
            _check_gradients(inputs, names, has_gradients)
        for size in self.least_sizes:
            size.check(inputs, names)
        for layout in self.fixed_layouts:
            layout.check(inputs, names)
        for group in self.groups:
            group.check()

    def check_autocast(self, kind: str) -> None:
        if not torch.is_autocast_enabled(kind):
            return
        dtype = str(torch.get_autocast_dtype(kind))
        if (kind == "cpu", dtype) not in self.autocasts:
            raise AscirError(
                f"autocast to {dtype} is on around the call, but the program has the dtypes of its "
                "export. Switch it off for the call, export a forward that has torch.autocast "
                "inside, or use torch.compile"
            )


def _check_gradients(inputs: Sequence[Any], names: Sequence[str], has_gradients: bool) -> None:
    for name, x in zip(names, inputs, strict=True):
        if isinstance(x, torch.Tensor) and (
            (has_gradients and x.requires_grad) or forward_ad.unpack_dual(x).tangent is not None
        ):
            raise AscirError(
                f"input '{name}' needs a gradient, and a compiled program gives none; call it "
                'under torch.no_grad(), detach the input, or use torch.compile(backend="ascir")'
            )
