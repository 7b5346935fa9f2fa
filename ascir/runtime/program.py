"""A compiled program, ready to call."""

from __future__ import annotations

import copy
import functools
import os
import threading
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch._compile import _disable_dynamo

from ascir.errors import AscirError, NoKernelCompiler
from ascir.report import Report
from ascir.runtime import devices, loader
from ascir.runtime.artifact import Artifact, Entries
from ascir.runtime.calling import Forward
from ascir.runtime.capture import captured
from ascir.runtime.inference_mode import writing_inference_tensors
from ascir.runtime.memory import may_overlap_itself
from ascir.runtime.reloading import Reads, reloading
from ascir.runtime.sharing import checking_sharing, unless_inputs_overlap
from ascir.runtime.weights import Weights

_MOST_GRAPHS = 32


def most_graphs(capture: object) -> int:
    """How many captured graphs the `capture` argument allows."""
    if not isinstance(capture, int) or capture < 0:
        raise AscirError(f"capture takes True, False or the most graphs to keep, not {capture!r}")
    return _MOST_GRAPHS if capture is True else int(capture)


def without_kernels_warning(cause: NoKernelCompiler) -> str:
    return f"{cause}; running ATen calls in place of generated kernels, which is slower"


class CompiledProgram:
    """Call it as the model was called. It gives no gradients."""

    source: str
    """The emitted Python module."""
    report: Report
    _warn: Callable[[str], None] = warnings.warn

    def __init__(
        self,
        artifact: Artifact,
        device: torch.device,
        simulate: bool,
        most_graphs: int,
        warn: Callable[[str], None] = warnings.warn,
    ) -> None:
        self._artifact, self._device, self._most_graphs = artifact, device, most_graphs
        self._signature, translation = artifact.signature, artifact.translation
        try:
            self._scope = loader.load_module(
                translation, artifact.machine, simulate, most_graphs > 0
            )
        except NoKernelCompiler as error:
            if artifact.without_kernels is None:
                raise NoKernelCompiler(f"{error}; install it, or compile the model again") from None
            warn(without_kernels_warning(error))
            translation = artifact.without_kernels()
            self._scope = loader.load_module(
                translation, artifact.machine, simulate, most_graphs > 0
            )
        self.source, self.report = translation.source, translation.report
        self._facts, self._has_kernels = translation.capture, translation.has_kernels
        self._simulate, self._warn = simulate, warn
        self._joined, self._swapping = translation.joined, threading.Lock()
        self._adopt(artifact.weights.to(device))

    def _adopt(self, weights: Weights) -> None:
        weights.join(self._joined)
        self._forward = self._forward_with(weights)
        self._artifact = replace(self._artifact, weights=weights)

    @property
    def _stored(self) -> Artifact | Entries:
        return self._artifact

    @property
    def _state(self) -> frozenset[str]:
        """The weights that it writes."""
        return frozenset(self._facts.written_weights)

    def _with_weights(self, values: Mapping[str, Any]) -> CompiledProgram:
        """A second program that shares the code, and runs on these very tensors."""
        twin, weights = copy.copy(self), self._stored.weights
        given = replace(weights, values={**weights.values, **values})
        twin._adopt(replace(given, borrowed=frozenset(given.values)).to(self._device))
        return twin

    def _forward_with(self, weights: Weights) -> Forward:
        if absent := weights.absent:
            return _refusing(absent[0])
        # The program holds the result, so that must not hold the program.
        scope, device, graphs = self._scope, self._device, self._most_graphs
        facts, artifact = self._facts, replace(self._artifact, weights=weights)
        cautious = functools.partial(_for_overlap, artifact, device, self._simulate, self._warn)
        state = (weights.values[name] for name in facts.written_weights)
        if artifact.without_kernels and any(map(may_overlap_itself, state)):
            return cautious("a buffer")

        def load() -> tuple[Forward, list[torch.Tensor]]:
            with Reads() as reads:
                forward = loader.load_forward(scope, weights.values, device)
            if graphs:
                forward = captured(forward, device, facts, weights.values, graphs)
            return forward, reads.among(weights.values)

        forward = reloading(load)
        if facts.apart_inputs:
            otherwise = functools.partial(cautious, "an input")
            forward = unless_inputs_overlap(forward, frozenset(facts.apart_inputs), otherwise)
        if not self._signature.knows_modes:
            forward = writing_inference_tensors(forward, facts, weights.values)
        return checking_sharing(forward, self._signature, facts, weights.values)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return self._call_after_a_graph_break(*args, **kwargs)
        if self._has_kernels:
            loader.check_modes()
        return loader.call(self._forward, self._signature, self._device, args, kwargs)

    # The public `torch.compiler.disable` would import Dynamo, which takes a second.
    _call_after_a_graph_break = _disable_dynamo(__call__)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes an artifact for `ascir.load`, with the weights and buffers as they are now."""
        from ascir.runtime import saving  # Only saving and loading need safetensors.

        saving.save(self._stored, folder)

    def state_dict(self) -> dict[str, Any]:
        """The parameters and persistent buffers that the program runs on. They are not copies."""
        weights = self._stored.weights
        return {name: v for name, v in weights.values.items() if name in weights.persistent}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Swaps in copies of these weights, all or none, and leaves the original model as it is."""
        with self._swapping:
            self._adopt(self._stored.weights.updated(state_dict, strict, self._device))

    def load_checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Swaps in the weights of a `.safetensors` file, or of a folder of them, one at a time.

        A program from `meta` also gets the buffers that no checkpoint holds, such as `inv_freq`.
        """
        from ascir.runtime.checkpoints import state_for

        with self._swapping:
            weights = self._stored.weights
            state = state_for(weights, self._state, path, self._warn)
            self._adopt(weights.updated(state, True, self._device))

    @property
    def entries(self) -> Mapping[str, Callable[..., Any]]:
        """By name, if it was compiled from several programs. `program[name]` gives one too."""
        return {}

    def generate(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        """`generate(input_ids, attention_mask=None, *, max_new_tokens, ...)`: see the manual."""
        raise AscirError(
            "only a language model from `ascir compile --from-pretrained` can generate"
        )

    def __copy__(self) -> CompiledProgram:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> CompiledProgram:
        with torch.inference_mode(False):
            return self._with_weights(copy.deepcopy(self._stored.weights.values, memo))

    def __reduce__(self) -> NoReturn:
        raise AscirError("a compiled program cannot be pickled; use its save and ascir.load")

    def __repr__(self) -> str:
        return f"<ascir.CompiledProgram for {self.report.target}>"


def _for_overlap(
    artifact: Artifact, device: torch.device, simulate: bool, warn: Callable[[str], None], what: str
) -> Forward:
    if artifact.without_kernels is None:
        raise AscirError(f"{what} overlaps a cache that the program writes; pass a clone")
    warn(f"{what} overlaps a cache that the program writes, so such calls run with few fusions")
    plain = replace(artifact, translation=artifact.without_kernels(), without_kernels=None)
    return CompiledProgram(plain, device, simulate, 0, warn)._forward


def _refusing(absent: str) -> Forward:
    def forward(*inputs: Any) -> Any:
        raise AscirError(
            f"the program has meta or fake weights, such as '{absent}', so it cannot be run; "
            "give it real ones with load_state_dict"
        )

    return forward


def load(
    folder: str | os.PathLike[str], *, simulate: bool = False, capture: bool | int = False
) -> CompiledProgram:
    """Opens what `save` wrote, on the current device. This runs the artifact's Python source."""
    from ascir.runtime import saving
    from ascir.runtime.entries import CompiledEntries

    graphs = most_graphs(capture)
    stored = saving.read(folder)
    stored.weights.join(stored.joined)
    device = devices.find_device(stored.machine, simulate)
    devices.check_soc(stored.machine, device)
    if isinstance(stored, Entries):
        return CompiledEntries(stored, device, simulate, graphs)
    return CompiledProgram(stored, device, simulate, graphs)
