"""A step's gradients from eager PyTorch, for what the compiled backward cannot give."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.checkpoint import get_device_states, set_device_states

from ascir.errors import AscirError
from ascir.training.partition import Partition


@dataclass(frozen=True)
class Eager:
    """The graph as Dynamo gave it, and the modes that it is called in."""

    run: Callable[..., Sequence[Any]]
    device: str
    autocast: torch.dtype | None
    has_gradients_on: bool


class Replay:
    """What one call must remember to run again. It costs no copy but of inputs that it writes."""

    def __init__(self, eager: Eager, parts: Partition, inputs: Sequence[Any]) -> None:
        self._eager, self._parts, self._inputs = eager, parts, list(inputs)
        self._versions = []
        for place, x in enumerate(inputs):
            if place in parts.overwritten:
                self._inputs[place] = x.clone()
            elif (
                isinstance(x, torch.Tensor) and place not in parts.updated and not x.is_inference()
            ):
                if x.grad_fn is not None:  # After `x += step(x)`, x would hold itself.
                    self._inputs[place], x = _alias(x), x.detach()
                self._versions.append((x, x._version))
        if parts.draws:
            on_devices = () if eager.device == "cpu" else inputs
            self._random = torch.get_rng_state(), *get_device_states(*on_devices)

    def gradients(self, tangents: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
        """For each input. With the grad mode on, they have gradients themselves."""
        if any(x._version != version for x, version in self._versions):
            raise AscirError(
                "this backward must run the forward again, but an input was written in between"
            )
        written, has_graph = self._parts.updated | self._parts.overwritten, torch.is_grad_enabled()
        with torch.enable_grad():
            # Each is a tensor of its own, or one's gradient would pass on to another.
            inputs = [
                x.clone() if n in written else x.view_as(x) if _is_trained(x) else x
                for n, x in enumerate(self._inputs)
            ]
        with self._as_at_first():
            roots = self._parts.roots_among(self._eager.run(*inputs))
        pairs = [(x, given) for x, given in zip(roots, tangents, strict=True) if given is not None]
        outputs, given = zip(*pairs, strict=True)
        trained = list(filter(_is_trained, inputs))
        found = iter(
            torch.autograd.grad(outputs, trained, given, create_graph=has_graph, allow_unused=True)
        )
        return [next(found) if _is_trained(x) else None for x in inputs]

    @contextlib.contextmanager
    def _as_at_first(self) -> Iterator[None]:
        eager, draws = self._eager, self._parts.draws
        host, devices, states = self._random if draws else (None, [], [])
        kind = eager.device if devices else "cpu"
        with (
            torch.set_grad_enabled(eager.has_gradients_on),
            torch.autocast(eager.device, eager.autocast, eager.autocast is not None),
            torch.random.fork_rng(devices, draws, device_type=kind),
        ):
            if host is not None:
                torch.set_rng_state(host)
                set_device_states(devices, states, device_type=kind)
            yield


def _is_trained(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.requires_grad


def _alias(x: torch.Tensor) -> torch.Tensor:
    """It has the gradient of `x` as that is now, and does not hold `x`."""
    with torch.enable_grad():
        alias: torch.Tensor = torch.ops.aten._unsafe_view.default(x, x.shape)
    return alias
