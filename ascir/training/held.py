"""Saves tensors for a backward, apart from the nodes that read them."""

from collections.abc import Sequence
from typing import Any

import torch

FREED = (
    "Trying to backward through the graph a second time, after its saved tensors were freed. "
    "Specify retain_graph=True in the first backward."
)
"""The message of torch's own RuntimeError, which callers may expect."""


def without_callers_hooks() -> torch.autograd.graph.saved_tensors_hooks:
    """Hide what tracing saves from the caller's hooks. A checkpoint would count it."""
    return torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda x: x)


class Held:
    """Autograd saves these values, so the caller's saved-tensor hooks and its own checks apply.

    Its node is in no backward. So the tensors live as long as this object, and no longer.
    """

    def __init__(self, values: Sequence[Any]) -> None:
        self._numbers = [None if isinstance(x, torch.Tensor) else x for x in values]
        tensors = (x if isinstance(x, torch.Tensor) else None for x in values)
        # Autograd saves nothing for a call unless one of its operands has a gradient.
        anchor = torch.empty(0, device="cpu", requires_grad=True)
        self._owner = _Save.apply(anchor, *tensors)  # type: ignore[no-untyped-call]

    def unpack(self) -> list[Any]:
        pairs = zip(self._owner.grad_fn.saved_tensors, self._numbers, strict=True)
        return [number if x is None else x for x, number in pairs]


class _Save(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, *tensors: torch.Tensor | None) -> torch.Tensor:
        ctx.save_for_backward(*tensors)
        return anchor.new_empty(0)
