"""Binds an emitted module to weights, and adds the checks that each call needs."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import torch

from ascir.errors import AscirError, NoKernelCompiler
from ascir.runtime import loader
from ascir.runtime.artifact import Artifact
from ascir.runtime.calling import Forward
from ascir.runtime.capture import CapturedForward
from ascir.runtime.inference_mode import writing_inference_tensors
from ascir.runtime.memory import may_overlap_itself
from ascir.runtime.output_layouts import laid_out
from ascir.runtime.reloading import (
    OWN_WEIGHTS,
    ReadRecorder,
    ReloadingForward,
    aliases_of,
    can_be_watched,
)
from ascir.runtime.repacking import restored
from ascir.runtime.shared_tensors import SharedTensors
from ascir.runtime.sharing import checking_sharing, unless_inputs_overlap
from ascir.runtime.weights import Weights
from ascir.torch_internals.autograd import is_forward_ad_active, set_grad_enabled
from ascir.torch_internals.dispatch import DisableAutocast, is_any_autocast_enabled


def without_kernels_warning(cause: NoKernelCompiler) -> str:
    return f"{cause}; running ATen calls in place of generated kernels, which is slower"


class LoadedModule:
    """An emitted module that has been run, or the one without kernels if those cannot be built."""

    def __init__(
        self,
        artifact: Artifact,
        device: torch.device,
        simulate: bool,
        most_graphs: int,
        warn: Callable[[str], None],
    ) -> None:
        given = artifact.machine, simulate, most_graphs > 0
        try:
            self.scope = loader.load_module(artifact.compiled, *given)
        except NoKernelCompiler as error:
            if artifact.without_kernels is None:
                raise NoKernelCompiler(f"{error}; install it, or compile the model again") from None
            warn(without_kernels_warning(error))
            artifact = replace(artifact, compiled=artifact.without_kernels())
            self.scope = loader.load_module(artifact.compiled, *given)
        # The weights would otherwise stay alive after a swap.
        self.artifact = replace(artifact, weights=replace(artifact.weights, values={}))
        self.device, self.simulate, self.most_graphs = device, simulate, most_graphs
        self.warn = warn

    def bind(self, weights: Weights) -> Forward:
        if absent := weights.absent:
            return functools.partial(_refuse_absent, absent[0])
        if not (isinstance(values := weights.values, SharedTensors) and values):
            return self._load(aliases_of(values), is_shared=False)[0]
        written = self.artifact.compiled.capture.written_weights
        return ReloadingForward(values, written, self._load, self.warn)

    def call(self, forward: Forward, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Call a result of `bind` with the model's own arguments, and return the model's result."""
        signature, device = self.artifact.signature, self.device
        if self.artifact.compiled.kernel_language:
            loader.check_modes()
        inputs, assumptions = signature.flatten(args, kwargs), signature.assumptions
        had_gradients, has_autocast = torch.is_grad_enabled(), is_any_autocast_enabled()
        if assumptions is not None:
            if had_gradients or assumptions.limits_inputs or is_forward_ad_active():
                assumptions.check(inputs, signature.flat_names, had_gradients)
            if has_autocast:
                assumptions.check_autocast(device.type)
        # These models are bound by the host, and `torch.no_grad()` alone costs as much as a launch.
        if had_gradients:
            set_grad_enabled(False)
        try:
            if device.index is None and not has_autocast:
                results = forward(*inputs)
            else:  # The program has its casts written out.
                with DisableAutocast(), loader.current_device(device):
                    results = forward(*inputs)
            if assumptions is not None:
                results = laid_out(assumptions.result_layouts, inputs, results)
            return signature.unflatten(results)
        except AttributeError as error:
            loader.name_missing_operator(error)
            raise
        finally:
            if had_gradients:
                set_grad_enabled(True)

    def run_load(self, values: Mapping[str, Any]) -> tuple[Forward, list[str]]:
        """Return the bare `forward`, and the names of the weights whose elements `load` read."""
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
            forward, sources = self.run_load(values)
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
        module = LoadedModule(plain, self.device, self.simulate, 0, self.warn)
        own = SharedTensors(values) if is_shared else restored(values, self.device)
        return module.bind(replace(artifact.weights, values=own))


def _refuse_absent(name: str, *inputs: Any) -> NoReturn:
    raise AscirError(
        f"the program has meta or fake weights, such as '{name}', so it cannot be run; "
        "give it real ones with load_state_dict"
    )
