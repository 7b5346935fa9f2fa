"""Finds out whether the caller looks at the gradient of a result that leads to another result.

The compiled backward does not stop at such a result, so it may run only if nobody does.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch


class Observers:
    """Observers are a result's hooks. They outlive the tensor, as they do in autograd."""

    def __init__(self, result: Any) -> None:
        self._result: weakref.ref[torch.Tensor] = weakref.ref(result)
        self._version = result._version
        self.shape, self.dtype, self.device = result.shape, result.dtype, result.device
        node = result.grad_fn
        self.tensor_hooks = _table_of(result.register_hook)
        self._node_hooks = _table_of(node.register_prehook), _table_of(node.register_hook)

    @property
    def result(self) -> torch.Tensor | None:
        """Return the result, unless it is gone, or was written and so has another history."""
        result = self._result()
        return result if result is not None and result._version == self._version else None

    def __bool__(self) -> bool:
        is_retained = (result := self._result()) is not None and result.retains_grad
        return is_retained or bool(self.tensor_hooks) or any(self._node_hooks)


def _table_of(register: Callable[[Any], Any]) -> dict[Any, Any]:
    """Return the table in which torch keeps all the hooks of one kind."""
    with register(print) as handle:
        table: dict[Any, Any] = handle.hooks_dict_ref()
    return table


class Probe:
    """A probe's zeros stand for the gradient from inside the step, under `torch.autograd.grad`.

    torch does not say which gradients that call is to return. But it keeps hold of those, so
    what arrived at the result is one of them if it is still held once the result's node has run.
    """

    def __init__(self, observers: Observers, node: Any, number: int) -> None:
        zero = torch.zeros((), dtype=observers.dtype, device=observers.device)
        self.zeros, self._number = zero.expand(observers.shape).detach(), number
        self.arrived: Any = None
        self._tensor_hooks = observers.tensor_hooks
        self._tensor_hooks[id(self)] = self._note
        self._handle = node.register_prehook(self._pass_on)

    def _note(self, gradient: torch.Tensor | None) -> None:
        self.arrived = gradient

    def _pass_on(self, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        """Pass on only what came from outside the step, and as another tensor."""
        own, number = gradients[self._number], self._number
        outside = None if own is None or own is self.zeros else own.detach()
        return *gradients[:number], outside, *gradients[number + 1 :]

    def close(self) -> torch.Tensor | None:
        """Return the tensor that the caller is going to get, if any."""
        del self._tensor_hooks[id(self)]
        self._handle.remove()
        is_held = self.arrived is not None and self.arrived._use_count() > 1
        return self.arrived if is_held else None
