"""Runs a step's forward again in eager PyTorch, for what the compiled backward cannot give."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils.checkpoint import get_device_states, set_device_states

from ascir.errors import AscirError
from ascir.frontend.modes import autocast_dtype
from ascir.training.held import Held
from ascir.training.partition import StepParts
from ascir.training.recording import Recording, storage_bytes
from ascir.training.rerun import Rerun

Unpack = Callable[[Held], Sequence[Any]]
_SMALL_BYTES = 1 << 20


class EagerForward:
    """The graph as Dynamo gave it, with the modes that it is called in."""

    def __init__(self, graph: GraphModule, recording: Recording, parts: StepParts) -> None:
        self.run, self.parts, self.device = graph.forward, parts, recording.traced.device.type
        self.autocast, self.has_gradients_on = autocast_dtype(self.device), torch.is_grad_enabled()
        limit, fakes = max(recording.saved_bytes, _SMALL_BYTES), recording.examples.fakes
        sizes = {n: sum(storage_bytes([fakes[n]]).values()) for n in parts.unguarded}
        self.inputs_at_risk = frozenset(n for n, size in sizes.items() if size <= limit)
        """The inputs to copy in case of a replay. A backward shows which the caller writes."""
        self._written_inputs: set[int] = set()

    def note_writes(self, places: set[int]) -> None:
        """Note the inputs that the caller wrote between a forward and its backward."""
        self._written_inputs |= places
        self.inputs_at_risk = self.parts.unguarded & self._written_inputs


class Replay:
    """A replay remembers what one call needs to run again. It is made before the forward."""

    def __init__(self, eager: EagerForward, inputs: Sequence[Any]) -> None:
        self.eager = eager
        self._parts = parts = eager.parts
        self._inputs = [x.clone() if n in parts.overwritten else x for n, x in enumerate(inputs)]
        self._versions: dict[int, tuple[torch.Tensor, int]] = {}
        self._copied: set[int] = set()
        self._values: dict[int, tuple[Held, int]] = {}
        if parts.uses_rng:
            on_devices = () if eager.device == "cpu" else inputs
            self._random = torch.get_rng_state(), *get_device_states(*on_devices)

    def keep_inputs(self, saved: Mapping[int, tuple[Held, int]]) -> None:
        """Keep the inputs after the forward. `saved` says where the step itself saves some.

        The caller may write an input that eager does not save. So such an input is copied if it is
        an activation, or if it is at risk.
        """
        parts = self._parts
        for place, x in enumerate(self._inputs):
            if not isinstance(x, torch.Tensor):
                continue
            is_activation = x.grad_fn is not None and x.layout is torch.strided
            if place in parts.decisive and not x.is_inference():
                self._versions[place] = _emptied(x.detach()) if is_activation else x, x._version
            if is_activation:
                # Its history is kept apart from its values, which the caller's hooks may move.
                self._inputs[place] = _emptied(torch.ops.aten._unsafe_view.default(x, x.shape))
                if is_copied := place in parts.unguarded:
                    self._copied.add(place)
                own = x.data  # It has a version counter of its own, so autograd refuses no write.
                where = saved.get(place) or (Held([own.clone() if is_copied else own]), 0)
                self._values[place] = where
            elif place in self.eager.inputs_at_risk and not isinstance(x, torch.nn.Parameter):
                self._inputs[place] = x.clone()
                self._copied.add(place)

    def written(self) -> set[int]:
        """Return the places of the decisive inputs that were written since the forward."""
        return {place for place, (x, version) in self._versions.items() if x._version != version}

    def run(self, unpack: Unpack, originals: Mapping[int, torch.Tensor]) -> Rerun:
        if self.written() - self._copied:
            raise AscirError(
                "this backward must run the forward again, but an input was written in between"
            )
        for place, (held, position) in self._values.items():
            self._inputs[place].data = unpack(held)[position]
        written = self._parts.updated | self._parts.overwritten
        with torch.enable_grad():
            # Each is a tensor of its own, or one's gradient would pass on to another.
            inputs = [
                x.clone() if n in written else x.view_as(x) if _is_trained(x) else x
                for n, x in enumerate(self._inputs)
            ]
        with self._original_modes():
            return Rerun(self._parts.paths, inputs, self.eager.run(*inputs), originals)

    @contextlib.contextmanager
    def _original_modes(self) -> Iterator[None]:
        eager, uses_rng = self.eager, self._parts.uses_rng
        host, devices, states = self._random if uses_rng else (None, [], [])
        kind = eager.device if devices else "cpu"
        with (
            torch.set_grad_enabled(eager.has_gradients_on),
            torch.autocast(eager.device, eager.autocast, eager.autocast is not None),
            torch.random.fork_rng(devices, uses_rng, device_type=kind),
        ):
            if host is not None:
                torch.set_rng_state(host)
                set_device_states(devices, states, device_type=kind)
            yield


def _is_trained(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.requires_grad


def _emptied(x: torch.Tensor) -> torch.Tensor:
    """Make a tensor let go of its storage. It keeps its history and its version counter."""
    x.data = x.new_empty(0)
    return x
