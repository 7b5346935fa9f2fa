"""Binds an emitted module to weights, and adds the checks that each call needs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch

from ascir.errors import AscirError, NoKernelCompiler
from ascir.runtime import loader, relocation
from ascir.runtime.artifact import Artifact
from ascir.runtime.calling import Forward
from ascir.runtime.capture import CapturedForward
from ascir.runtime.inference_mode import writing_inference_tensors
from ascir.runtime.memory import may_overlap_itself
from ascir.runtime.reloading import (
    OWN_WEIGHTS,
    ReadRecorder,
    ReloadingForward,
    aliases_of,
    can_be_watched,
)
from ascir.runtime.shared_tensors import SharedTensors
from ascir.runtime.sharing import checking_sharing, unless_inputs_overlap
from ascir.runtime.weights import Weights


def without_kernels_warning(cause: NoKernelCompiler) -> str:
    return f"{cause}; running ATen calls in place of generated kernels, which is slower"


def load_artifact(
    artifact: Artifact,
    device: torch.device,
    simulate: bool,
    most_graphs: int,
    warn: Callable[[str], None],
) -> LoadedModule:
    """Run the artifact's module, or the one without kernels if those cannot be built."""
    artifact = artifact.with_weights(replace(artifact.weights, values={}))
    given = artifact.machine, simulate, most_graphs > 0
    try:
        scope = loader.load_module(artifact.compiled, *given)
    except NoKernelCompiler as error:
        if artifact.without_kernels is None:
            raise NoKernelCompiler(f"{error}; install it, or compile the model again") from None
        warn(without_kernels_warning(error))
        artifact = replace(artifact, compiled=artifact.without_kernels())
        scope = loader.load_module(artifact.compiled, *given)
    return LoadedModule(artifact, scope, device, simulate, most_graphs, warn)


@dataclass(frozen=True)
class LoadedModule:
    """An emitted module that has been run, and is ready to be given weights."""

    artifact: Artifact
    """The artifact without its weights, which would otherwise stay alive after a swap."""
    scope: Mapping[str, Any]
    device: torch.device
    simulate: bool
    most_graphs: int
    warn: Callable[[str], None]

    def forward(self, weights: Weights) -> Forward:
        if absent := weights.absent:
            return functools.partial(_refuse_absent, absent[0])
        if not (isinstance(values := weights.values, SharedTensors) and values):
            return self._load(aliases_of(values), is_shared=False)[0]
        self.relocate(values, values.has_model)
        return ReloadingForward(values, self.artifact.written_weights, self._load, self.warn)

    def relocate(self, values: Mapping[str, Any], has_model: bool) -> None:
        relocation.join_in_place(values, self.artifact.joined)
        relocation.move_to_own_memory(
            values, lambda: self._run_load(aliases_of(values))[1], has_model
        )

    def _run_load(self, values: Mapping[str, Any]) -> tuple[Forward, list[str]]:
        with ReadRecorder() as reads:
            forward = loader.load_forward(self.scope, values, self.device)
        return forward, reads.among(values)

    def _load(self, values: Mapping[str, Any], is_shared: bool = True) -> tuple[Forward, list[str]]:
        signature, facts = self.artifact.signature, self.artifact.compiled.capture
        unfused = functools.partial(self._for_overlap, values, is_shared)
        state = (values[name] for name in facts.written_weights)
        if self.artifact.without_kernels and any(map(may_overlap_itself, state)):
            return unfused("a buffer"), []
        if is_shared:
            forward, sources = self._run_load(values)
        else:
            forward, sources = loader.load_forward(self.scope, values, self.device), []
        if unseen := [name for name in sources if not can_be_watched(values[name])]:
            self.warn(
                f"a write to the shared weight '{unseen[0]}' could not be seen, so the work on "
                f"weights is repeated at each call; {OWN_WEIGHTS}"
            )
            forward, sources = functools.partial(self._load_and_call, values), []
        if self.most_graphs:
            forward = CapturedForward(forward, self.device, facts, values, self.most_graphs)
        if facts.apart_inputs:
            otherwise = functools.partial(unfused, "an input")
            forward = unless_inputs_overlap(forward, frozenset(facts.apart_inputs), otherwise)
        if not signature.knows_modes:
            forward = writing_inference_tensors(forward, facts, values)
        return checking_sharing(forward, signature, facts, values), sources

    def _load_and_call(self, values: Mapping[str, Any], *inputs: Any) -> Sequence[Any]:
        return loader.load_forward(self.scope, values, self.device)(*inputs)

    def _for_overlap(self, values: Mapping[str, Any], is_shared: bool, what: str) -> Forward:
        problem, artifact = f"{what} overlaps a cache that the program writes", self.artifact
        if artifact.without_kernels is None:
            raise AscirError(f"{problem}; pass a clone")
        self.warn(f"{problem}, so such calls run with few fusions")
        plain = replace(artifact, compiled=artifact.without_kernels(), without_kernels=None)
        scope = loader.load_module(plain.compiled, plain.machine, self.simulate)
        module = replace(self, artifact=plain, scope=scope, most_graphs=0)
        own = SharedTensors(values) if is_shared else values
        return module.forward(replace(artifact.weights, values=own))


def _refuse_absent(name: str, *inputs: Any) -> NoReturn:
    raise AscirError(
        f"the program has meta or fake weights, such as '{name}', so it cannot be run; "
        "give it real ones with load_state_dict"
    )
