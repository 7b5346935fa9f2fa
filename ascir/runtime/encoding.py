"""Describes the inputs of a model that does not generate, as its artifact stores them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ascir.errors import AscirError

_IDLE = {
    "return_dict": True,
    **dict.fromkeys(("use_cache", "output_attentions", "output_hidden_states"), False),
}
"""transformers' switches, with the values that ask for nothing more than a program gives."""


class Input(NamedTuple):
    name: str
    dtype: str
    fill: int | None = None
    """The value of every element if a call omits the input, or None if it may not."""
    like: str = ""
    axes: tuple[int, ...] = ()
    """The axes of the input `like` that give the shape of an omitted one."""

    def converted(self, value: torch.Tensor, device: torch.device) -> torch.Tensor:
        """Convert among floats, or among integers. The program refuses any other dtype."""
        dtype = getattr(torch, self.dtype)
        is_alike = value.is_floating_point() == dtype.is_floating_point and not value.is_complex()
        is_mistaken = value.dtype is torch.bool and self.fill is None  # A mask in place of ids.
        return value.to(device, dtype if is_alike and not is_mistaken else value.dtype)


class Limit(NamedTuple):
    name: str
    axis: int
    size: int
    is_exact: bool
    advice: str

    def check(self, value: Any) -> None:
        if not isinstance(value, torch.Tensor) or value.dim() <= self.axis:
            return
        size = value.shape[self.axis]
        if size > self.size or (self.is_exact and size < self.size):
            allowed = "only" if self.is_exact else "at most"
            raise AscirError(
                f"input '{self.name}' has shape {list(value.shape)}, and axis {self.axis} takes "
                f"{allowed} {self.size}; {self.advice}"
            )


@dataclass(frozen=True)
class Encoding:
    inputs: tuple[Input, ...]
    limits: tuple[Limit, ...] = ()
    ignored: tuple[str, ...] = ()
    """What a tokenizer may make, and the model takes without reading it."""

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> Encoding:
        """Rebuild the result of `dataclasses.asdict`, whose lists must be tuples again."""
        inputs, limits = map(Input._make, data["inputs"]), map(Limit._make, data.get("limits", ()))
        return Encoding(tuple(inputs), tuple(limits), data.get("ignored", ()))

    def prepared(self, given: Mapping[str, Any], device: torch.device) -> dict[str, Any]:
        """Return the program's inputs, from those that a tokenizer or a processor made."""
        for limit in self.limits:
            limit.check(given.get(limit.name))
        left = {
            name: x
            for name, x in given.items()
            if x is not None and x is not _IDLE.get(name) and name not in self.ignored
        }
        inputs = {}
        for own in self.inputs:
            value, like = left.pop(own.name, None), given.get(own.like)
            if isinstance(value, torch.Tensor):
                inputs[own.name] = own.converted(value, device)
            elif value is not None:
                raise AscirError(
                    f"input '{own.name}' must be a tensor, not {type(value).__name__}; "
                    'a tokenizer or a processor makes them with return_tensors="pt"'
                )
            elif own.fill is not None and isinstance(like, torch.Tensor):
                shape = [n for axis, n in enumerate(like.shape) if axis in own.axes]
                dtype = getattr(torch, own.dtype)
                inputs[own.name] = torch.full(shape, own.fill, dtype=dtype, device=device)
        return inputs | left
